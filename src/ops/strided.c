#include "ops/strided.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// ---- Moving a view from one layout to another

// One step along each dimension of `from`, whose strides descend and do not overlap, and the same
// step in another layout. Neighbours that are evenly spaced in both are joined.
typedef struct runs {
  int count;
  int64_t shape[LG_MAX_DIMS], from[LG_MAX_DIMS], to[LG_MAX_DIMS];
  int64_t lowest;  // the position in `from` of its lowest element
} runs;

static runs runs_of(const lg_array *from, const int64_t *to) {
  runs r = {0};
  for (int d = 0; d < from->ndim; d++) {
    int64_t size = from->shape[d], stride = from->strides[d];
    if (size == 1) continue;
    if (stride < 0) r.lowest += (size - 1) * stride;
    int last = r.count - 1;
    bool joins = r.count && r.from[last] == size * stride && r.to[last] == size * to[d];
    int k = joins ? last : r.count++;
    r.shape[k] = joins ? r.shape[k] * size : size;
    r.from[k] = stride, r.to[k] = to[d];
  }
  return r;
}

// False if no element is at `position`.
static bool find_index(const runs *r, int64_t position, int64_t *index) {
  position -= r->lowest;
  for (int k = 0; k < r->count; k++) {
    int64_t steps = position / llabs(r->from[k]);
    if (position < 0 || steps >= r->shape[k]) return false;
    position -= steps * llabs(r->from[k]);
    index[k] = r->from[k] < 0 ? r->shape[k] - 1 - steps : steps;
  }
  return position == 0;
}

// Turns the offset and strides of `view`, which count positions in `from`, into those that pick the
// same elements from an array of that shape with the strides `to`. False if none do.
static bool translate(const lg_array *from, const int64_t *to, lg_strided_params *view) {
  if (!lg_count_elements(view->shape, (int)view->ndim)) {
    memset(view->strides, 0, sizeof view->strides);
    return !(view->offset = 0);
  }
  runs r = runs_of(from, to);
  int64_t first[LG_MAX_DIMS] = {0}, next[LG_MAX_DIMS], low[LG_MAX_DIMS], high[LG_MAX_DIMS];
  if (!find_index(&r, view->offset, first)) return false;
  memcpy(low, first, sizeof low);
  memcpy(high, first, sizeof high);
  for (int d = 0; d < view->ndim; d++) {
    int64_t steps = view->shape[d] - 1;
    if (!find_index(&r, view->offset + (steps ? view->strides[d] : 0), next)) return false;
    view->strides[d] = 0;
    for (int k = 0; k < r.count; k++) {
      int64_t step = next[k] - first[k];
      if (step && steps > r.shape[k] / llabs(step)) return false;
      (step < 0 ? low : high)[k] += steps * step;
      if (low[k] < 0 || high[k] >= r.shape[k]) return false;
      view->strides[d] += step * r.to[k];
    }
  }
  view->offset = 0;
  for (int k = 0; k < r.count; k++) view->offset += first[k] * r.to[k];
  return true;
}

static lg_array row_major(const int64_t *shape, int64_t ndim) {
  lg_array layout = {0};
  lg_set_shape(&layout, shape, (int)ndim);
  lg_set_row_major(&layout);
  return layout;
}

static lg_array layout_of(const lg_strided_params *view) {
  lg_array layout = row_major(view->shape, view->ndim);
  memcpy(layout.strides, view->strides, sizeof layout.strides);
  return layout;
}

// ---- as_strided

static bool infer(lg_call *call) {
  const lg_strided_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  int64_t shape[2 * LG_MAX_DIMS], kept = x->ndim - params->replaced;
  memcpy(shape, x->shape, kept * sizeof *shape);
  memcpy(shape + kept, params->shape, params->ndim * sizeof *shape);
  return lg_infer(call, 0, x->dtype, shape, (int)(kept + params->ndim));
}

static bool find_in_memory(const lg_call *call, lg_strided_params *view) {
  *view = *(const lg_strided_params *)call->params;
  const lg_tensor *x = call->inputs[0];
  lg_array positions = row_major(&LG_SIZE(x, -view->replaced), view->replaced);
  return translate(&positions, &LG_STRIDE(x, -view->replaced), view);
}

