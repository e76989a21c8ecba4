// Softmax and cross-entropy: fast kernels for the value and the first gradient, and the composites
// that serve everything else.
#include "ops/ops.h"

static bool finish(const lg_call *call, lg_tensor *result) {
  return (call->outputs[0] = lg_cast(result, call->outputs[0]->dtype));
}

static lg_tensor *sum_along(lg_tensor *x, int64_t dim) {
  return lg_reduce(x, lg_dim_bit(dim), LG_SUM);
}

static lg_tensor *softmax_by_parts(lg_tensor *x, int64_t dim, bool log) {
  if (!(x = lg_widen(x)) || LG_SIZE(x, dim) == 0) return lg_clone(x);
  lg_tensor *largest = lg_reduce(lg_detach(x), lg_dim_bit(dim), LG_MAX);
  lg_tensor *powers = LG_MAP("x m", "exp(x - m)", x, largest), *total = sum_along(powers, dim);
  return log ? LG_MAP("x m s", "x - m - log(s)", x, largest, total)
             : LG_MAP("p s", "p / s", powers, total);
}

static bool softmax_composite(const lg_call *call) {
  const lg_softmax_params *params = call->params;
  return finish(call, softmax_by_parts(call->inputs[0], params->dim, params->log));
}

static bool softmax_gradient_composite(const lg_call *call) {
  const lg_softmax_params *params = call->params;
  lg_tensor *g = lg_widen(call->inputs[0]), *y = call->inputs[1];
  if (params->log)
    return finish(call, LG_MAP("g y s", "g - exp(y) * s", g, y, sum_along(g, params->dim)));
  lg_tensor *mean = sum_along(LG_MAP("g y", "g * y", g, y), params->dim);
  return finish(call, LG_MAP("g y m", "y * (g - m)", g, y, mean));
}

static lg_op softmax_gradient_op = {.name = "softmax_gradient",
                                    .params_size = sizeof(lg_softmax_params),
                                    .infer = lg_infer_like_input,
                                    .accepts = lg_accepts_row_major,
                                    .batch = lg_batch_in_front,
                                    .composite = softmax_gradient_composite};

static void softmax_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = LG_APPLY(&softmax_gradient_op, rule->params, rule->seeds[0], rule->outputs[0]);
}

static const char *softmax_label(const void *params) {
  return ((const lg_softmax_params *)params)->log ? "log_softmax" : "softmax";
}

static lg_op softmax_op = {.name = "softmax",
                           .params_size = sizeof(lg_softmax_params),
                           .label = softmax_label,
                           .infer = lg_infer_like_input,
                           .accepts = lg_accepts_row_major,
                           .gradient = softmax_gradient,
                           .keeps = {LG_OUTPUT(0)},
                           .batch = lg_batch_in_front,
                           .composite = softmax_composite};

static lg_tensor *softmax(lg_tensor *x, int64_t dim, bool log) {
  if (!lg_check_float(x) || !lg_resolve_dim(x, &dim)) return NULL;
  lg_softmax_params params = {(int32_t)dim, log};
  return lg_reshape_to(LG_APPLY(&softmax_op, &params, lg_at_least_1d(x)), x->shape, x->ndim);
}

lg_tensor *lg_softmax(lg_tensor *x, int64_t dim) { return softmax(x, dim, false); }
lg_tensor *lg_log_softmax(lg_tensor *x, int64_t dim) { return softmax(x, dim, true); }

static lg_operand *is_ignored(const lg_cross_entropy_params *params, lg_tensor *labels) {
  return params->ignores ? LG_MAP("a b", "a == b", labels, lg_integer(params->ignore_index))
                         : lg_boolean(false);
}

static bool cross_entropy_composite(const lg_call *call) {
  static const char NAME[] = "cross_entropy";
  const lg_cross_entropy_params *params = call->params;
  lg_operand *ignored = is_ignored(params, call->inputs[1]);
  lg_tensor *logits = call->inputs[0];
  // A NaN in an ignored label's logits must not reach the gradient.
  if (params->ignores) logits = LG_MAP("i x", "where(i, 0, x)", lg_unsqueeze(ignored, -1), logits);
  lg_tensor *logs = softmax_by_parts(logits, -1, true);
  lg_tensor *labels = LG_MAP("i k", "where(i, 1, k)", ignored, call->inputs[1]);
  if (!lg_check_none(LG_MAP("k", "k < 1", labels), NAME,
                     "a label is below 1: counting starts at 1"))
    return false;
  lg_tensor *chosen = lg_gather_for(NAME, logs, -1, lg_unsqueeze(labels, -1));
  if (params->smoothing != 0)
    chosen = LG_MAP("c m s", "(1 - s) * c + s * m", chosen,
                    lg_reduce(logs, lg_dim_bit(-1), LG_MEAN), lg_number(params->smoothing));
  return finish(call, LG_MAP("i c", "where(i, 0, -c)", ignored, lg_squeeze(chosen, -1)));
}

