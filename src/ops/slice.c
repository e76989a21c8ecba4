// A range of one dimension, and its transpose.
#include <inttypes.h>

#include "ops/layout.h"

static bool infer_slice(lg_call *call) {
  const lg_slice_params *params = call->params;
  return lg_infer_resized(call, 0, call->inputs[0], params->dim, params->length);
}

static void view_slice(const lg_call *call) {
  const lg_slice_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  lg_tensor *y = call->outputs[0];
  for (int d = 0; d < x->ndim; d++) y->strides[d] = x->strides[d];
  y->offset = params->start * LG_STRIDE(x, params->dim);
  LG_STRIDE(y, params->dim) *= params->step;
}

static void slice_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_slice_params *p = rule->params;
  gradients[0] = p->length == p->size && p->step == -1
                     ? lg_take_range(rule->seeds[0], p->dim, p->start, p->length, -1)
                     : lg_unslice(rule->seeds[0], p->dim, p->size, p->start, p->step);
}

static lg_op slice_op = {.name = "slice",
                         .params_size = sizeof(lg_slice_params),
                         .flags = LG_OP_LINEAR,
                         .infer = infer_slice,
                         .view = view_slice,
                         .gradient = slice_gradient};

static bool infer_unslice(lg_call *call) {
  const lg_slice_params *params = call->params;
  return lg_infer_resized(call, 0, call->inputs[0], params->dim, params->size);
}

static void unslice_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = LG_APPLY(&slice_op, rule->params, rule->seeds[0]);
}

static lg_op unslice_op = {.name = "unslice",
                           .params_size = sizeof(lg_slice_params),
                           .flags = LG_OP_LINEAR,
                           .takes_complex = true,
                           .infer = infer_unslice,
                           .lay_out = lg_keep_channels_last,
                           .gradient = unslice_gradient};

lg_tensor *lg_take_range(lg_tensor *x, int64_t dim, int64_t start, int64_t length, int64_t step) {
  if (!x) return NULL;
  // A step that is never taken may be too large to multiply.
  lg_slice_params params = {dim, LG_SIZE(x, dim), length ? start : 0, length > 1 ? step : 1,
                            length};
  return LG_APPLY(&slice_op, &params, x);
}

lg_tensor *lg_unslice(lg_tensor *x, int64_t dim, int64_t size, int64_t start, int64_t step) {
  if (!x || (LG_SIZE(x, dim) == size && step == 1)) return x;
  lg_slice_params params = {dim, size, start, step, LG_SIZE(x, dim)};
  return LG_APPLY(&unslice_op, &params, x);
}

lg_tensor *lg_narrow(lg_tensor *x, int64_t dim, int64_t first, int64_t length) {
  if (!lg_resolve_real_dim(x, &dim)) return NULL;
  int64_t size = LG_SIZE(x, dim), start = first;
  if (length == 0 && first == size + 1)
    start = size;
  else if (!lg_resolve_position(&start, size))
    return NULL;
  if (length < 0 || length > size - start)
    return LG_FAIL_NULL("cannot take %" PRId64 " from position %" PRId64 " of %" PRId64
                        " in shape %s",
                        length, first, size, LG_SHAPE_TEXT(x));
  return lg_take_range(x, dim, start, length, 1);
}

lg_tensor *lg_select(lg_tensor *x, int64_t dim, int64_t position) {
  if (!lg_resolve_real_dim(x, &dim) || !lg_resolve_position(&position, LG_SIZE(x, dim)))
    return NULL;
  return lg_squeeze(lg_take_range(x, dim, position, 1, 1), dim);
}

lg_tensor *lg_slice(lg_tensor *x, int64_t dim, int64_t first, int64_t last, int64_t step) {
  if (!lg_resolve_real_dim(x, &dim)) return NULL;
  if (step == 0) return LG_FAIL_NULL("the step is 0");
  int64_t size = LG_SIZE(x, dim);
  // A range that visits nothing may start one past the end, as { 2, -1 } does in a size of 1.
  bool starts_past = step > 0 && first == size + 1 && (last == size || last == -1) && last;
  bool is_all_of_nothing = size == 0 && first == -1 && last == 1;
  if (starts_past || is_all_of_nothing) return lg_take_range(x, dim, 0, 0, 1);
  if (!lg_resolve_position(&first, size) || !lg_resolve_position(&last, size)) return NULL;
  bool is_empty = step > 0 ? last < first : last > first;
  return lg_take_range(x, dim, first, is_empty ? 0 : (last - first) / step + 1, step);
}

lg_tensor *lg_shift(lg_tensor *x, int64_t dim, bool backwards, double fill) {
  if (!x || LG_SIZE(x, dim) == 0) return x;
  int64_t size = LG_SIZE(x, dim);
  lg_tensor *moved = lg_take_range(x, dim, backwards, size - 1, 1);
  if (fill == 0) return lg_unslice(moved, dim, size, !backwards, 1);
  lg_array edge = x->array;
  LG_SIZE(&edge, dim) = 1;
  lg_tensor *gap = lg_constant(&(lg_type){edge.shape, x->device, x->ndim, x->dtype}, fill);
  return backwards ? lg_cat(LG_LIST(moved, gap), dim) : lg_cat(LG_LIST(gap, moved), dim);
}
