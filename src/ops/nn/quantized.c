// Weights stored as blocks of small integers with a scale each, and a product that reads them.
#include <inttypes.h>

#include "backend/quantized_primitives.h"
#include "core/error.h"
#include "ops/ops.h"

enum { BLOCK = LG_QUANTIZED_BLOCK };

// ---- The weights

static bool infer_weights(lg_call *call) {
  lg_array like = call->inputs[1]->array;
  LG_SIZE(&like, -1) *= BLOCK;
  const lg_dequantize_params *params = call->params;
  return lg_infer(call, 0, params->dtype, like.shape, like.ndim);
}

static lg_tensor *in_blocks(lg_tensor *x, int64_t blocks) {
  return lg_reshape_last(x, 1, (int64_t[]){blocks, BLOCK}, 2);
}

static bool weights_composite(const lg_call *call) {
  lg_tensor *integers = call->inputs[0], *scales = call->inputs[1];
  if (lg_quantized_bits(integers->dtype) == 4) {
    lg_tensor *bytes = lg_unsqueeze(lg_cast(integers, LG_FLOAT32), -1);
    integers = LG_MAP("byte half", "(where(half == 1, byte, floor(byte / 16)) + 8) % 16 - 8", bytes,
                      lg_iota(2, scales->device));
    integers = lg_flatten_dims(integers, -2, -1);
  }
  lg_tensor *weights = LG_MAP("a b", "a * b", in_blocks(integers, LG_SIZE(scales, -1)),
                              lg_unsqueeze(lg_widen(scales), -1));
  return (call->outputs[0] = lg_cast(lg_flatten_dims(weights, -2, -1), call->outputs[0]->dtype));
}

static lg_op weights_op = {.name = "dequantize",
                           .params_size = sizeof(lg_dequantize_params),
                           .infer = infer_weights,
                           .accepts = lg_accepts_row_major,
                           .composite = weights_composite};

static bool check_blocks(const lg_tensor *values, const lg_tensor *scales, int64_t columns) {
  if (!values || !lg_check_float(scales)) return false;
  if (values->dtype != LG_INT8 && values->dtype != LG_UINT8)
    return lg_fail("quantized values are int8 or uint8, not %s", lg_dtype_name(values->dtype));
  if (lg_compute_dtype(scales->dtype) != LG_FLOAT32)
    return lg_fail("scales are float32 or a half type, not %s", lg_dtype_name(scales->dtype));
  int bits = lg_quantized_bits(values->dtype);
  bool fits = columns >= 0 && scales->ndim > 0 && values->ndim == scales->ndim &&
              LG_SIZE(scales, -1) == columns / BLOCK + (columns % BLOCK > 0) &&
              LG_SIZE(values, -1) == LG_SIZE(scales, -1) * (BLOCK * bits / 8);
  for (int d = 0; fits && d < scales->ndim - 1; d++) fits = values->shape[d] == scales->shape[d];
  return fits || lg_fail("%d-bit values %s and scales %s do not make rows of %" PRId64, bits,
                         LG_SHAPE_TEXT(values), LG_SHAPE_TEXT(scales), columns);
}

lg_tensor *lg_dequantize(lg_tensor *values, lg_tensor *scales, int64_t columns, lg_dtype dtype) {
  if (!check_blocks(values, scales, columns) || !lg_check_dtype(dtype)) return NULL;
  if (!lg_is_float(dtype))
    return LG_FAIL_NULL("expected a floating-point dtype, got %s", lg_dtype_name(dtype));
  lg_tensor *weights = LG_APPLY(&weights_op, &(lg_dequantize_params){dtype}, values, scales);
  return columns % BLOCK ? lg_take_range(weights, -1, 0, columns, 1) : weights;
}

// ---- The product

enum { X, VALUES, SCALES };

static bool infer_product(lg_call *call) {
  return lg_infer_resized(call, 0, call->inputs[X], -1, LG_SIZE(call->inputs[VALUES], -2));
}

static lg_tensor *product_by_matmul(lg_tensor *x, lg_tensor *values, lg_tensor *scales) {
  return lg_matmul(x, lg_transposed(lg_dequantize(values, scales, LG_SIZE(x, -1), x->dtype)));
}

static bool product_composite(const lg_call *call) {
  lg_tensor *const *in = call->inputs;
  return (call->outputs[0] = product_by_matmul(in[X], in[VALUES], in[SCALES]));
}

// The tape keeps the blocks, and the weights last only as long as this product.
static void product_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *const *in = rule->inputs, *g = rule->seeds[0];
  const lg_type *x = &rule->input_types[X], *scales = &rule->input_types[SCALES];
  int64_t columns = LG_SIZE(x, -1), blocks = LG_SIZE(scales, -1);
  if (rule->wanted[X])
    gradients[X] = lg_matmul(g, lg_dequantize(in[VALUES], in[SCALES], columns, x->dtype));
  if (!rule->wanted[SCALES]) return;
  lg_tensor *integers = lg_dequantize(in[VALUES], lg_constant(scales, 1), columns, LG_FLOAT32);
  lg_tensor *terms = LG_MAP("a b", "a * b", lg_matmul(lg_transposed(g), in[X]), integers);
  terms = in_blocks(lg_unslice(terms, -1, blocks * BLOCK, 0, 1), blocks);
  gradients[SCALES] = lg_squeeze(lg_reduce(terms, lg_dim_bit(-1), LG_SUM), -1);
}

static lg_op product_op = {
    .name = "quantized_linear",
    .infer = infer_product,
    .accepts = lg_accepts_row_major,
    .gradient = product_gradient,
    .keeps = {[X] = LG_INPUT(VALUES) | LG_INPUT(SCALES), [SCALES] = LG_INPUT(VALUES) | LG_INPUT(X)},
    .composite = product_composite};

lg_tensor *lg_quantized_linear(lg_tensor *x, lg_tensor *values, lg_tensor *scales) {
  if (!lg_check_float(x) || !lg_resolve_real_dim(x, &(int64_t){-1}) ||
      !check_blocks(values, scales, LG_SIZE(x, -1)))
    return NULL;
  if (values->ndim != 2)
    return LG_FAIL_NULL("the weight must be a matrix, not %s", LG_SHAPE_TEXT(values));
  if (lg_compute_dtype(x->dtype) != LG_FLOAT32 || lg_numel(x) == 0)
    return product_by_matmul(x, values, scales);
  lg_array like = x->array;
  int64_t matrix[] = {lg_count_elements(x->shape, x->ndim - 1), LG_SIZE(x, -1)};
  LG_SIZE(&like, -1) = values->shape[0];
  lg_tensor *y = LG_APPLY(&product_op, NULL, lg_reshape_to(x, matrix, 2), values, scales);
  return lg_reshape_to(y, like.shape, like.ndim);
}