static bool can_view(const lg_call *call, int input) {
  (void)input;
  return find_in_memory(call, &(lg_strided_params){0});
}

static void view(const lg_call *call) {
  lg_strided_params found;
  find_in_memory(call, &found);
  lg_tensor *y = call->outputs[0];
  int64_t kept = y->ndim - found.ndim;
  memcpy(y->strides, call->inputs[0]->strides, kept * sizeof *y->strides);
  memcpy(y->strides + kept, found.strides, found.ndim * sizeof *y->strides);
  y->offset = found.offset;
}

// Where elements repeat, their gradients are summed by position.
static lg_tensor *sum_by_position(const lg_strided_params *params, lg_tensor *zeros, lg_tensor *g) {
  int64_t size = lg_count_elements(&LG_SIZE(zeros, -params->replaced), (int)params->replaced);
  int64_t count = lg_count_elements(params->shape, (int)params->ndim);
  lg_strided_params along = *params;
  along.replaced = 1;
  lg_tensor *positions = LG_APPLY(&lg_as_strided_op, &along, lg_iota(size, g->device));
  if (!(g = lg_reshape_last(g, (int)params->ndim, &count, 1))) return NULL;
  positions = lg_broadcast_to(lg_reshape_to(positions, &count, 1), g->shape, g->ndim);
  lg_tensor *sums =
      lg_scatter_add(lg_reshape_last(zeros, (int)params->replaced, &size, 1), -1, positions, g);
  return lg_reshape_to(sums, zeros->shape, zeros->ndim);
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_array layout = layout_of(rule->params);
  lg_tensor *zeros = lg_constant(rule->input_types, 0), *g = rule->seeds[0];
  if (!zeros) return;
  gradients[0] = lg_overlaps_itself(&layout)
                     ? sum_by_position(rule->params, zeros, g)
                     : LG_APPLY(&lg_as_strided_scatter_op, rule->params, zeros, g);
}

lg_op lg_as_strided_op = {.name = "as_strided",
                          .params_size = sizeof(lg_strided_params),
                          .flags = LG_OP_LINEAR,
                          .infer = infer,
                          .accepts = can_view,
                          .view = view,
                          .gradient = gradient};

lg_tensor *lg_as_strided(lg_tensor *x, const int64_t *shape, int ndim, const int64_t *strides,
                         int stride_count, int64_t offset) {
  if (!lg_check_tensor(x) || !lg_check_shape(shape, ndim)) return NULL;
  if (stride_count != ndim) return LG_FAIL_NULL("expected %d strides, got %d", ndim, stride_count);
  lg_strided_params params = {x->ndim, ndim, offset, {0}, {0}};
  for (int d = 0; d < ndim; d++) params.shape[d] = shape[d], params.strides[d] = strides[d];
  int64_t size = lg_numel(x);
  bool fits = offset >= 0 && offset < size;
  for (int d = 0; d < ndim; d++) fits &= shape[d] < 2 || (strides[d] < size && strides[d] > -size);
  lg_array line = row_major(&size, 1);
  // The op keeps the stride of a dimension of size 1, which export needs for other sizes.
  lg_strided_params tried = params;
  if ((!fits && lg_count_elements(shape, ndim)) || !translate(&line, line.strides, &tried))
    return LG_FAIL_NULL("shape %s with strides %s and offset %" PRId64
                        " reaches outside the elements of shape %s",
                        lg_format_shape(shape, ndim).text, lg_format_shape(strides, ndim).text,
                        offset, LG_SHAPE_TEXT(x));
  return LG_APPLY(&lg_as_strided_op, lg_count_elements(shape, ndim) ? &params : &tried, x);
}

bool lg_has_offset(const lg_tensor *x) { return x && lg_innermost(x)->offset; }

// ---- as_strided_scatter, which is what a write does to its base

static bool scatter_composite(const lg_call *call) {
  lg_tensor *y = call->outputs[0] = lg_row_major_copy(call->inputs[0]);
  return lg_copy(LG_APPLY(&lg_as_strided_op, call->params, y), call->inputs[1]);
}