static bool cross_entropy_gradient_composite(const lg_call *call) {
  const lg_cross_entropy_params *params = call->params;
  lg_tensor *logits = call->inputs[1], *labels = lg_unsqueeze(call->inputs[2], -1);
  int64_t classes = LG_SIZE(logits, -1);
  lg_tensor *is_label = LG_MAP("a b", "a == b", lg_iota(classes, logits->device), labels);
  return finish(call, LG_MAP("i g p t s n", "where(i, 0, g * (p - (1 - s) * t - s / n))",
                             is_ignored(params, labels), lg_unsqueeze(call->inputs[0], -1),
                             softmax_by_parts(logits, -1, false), is_label,
                             lg_number(params->smoothing), lg_integer(classes)));
}

static bool infer_like_logits(lg_call *call) {
  const lg_tensor *logits = call->inputs[1];
  return lg_infer(call, 0, logits->dtype, logits->shape, logits->ndim);
}

static lg_op cross_entropy_gradient_op = {.name = "cross_entropy_gradient",
                                          .params_size = sizeof(lg_cross_entropy_params),
                                          .infer = infer_like_logits,
                                          .accepts = lg_accepts_row_major,
                                          .batch = lg_batch_in_front,
                                          .composite = cross_entropy_gradient_composite};

static void cross_entropy_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = LG_APPLY(&cross_entropy_gradient_op, rule->params, rule->seeds[0], rule->inputs[0],
                          rule->inputs[1]);
}

static bool infer_cross_entropy(lg_call *call) {
  const lg_tensor *logits = call->inputs[0], *labels = call->inputs[1];
  lg_array rows = logits->array;
  if (--rows.ndim < 0 || !lg_same_shape(&rows, &labels->array) ||
      (LG_SIZE(logits, -1) == 0 && lg_numel(labels) > 0))
    return lg_fail("labels of shape %s do not fit logits of shape %s", LG_SHAPE_TEXT(labels),
                   LG_SHAPE_TEXT(logits));
  return lg_infer(call, 0, logits->dtype, rows.shape, rows.ndim);
}

static bool infer_wide_cross_entropy(lg_call *call) {
  const lg_tensor *labels = call->inputs[1];
  return infer_cross_entropy(call) &&
         lg_infer(call, 0, lg_compute_dtype(call->inputs[0]->dtype), labels->shape, labels->ndim);
}

#define CROSS_ENTROPY_FIELDS                                               \
  .name = "cross_entropy", .params_size = sizeof(lg_cross_entropy_params), \
  .accepts = lg_accepts_row_major, .gradient = cross_entropy_gradient,     \
  .keeps = {LG_INPUT(0) | LG_INPUT(1)}, .batch = lg_batch_in_front,        \
  .composite = cross_entropy_composite

static lg_op cross_entropy_op = {CROSS_ENTROPY_FIELDS, .infer = infer_cross_entropy};
static lg_op wide_cross_entropy_op = {CROSS_ENTROPY_FIELDS, .infer = infer_wide_cross_entropy};

static lg_tensor *cross_entropy(lg_op *op, lg_tensor *logits, lg_tensor *labels, double smoothing,
                                bool ignores, int64_t ignore_index) {
  if (!lg_check_float(logits) || !lg_check_tensor(labels)) return NULL;
  if (!lg_is_integer(labels->dtype))
    return LG_FAIL_NULL("the labels must be integers, not %s", lg_dtype_name(labels->dtype));
  if (!(smoothing >= 0 && smoothing <= 1))
    return LG_FAIL_NULL("label smoothing must be from 0 to 1");
  lg_cross_entropy_params params = {smoothing, ignores, ignores ? ignore_index : 0};
  return LG_APPLY(op, &params, logits, lg_cast(labels, LG_INT64));
}

lg_tensor *lg_cross_entropy(lg_tensor *logits, lg_tensor *labels, double smoothing, bool ignores,
                            int64_t ignore_index) {
  return cross_entropy(&cross_entropy_op, logits, labels, smoothing, ignores, ignore_index);
}

lg_tensor *lg_wide_cross_entropy(lg_tensor *logits, lg_tensor *labels, double smoothing,
                                 bool ignores, int64_t ignore_index) {
  return cross_entropy(&wide_cross_entropy_op, logits, labels, smoothing, ignores, ignore_index);
}
