// Views that change a shape: reshape and expand. Both act on the last dimensions, so a batch in
// front passes through.
#include <string.h>

#include "ops/ops.h"

typedef struct reshape_params {
  int64_t replaced, ndim, shape[LG_MAX_DIMS];
} reshape_params;

static bool infer_last_dims(lg_call *call) {
  const reshape_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  int64_t shape[2 * LG_MAX_DIMS], kept = x->ndim - params->replaced;
  memcpy(shape, x->shape, kept * sizeof *shape);
  memcpy(shape + kept, params->shape, params->ndim * sizeof *shape);
  return lg_infer(call, 0, x->dtype, shape, (int)(kept + params->ndim));
}

static lg_tensor *apply_to_last_dims(lg_op *op, lg_tensor *x, int replaced, const int64_t *shape,
                                     int ndim) {
  if (!x || !lg_check_shape(shape, ndim)) return NULL;
  reshape_params params = {replaced, ndim, {0}};
  if (ndim) memcpy(params.shape, shape, ndim * sizeof *shape);
  return LG_APPLY(op, &params, x);
}

// Each new dimension must lie within one evenly spaced run of the old ones.
static bool find_strides(const lg_array *x, const lg_array *y, int64_t *strides) {
  lg_loop runs;
  lg_loop_init(&runs, &x, 1, 0, LG_LOGICAL_ORDER);
  int run = runs.ndim - 1;
  int64_t covered = 1;
  for (int d = y->ndim - 1; d >= 0; d--) {
    if (covered == runs.shape[run] && run > 0 && y->shape[d] > 1) {
      run--;
      covered = 1;
    }
    strides[d] = runs.strides[0][run] * covered;
    covered *= y->shape[d];
    if (runs.shape[run] % covered) return false;
  }
  return true;
}

static bool can_view(const lg_call *call, int input) {
  int64_t strides[LG_MAX_DIMS];
  const lg_array *x = &call->inputs[input]->array;
  return lg_is_row_major(x) || find_strides(x, &call->outputs[0]->array, strides);
}

static void view_reshaped(const lg_call *call) {
  lg_array *x = &call->inputs[0]->array, *y = &call->outputs[0]->array;
  if (!lg_is_row_major(x)) find_strides(x, y, y->strides);
}

static void reshape_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = lg_reshape_to(rule->seeds[0], rule->input_types->shape, rule->input_types->ndim);
}

static lg_op reshape_op = {.name = "reshape",
                           .params_size = sizeof(reshape_params),
                           .flags = LG_OP_LINEAR,
                           .infer = infer_last_dims,
                           .accepts = can_view,
                           .view = view_reshaped,
                           .gradient = reshape_gradient};

lg_tensor *lg_reshape_last(lg_tensor *x, int replaced, const int64_t *shape, int ndim) {
  return apply_to_last_dims(&reshape_op, x, replaced, shape, ndim);
}

static bool has_shape(const lg_tensor *x, const int64_t *shape, int ndim) {
  return x->ndim == ndim && (!ndim || memcmp(x->shape, shape, ndim * sizeof *shape) == 0);
}

lg_tensor *lg_reshape_to(lg_tensor *x, const int64_t *shape, int ndim) {
  return !x || has_shape(x, shape, ndim) ? x : lg_reshape_last(x, x->ndim, shape, ndim);
}

lg_tensor *lg_at_least_1d(lg_tensor *x) { return x && !x->ndim ? lg_unsqueeze(x, 1) : x; }

lg_tensor *lg_reshape(lg_tensor *x, const int64_t *shape, int ndim) {
  if (!lg_check_tensor(x) || (ndim > LG_MAX_DIMS && !lg_check_shape(shape, ndim))) return NULL;
  int64_t sizes[LG_MAX_DIMS], *unknown = NULL;
  for (int d = 0; d < ndim; d++) {
    sizes[d] = shape[d];
    if (shape[d] != -1) continue;
    if (unknown)
      return LG_FAIL_NULL("only one size of %s may be -1", lg_format_shape(shape, ndim).text);
    *(unknown = &sizes[d]) = 1;
  }
  if (!lg_check_shape(sizes, ndim)) return NULL;
  int64_t known = lg_count_elements(sizes, ndim), count = lg_numel(x);
  if (unknown ? !known || count % known : count != known)
    return LG_FAIL_NULL("cannot reshape %s to %s", LG_SHAPE_TEXT(x),
                        lg_format_shape(shape, ndim).text);
  if (unknown) *unknown = count / known;
  return lg_reshape_last(x, x->ndim, sizes, ndim);
}

lg_tensor *lg_unsqueeze(lg_tensor *x, int64_t dim) {
  if (!lg_check_tensor(x)) return NULL;
  int64_t place = dim > 0 ? dim - 1 : dim + x->ndim + 1, shape[LG_MAX_DIMS + 1] = {1};
  if (dim == 0 || place < 0 || place > x->ndim) {
    lg_resolve_dim(x, &dim);
    return NULL;
  }
  int after = x->ndim - (int)place;
  memcpy(shape + 1, x->shape + place, after * sizeof *shape);
  return lg_reshape_last(x, after, shape, after + 1);
}

lg_tensor *lg_squeeze(lg_tensor *x, int64_t dim) {
  return x ? lg_reshape_last(x, (int)-dim, &LG_SIZE(x, dim + 1), (int)-dim - 1) : NULL;
}

static void view_expanded(const lg_call *call) {
  const lg_tensor *x = call->inputs[0];
  lg_tensor *y = call->outputs[0];
  for (int d = 0; d < y->ndim; d++) y->strides[d] = x->shape[d] == y->shape[d] ? x->strides[d] : 0;
}

// The pass itself sums a gradient back to its input's shape.
static void expand_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = rule->seeds[0];
}

static lg_op expand_op = {.name = "expand",
                          .params_size = sizeof(reshape_params),
                          .flags = LG_OP_LINEAR,
                          .infer = infer_last_dims,
                          .view = view_expanded,
                          .gradient = expand_gradient};

lg_tensor *lg_expand(lg_tensor *x, const int64_t *shape, int ndim) {
  if (!lg_check_tensor(x) || (ndim > LG_MAX_DIMS && !lg_check_shape(shape, ndim))) return NULL;
  int64_t padded[LG_MAX_DIMS], sizes[LG_MAX_DIMS];
  bool fits = ndim >= x->ndim;
  for (int d = 0; fits && d < ndim; d++) {
    bool is_new = d < ndim - x->ndim;
    padded[d] = is_new ? 1 : LG_SIZE(x, d - ndim);
    sizes[d] = shape[d] == -1 && !is_new ? padded[d] : shape[d];
    fits = padded[d] == 1 || padded[d] == sizes[d];
  }
  if (!fits)
    return LG_FAIL_NULL("cannot expand %s to %s", LG_SHAPE_TEXT(x),
                        lg_format_shape(shape, ndim).text);
  return apply_to_last_dims(&expand_op, lg_reshape_to(x, padded, ndim), ndim, sizes, ndim);
}

lg_tensor *lg_broadcast_to(lg_tensor *x, const int64_t *shape, int ndim) {
  return !x || has_shape(x, shape, ndim) ? x : lg_expand(x, shape, ndim);
}

lg_tensor *lg_repeat_in_front(lg_tensor *x, int64_t size) {
  if (!x) return NULL;
  int64_t shape[LG_MAX_DIMS + 1] = {size};
  memcpy(shape + 1, x->shape, x->ndim * sizeof *shape);
  return lg_expand(x, shape, x->ndim + 1);
}
