// Matrix products.
#include <inttypes.h>
#include <string.h>

#include "ops/ops.h"

static bool accepts_matrix(const lg_call *call, int input) {
  bool column_major;
  int64_t leading;
  return input > 1 || lg_is_matrix_layout(&call->inputs[input]->array, &column_major, &leading);
}

// A gradient gets the memory order of its input, so that the gradient of `w:t()` reaches `w` with
// no copy.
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

// Joins batch dimension `dim` to the last, and leaves it size 1.
static lg_tensor *join_to_columns(lg_tensor *x, int64_t dim) {
  return lg_unsqueeze(lg_flatten_dims(lg_move_dim(x, dim, -2), -2, -1), dim);
}

// The gradient of `factor`, which is the product a b. If `factor` was broadcast, the batch is
// folded into the inner dimension, so that the product sums over it. That copies `a` and `b`, so it
// is not done if a batch of gradients would be smaller.
static lg_tensor *product_for(const lg_type *factor, lg_tensor *a, lg_tensor *b, bool is_flipped) {
  if (!a || !b) return NULL;
  const lg_tensor *g = a->ndim > b->ndim ? a : b;
  double matrices = (double)LG_SIZE(a, -2) * (double)LG_SIZE(b, -1);
  int ndim = g->ndim;
  for (int d = -ndim; d < -2; d++) {
    int64_t of_a = -d > a->ndim ? 1 : LG_SIZE(a, d), of_b = -d > b->ndim ? 1 : LG_SIZE(b, d);
    matrices *= (double)(of_a == 1 ? of_b : of_a);
  }
  if (matrices <= (double)lg_numel(a) + (double)lg_numel(b)) return product(a, b, is_flipped);
  for (int d = -ndim; a && b && d < -2; d++) {
    bool is_broadcast = -d > factor->ndim || LG_SIZE(factor, d) == 1;
    if (!is_broadcast || -d > a->ndim || LG_SIZE(a, d) == 1) continue;
    a = join_to_columns(a, d);
    b = lg_transposed(join_to_columns(lg_transposed(b), d));
  }
  return product(a, b, is_flipped);
}

static void matmul_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const bool *is_flipped = ((const matmul_params *)rule->params)->is_flipped;
  const lg_type *types = rule->input_types;
  lg_tensor *g = rule->seeds[0];
  if (rule->wanted[0])
    gradients[0] = product_for(&types[0], g, lg_transposed(rule->inputs[1]), is_flipped[0]);
  if (rule->wanted[1])
    gradients[1] = product_for(&types[1], lg_transposed(rule->inputs[0]), g, is_flipped[1]);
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

static lg_tensor *multiply(lg_op *op, lg_tensor *a, lg_tensor *b) {
  if (!a || !b) return NULL;
  matmul_params params;
  for (int i = 0; i < 2; i++) {
    const lg_tensor *x = i ? b : a;
    params.is_flipped[i] = LG_STRIDE(x, -2) == 1 && LG_STRIDE(x, -1) > 1 && LG_SIZE(x, -2) > 1;
  }
  return LG_APPLY(op, &params, a, b);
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

// ---- Batches that broadcast. They are an op, so that the gradient knows what to sum over.

static bool infer_broadcast(lg_call *call) {
  const lg_tensor *a = call->inputs[0], *b = call->inputs[1];
  lg_array y = a->array;
  y.ndim -= 2;
  if (!lg_broadcast_into(&y, b->shape, b->ndim - 2))
    return lg_fail("cannot multiply %s by %s: the batch sizes do not broadcast", LG_SHAPE_TEXT(a),
                   LG_SHAPE_TEXT(b));
  y.shape[y.ndim] = LG_SIZE(a, -2), y.shape[y.ndim + 1] = LG_SIZE(b, -1);
  return lg_infer(call, 0, a->dtype, y.shape, y.ndim + 2);
}

static lg_tensor *with_batch(lg_tensor *x, lg_array like) {
  LG_SIZE(&like, -2) = LG_SIZE(x, -2), LG_SIZE(&like, -1) = LG_SIZE(x, -1);
  return lg_broadcast_to(x, like.shape, like.ndim);
}

static bool broadcast_composite(const lg_call *call) {
  lg_array y = call->outputs[0]->array;
  return (call->outputs[0] =
              multiply(&matmul_op, with_batch(call->inputs[0], y), with_batch(call->inputs[1], y)));
}

static bool batch_broadcast(const lg_batch *batch) {
  return lg_align_batch(batch, batch->example->outputs[0]->ndim) && batch_matmul(batch);
}

static lg_op broadcast_op = {.name = "matmul",
                             .params_size = sizeof(matmul_params),
                             .flags = LG_OP_MULTILINEAR | LG_OP_OWN_RULES,
                             .infer = infer_broadcast,
                             .gradient = matmul_gradient,
                             .keeps = {LG_INPUT(1), LG_INPUT(0)},
                             .batch = batch_broadcast,
                             .composite = broadcast_composite};

// ---- matmul and linear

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
  if (b->ndim == 2) return with_rows_of(a, multiply(&matmul_op, as_one_matrix(a), b));
  if (a->ndim == 1) return lg_squeeze(lg_matmul(lg_unsqueeze(a, 1), b), -2);
  bool are_alike =
      a->ndim == b->ndim && !memcmp(a->shape, b->shape, (a->ndim - 2) * sizeof *a->shape);
  return multiply(are_alike ? &matmul_op : &broadcast_op, a, b);
}

static bool infer_linear(lg_call *call) {
  return lg_infer_resized(call, 0, call->inputs[0], -1, LG_SIZE(call->inputs[1], -2));
}

static void linear_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *g = rule->seeds[0];
  // First, so that a graph can add it up in the loop that makes `g`.
  if (rule->wanted[2]) gradients[2] = lg_sum_to(g, rule->input_types[2].shape, 1);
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