static void scatter_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_type *whole = &rule->input_types[0], *part = &rule->input_types[1];
  bool is_all =
      lg_count_elements(part->shape, part->ndim) == lg_count_elements(whole->shape, whole->ndim);
  lg_tensor *g = rule->seeds[0];
  if (rule->wanted[1]) {
    lg_tensor *viewed = LG_APPLY(&lg_as_strided_op, rule->params, g);
    // A view would keep the whole gradient alive.
    gradients[1] = is_all ? viewed : lg_clone(viewed);
  }
  if (!rule->wanted[0]) return;
  gradients[0] = is_all
                     ? lg_constant(whole, 0)
                     : LG_APPLY(&lg_as_strided_scatter_op, rule->params, g, lg_constant(part, 0));
}

lg_op lg_as_strided_scatter_op = {.name = "as_strided_scatter",
                                  .params_size = sizeof(lg_strided_params),
                                  .flags = LG_OP_LINEAR | LG_OP_OWN_RULES,
                                  .infer = lg_infer_like_input,
                                  .gradient = scatter_gradient,
                                  .composite = scatter_composite};

// ---- Geometry

// Gives a complex array the layout of its lg_view_as_real.
static bool split_pairs(lg_array *x) {
  if (!lg_is_complex(x->dtype)) return true;
  if (x->ndim == LG_MAX_DIMS) return lg_check_shape(NULL, LG_MAX_DIMS + 1);
  for (int d = 0; d < x->ndim; d++) x->strides[d] *= 2;
  x->shape[x->ndim] = 2, x->strides[x->ndim++] = 1;
  return true;
}

bool lg_geometry_of(const lg_tensor *view, const lg_tensor *base, lg_geometry *geometry) {
  *geometry = (lg_geometry){.is_of_complex = lg_is_complex(base->dtype),
                            .is_complex = lg_is_complex(view->dtype)};
  lg_strided_params *strided = &geometry->strided;
  lg_array reals = view->array;
  if (!split_pairs(&reals)) return false;
  strided->ndim = reals.ndim;
  strided->offset = lg_innermost(view)->offset - lg_innermost(base)->offset;
  memcpy(strided->shape, reals.shape, reals.ndim * sizeof *reals.shape);
  memcpy(strided->strides, reals.strides, reals.ndim * sizeof *reals.strides);
  int order[LG_MAX_DIMS], ndim = base->ndim;
  bool is_in_order = lg_is_contiguous(base);
  lg_order_dims(&base->array, order);
  lg_array sorted = base->array;
  for (int i = 0; i < LG_MAX_DIMS; i++) {
    int d = ndim - 1 - i, source = d < 0 || is_in_order ? d : order[d];
    geometry->order.sources[i] = (int8_t)(source - ndim);
    geometry->inverse.sources[ndim - 1 - source] = (int8_t)(-1 - i);
    geometry->is_permuted |= source != d;
    if (d >= 0) sorted.shape[d] = base->shape[source], sorted.strides[d] = base->strides[source];
  }
  if (!split_pairs(&sorted)) return false;
  strided->replaced = sorted.ndim;
  lg_array positions = row_major(sorted.shape, sorted.ndim);
  return (!lg_overlaps_itself(&sorted) && translate(&sorted, positions.strides, strided)) ||
         lg_fail(
             "a write cannot be differentiated through shape %s with strides %s; clone it first",
             LG_SHAPE_TEXT(base), lg_format_shape(base->strides, ndim).text);
}

static lg_tensor *permuted(lg_tensor *x, const lg_geometry *geometry, bool back) {
  if (!geometry->is_permuted) return x;
  return LG_APPLY(&lg_permute_op, back ? &geometry->inverse : &geometry->order, x);
}

lg_tensor *lg_view_by_geometry(lg_tensor *x, const lg_geometry *geometry) {
  x = permuted(x, geometry, false);
  x = LG_APPLY(&lg_as_strided_op, &geometry->strided,
               geometry->is_of_complex ? lg_view_as_real(x) : x);
  return geometry->is_complex ? lg_view_as_complex(x) : x;
}

lg_tensor *lg_copy_in_memory_order(lg_tensor *x, const lg_geometry *geometry) {
  return permuted(lg_row_major_copy(permuted(x, geometry, false)), geometry, true);
}
