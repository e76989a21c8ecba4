// Concatenating and splitting along a dimension. Each is the other's vjp, so the backward pass of a
// split into n pieces costs one copy, and not n.
#include <inttypes.h>

#include "ops/layout.h"

static bool infer_concat(lg_call *call) {
  int64_t dim = ((const lg_concat_params *)call->params)->dim, size = 0;
  const lg_tensor *first = call->inputs[0];
  for (int i = 0; i < call->input_count; i++) {
    const lg_tensor *part = call->inputs[i];
    bool fits = part->ndim == first->ndim;
    for (int d = -part->ndim; fits && d < 0; d++)
      fits = d == dim || LG_SIZE(part, d) == LG_SIZE(first, d);
    if (!fits)
      return lg_fail("cannot join %s and %s along dimension %d", LG_SHAPE_TEXT(first),
                     LG_SHAPE_TEXT(part), first->ndim + (int)dim + 1);
    size += LG_SIZE(part, dim);
    if (!lg_check_shape(&size, 1)) return false;
  }
  return lg_infer_resized(call, 0, first, dim, size);
}

static void concat_gradient(const lg_rule *rule, lg_tensor **gradients) {
  int64_t dim = ((const lg_concat_params *)rule->params)->dim;
  int64_t *sizes = lg_scratch(rule->input_count, sizeof *sizes);
  if (!sizes) return;
  for (int i = 0; i < rule->input_count; i++) sizes[i] = LG_SIZE(&rule->input_types[i], dim);
  lg_split(rule->seeds[0], dim, sizes, rule->input_count, gradients);
}

static lg_op concat_op = {.name = "cat",
                          .kernel = "concat",
                          .params_size = sizeof(lg_concat_params),
                          .flags = LG_OP_LINEAR,
                          .takes_complex = true,
                          .infer = infer_concat,
                          .lay_out = lg_keep_channels_last,
                          .gradient = concat_gradient};

lg_tensor *lg_cat(lg_tensor *const *parts, int count, int64_t dim) {
  if (count < 1) return LG_FAIL_NULL("expected at least one tensor");
  lg_dtype dtype = LG_BOOL;
  for (int i = 0; i < count; i++) {
    if (!lg_check_tensor(parts[i])) return NULL;
    dtype = lg_promote(dtype, parts[i]->dtype);
  }
  if (!lg_resolve_real_dim(parts[0], &dim)) return NULL;
  lg_tensor **converted = lg_scratch(count, sizeof(lg_tensor *));
  if (!converted) return NULL;
  for (int i = 0; i < count; i++) converted[i] = lg_cast(parts[i], dtype);
  return lg_apply_one(&concat_op, &(lg_concat_params){dim}, converted, count);
}

static lg_array piece_of(const lg_call *call, int index) {
  const lg_split_params *params = call->params;
  lg_array piece = call->inputs[0]->array;
  int64_t left = LG_SIZE(&piece, params->dim) - index * params->length;
  LG_SIZE(&piece, params->dim) = index + 1 < call->output_count ? params->length : left;
  if (!params->drops) return piece;
  for (int64_t d = piece.ndim + params->dim; d + 1 < piece.ndim; d++)
    piece.shape[d] = piece.shape[d + 1], piece.strides[d] = piece.strides[d + 1];
  piece.ndim--;
  return piece;
}

static bool infer_split(lg_call *call) {
  for (int i = 0; i < call->output_count; i++) {
    lg_array piece = piece_of(call, i);
    if (!lg_infer(call, i, piece.dtype, piece.shape, piece.ndim)) return false;
  }
  return true;
}

static void view_split(const lg_call *call) {
  const lg_split_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  lg_array first = piece_of(call, 0);
  for (int i = 0; i < call->output_count; i++) {
    lg_tensor *piece = call->outputs[i];
    for (int d = 0; d < first.ndim; d++) piece->strides[d] = first.strides[d];
    piece->offset = i * params->length * LG_STRIDE(x, params->dim);
  }
}

static void split_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_split_params *params = rule->params;
  lg_tensor **parts = lg_scratch(rule->output_count, sizeof(lg_tensor *));
  if (!parts) return;
  for (int i = 0; i < rule->output_count; i++)
    parts[i] = params->drops ? lg_unsqueeze(lg_seed(rule, i), params->dim) : lg_seed(rule, i);
  gradients[0] = lg_cat(parts, rule->output_count, params->dim);
}

static lg_op split_op = {.name = "split",
                         .params_size = sizeof(lg_split_params),
                         .flags = LG_OP_LINEAR,
                         .infer = infer_split,
                         .view = view_split,
                         .gradient = split_gradient};

bool lg_split(lg_tensor *x, int64_t dim, const int64_t *sizes, int count, lg_tensor **results) {
  if (!lg_resolve_real_dim(x, &dim)) return false;
  int64_t size = LG_SIZE(x, dim), left = size;
  bool is_even = true;
  for (int i = 0; i < count && left >= 0; i++) {
    left = sizes[i] < 0 ? -1 : left - sizes[i];
    is_even = is_even && (i + 1 == count || sizes[i] == sizes[0]);
  }
  if (left != 0)
    return lg_fail("the sizes do not add up to %" PRId64 ", in shape %s", size, LG_SHAPE_TEXT(x));
  if (count < 1) return true;
  if (is_even)
    return lg_apply(&split_op, &(lg_split_params){dim, sizes[0], false}, &x, 1, results, count);
  for (int i = 0; i < count; left += sizes[i++])
    if (!(results[i] = lg_take_range(x, dim, left, sizes[i], 1))) return false;
  return true;
}

bool lg_unbind(lg_tensor *x, int64_t dim, lg_tensor **results, int count) {
  if (!lg_resolve_real_dim(x, &dim)) return false;
  if (count != LG_SIZE(x, dim)) return lg_fail("shape %s has no %d parts", LG_SHAPE_TEXT(x), count);
  return count == 0 || lg_apply(&split_op, &(lg_split_params){dim, 1, true}, &x, 1, results, count);
}
