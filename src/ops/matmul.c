// Matrix products.
#include <inttypes.h>

#include "ops/ops.h"

static bool accepts_matrix(const lg_call *call, int input) {
  bool column_major;
  int64_t leading;
  return input > 1 || lg_is_matrix_layout(&call->inputs[input]->array, &column_major, &leading);
}

// A gradient is made the way its input lay, so that `w:t()` gets back to `w` with no copy.
typedef struct matmul_params {
  bool is_flipped[2];
} matmul_params;

static bool infer_matmul(lg_call *call) {
  return lg_infer_resized(call, 0, call->inputs[0], -1, LG_SIZE(call->inputs[1], -1));
}

static lg_tensor *product(lg_tensor *a, lg_tensor *b, bool is_flipped) {
  return is_flipped ? lg_transposed(lg_matmul(lg_transposed(b), lg_transposed(a)))
                    : lg_matmul(a, b);
}

static void matmul_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const bool *is_flipped = ((const matmul_params *)rule->params)->is_flipped;
  lg_tensor *g = rule->seeds[0];
  if (rule->wanted[0]) gradients[0] = product(g, lg_transposed(rule->inputs[1]), is_flipped[0]);
  if (rule->wanted[1]) gradients[1] = product(lg_transposed(rule->inputs[0]), g, is_flipped[1]);
}

static bool batch_matmul(const lg_batch *batch) {
  return (batch->results[0] = lg_matmul(batch->inputs[0], batch->inputs[1]));
}

static lg_op matmul_op = {.name = "matmul",
                          .params_size = sizeof(matmul_params),
                          .flags = LG_OP_MULTILINEAR,
                          .infer = infer_matmul,
                          .accepts = accepts_matrix,
                          .gradient = matmul_gradient,
                          .keeps = {LG_INPUT(1), LG_INPUT(0)},
                          .batch = batch_matmul};

static lg_tensor *multiply(lg_tensor *a, lg_tensor *b) {
  if (!a || !b) return NULL;
  matmul_params params;
  for (int i = 0; i < 2; i++) {
    const lg_tensor *x = i ? b : a;
    params.is_flipped[i] = LG_STRIDE(x, -2) == 1 && LG_STRIDE(x, -1) > 1 && LG_SIZE(x, -2) > 1;
  }
  return LG_APPLY(&matmul_op, &params, a, b);
}

static lg_tensor *as_one_matrix(lg_tensor *x) {
  int64_t shape[] = {lg_count_elements(x->shape, x->ndim - 1), LG_SIZE(x, -1)};
  return lg_reshape_to(x, shape, 2);
}

// `y` is a product of the rows of `x`, taken as one matrix.
static lg_tensor *with_rows_of(const lg_tensor *x, lg_tensor *y) {
  if (!y) return NULL;
  lg_array shape = x->array;
  LG_SIZE(&shape, -1) = LG_SIZE(y, -1);
  return lg_reshape_to(y, shape.shape, shape.ndim);
}

static lg_tensor *with_batch(lg_tensor *x, lg_array batch) {
  batch.shape[batch.ndim] = LG_SIZE(x, -2);
  batch.shape[batch.ndim + 1] = LG_SIZE(x, -1);
  return lg_broadcast_to(x, batch.shape, batch.ndim + 2);
}

static bool check_factors(const lg_tensor *a, const lg_tensor *b, int64_t inner_dim,
                          const char *how) {
  if (!lg_check_same_dtype(a, b)) return false;
  if (a->dtype == LG_BOOL) return lg_fail("not defined for bool");
  if (!a->ndim || !b->ndim)
    return lg_fail("cannot multiply %s by %s: a factor is 0-d", LG_SHAPE_TEXT(a), LG_SHAPE_TEXT(b));
  int64_t inner = LG_SIZE(b, b->ndim > 1 ? inner_dim : -1);
  return LG_SIZE(a, -1) == inner ||
         lg_fail("cannot multiply %s by %s%s: %" PRId64 " ~= %" PRId64, LG_SHAPE_TEXT(a), how,
                 LG_SHAPE_TEXT(b), LG_SIZE(a, -1), inner);
}

lg_tensor *lg_matmul(lg_tensor *a, lg_tensor *b) {
  if (!check_factors(a, b, -2, "")) return NULL;
  if (b->ndim == 1) return lg_squeeze(lg_matmul(a, lg_unsqueeze(b, -1)), -1);
  if (b->ndim == 2) return with_rows_of(a, multiply(as_one_matrix(a), b));
  if (a->ndim == 1) return lg_squeeze(lg_matmul(lg_unsqueeze(a, 1), b), -2);
  lg_array batch = a->array;
  batch.ndim -= 2;
  if (!lg_broadcast_into(&batch, b->shape, b->ndim - 2))
    return LG_FAIL_NULL("cannot multiply %s by %s: the batch sizes do not broadcast",
                        LG_SHAPE_TEXT(a), LG_SHAPE_TEXT(b));
  return multiply(with_batch(a, batch), with_batch(b, batch));
}

static bool infer_linear(lg_call *call) {
  return lg_infer_resized(call, 0, call->inputs[0], -1, LG_SIZE(call->inputs[1], -2));
}

static void linear_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *g = gradients[2] = rule->seeds[0];
  if (rule->wanted[0]) gradients[0] = lg_matmul(g, rule->inputs[1]);
  if (rule->wanted[1]) gradients[1] = lg_matmul(lg_transposed(g), rule->inputs[0]);
}

static lg_tensor *linear_by_matmul(lg_tensor *x, lg_tensor *weight, lg_operand *bias) {
  lg_tensor *y = lg_matmul(x, weight->ndim > 1 ? lg_transposed(weight) : weight);
  if (!y || (lg_is_number(bias) && lg_number_value(bias) == 0)) return y;
  return lg_accumulate(y, bias);
}

static bool linear_composite(const lg_call *call) {
  return (call->outputs[0] = linear_by_matmul(call->inputs[0], call->inputs[1], call->inputs[2]));
}

static lg_op linear_op = {.name = "linear",
                          .flags = LG_OP_TAKES_NUMBERS,
                          .infer = infer_linear,
                          .accepts = accepts_matrix,
                          .gradient = linear_gradient,
                          .keeps = {LG_INPUT(1), LG_INPUT(0)},
                          .composite = linear_composite};

lg_tensor *lg_linear(lg_tensor *x, lg_tensor *weight, lg_operand *bias) {
  if (!bias || !check_factors(x, weight, -1, "the transpose of ")) return NULL;
  if (weight->ndim > 2)
    return LG_FAIL_NULL("the weight must be a matrix, not %s", LG_SHAPE_TEXT(weight));
  if (!lg_is_number(bias)) {
    if (!lg_check_same_dtype(x, bias)) return NULL;
    if (bias->ndim && LG_SIZE(bias, -1) != 1 &&
        (weight->ndim < 2 || LG_SIZE(bias, -1) != weight->shape[0]))
      return LG_FAIL_NULL("a bias of shape %s does not fit a weight of shape %s",
                          LG_SHAPE_TEXT(bias), LG_SHAPE_TEXT(weight));
  }
  bool is_plain_bias =
      lg_is_number(bias) || (bias->ndim == 1 && bias->shape[0] == weight->shape[0]);
  if (weight->ndim < 2 || !is_plain_bias || !lg_is_float(x->dtype))
    return linear_by_matmul(x, weight, bias);
  return with_rows_of(x, LG_APPLY(&linear_op, NULL, as_one_matrix(x), weight, bias));
}
