// Positions held in tensors: gather, scatter and argsort.
#include <inttypes.h>
#include <string.h>

#include "ops/ops.h"

// Of a sum that is taken in float32: at worst, and if positions are spread evenly.
enum { MAX_TERMS = 1 << 24, MAX_MEAN_TERMS = 1 << 14 };

static lg_op gather_op, scatter_op;

static const char *label(const void *params) { return ((const lg_index_params *)params)->caller; }

// Kernels add one value after another, so a float32 total drifts, and at last stops growing.
static bool has_long_sums(const lg_tensor *x, int64_t dim, const lg_tensor *source) {
  int64_t terms = LG_SIZE(source, dim);
  return lg_compute_dtype(x->dtype) == LG_FLOAT32 &&
         (terms > MAX_TERMS || terms / MAX_MEAN_TERMS > LG_SIZE(x, dim));
}

static lg_tensor *scatter(const char *caller, bool adds, lg_tensor *x, int64_t dim,
                          lg_tensor *index, lg_tensor *source) {
  if (adds && x && source && has_long_sums(x, dim, source)) {
    lg_tensor *sums =
        scatter(caller, true, lg_cast(x, LG_FLOAT64), dim, index, lg_cast(source, LG_FLOAT64));
    return lg_cast(sums, x->dtype);
  }
  lg_index_params params = {caller, (int32_t)dim, adds, 0};
  return LG_APPLY(&scatter_op, &params, x, index, source);
}

lg_tensor *lg_gather_for(const char *caller, lg_tensor *x, int64_t dim, lg_tensor *index) {
  lg_index_params params = {caller, (int32_t)dim, false, 0};
  return LG_APPLY(&gather_op, &params, x, index);
}

// With no positions at all, a kernel would have no work and so could not object.
static bool check_has_positions(const lg_call *call) {
  int64_t dim = ((const lg_index_params *)call->params)->dim;
  return LG_SIZE(call->inputs[0], dim) > 0 || lg_numel(call->inputs[1]) == 0 ||
         lg_fail("every index is out of range for shape %s", LG_SHAPE_TEXT(call->inputs[0]));
}

static bool infer_gather(lg_call *call) {
  const lg_tensor *index = call->inputs[1];
  return check_has_positions(call) &&
         lg_infer(call, 0, call->inputs[0]->dtype, index->shape, index->ndim);
}

static void gather_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_index_params *params = rule->params;
  const lg_type *x = &rule->input_types[0];
  lg_tensor *zeros = lg_flatten_dims(lg_constant(x, 0), params->dim - params->joined, params->dim);
  lg_tensor *sums =
      scatter(params->caller, true, zeros, params->dim, rule->inputs[1], rule->seeds[0]);
  gradients[0] = lg_reshape_to(sums, x->shape, x->ndim);
}

static lg_op gather_op = {.name = "gather",
                          .params_size = sizeof(lg_index_params),
                          .flags = LG_OP_LINEAR,
                          .label = label,
                          .infer = infer_gather,
                          .gradient = gather_gradient,
                          .keeps = {LG_INPUT(1)}};

static bool infer_scatter(lg_call *call) {
  return check_has_positions(call) && lg_infer_like_input(call);
}

// Where a position repeats, only the last value was written.
static lg_tensor *was_written(const lg_index_params *params, const lg_tensor *x, lg_tensor *index) {
  lg_tensor *turns = lg_iota_along(params->dim, LG_SIZE(index, params->dim), index->device);
  lg_tensor *nobody = lg_constant(&(lg_type){x->shape, x->device, x->ndim, LG_INT64}, 0);
  lg_tensor *winners = scatter(params->caller, false, nobody, params->dim, index,
                               lg_broadcast_to(turns, index->shape, index->ndim));
  return LG_MAP("a b", "a == b", lg_gather_for(params->caller, winners, params->dim, index), turns);
}

void lg_scatter_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_index_params *p = rule->params;
  const lg_type *x = &rule->input_types[0];
  lg_tensor *g = lg_flatten_dims(rule->seeds[0], p->dim - p->joined, p->dim);
  lg_tensor *index = rule->inputs[1];
  if (!g) return;
  if (rule->wanted[0]) {
    lg_tensor *kept = p->adds ? g
                              : scatter(p->caller, false, g, p->dim, index,
                                        lg_constant(&rule->input_types[2], 0));
    gradients[0] = lg_reshape_to(kept, x->shape, x->ndim);
  }
  if (!rule->wanted[2]) return;
  gradients[2] = lg_gather_for(p->caller, g, p->dim, index);
  if (!p->adds)
    gradients[2] = LG_MAP("m g", "where(m, g, 0)", was_written(p, g, index), gradients[2]);
}

static lg_op scatter_op = {.name = "scatter",
                           .params_size = sizeof(lg_index_params),
                           .flags = LG_OP_LINEAR,
                           .label = label,
                           .infer = infer_scatter,
                           .gradient = lg_scatter_gradient,
                           .keeps = {LG_INPUT(1), 0, LG_INPUT(1)}};

static lg_tensor *as_positions(lg_tensor *index) {
  if (!lg_check_tensor(index)) return NULL;
  if (!lg_is_integer(index->dtype))
    return LG_FAIL_NULL("the index must hold integers, not %s", lg_dtype_name(index->dtype));
  return lg_cast(index, LG_INT64);
}

// `x` cut down to the sizes of `index`, in every dimension but `except`.
static lg_tensor *corner(lg_tensor *x, const lg_tensor *index, int64_t except, const char *role) {
  if (!x || !index) return NULL;
  bool fits = x->ndim == index->ndim;
  for (int d = -x->ndim; fits && d < 0; d++)
    fits = d == except || LG_SIZE(index, d) <= LG_SIZE(x, d);
  if (!fits)
    return LG_FAIL_NULL("an index of shape %s does not fit %s of shape %s", LG_SHAPE_TEXT(index),
                        role, LG_SHAPE_TEXT(x));
  for (int d = -index->ndim; x && d < 0; d++)
    if (d != except && LG_SIZE(index, d) < LG_SIZE(x, d))
      x = lg_take_range(x, d, 0, LG_SIZE(index, d), 1);
  return x;
}

lg_tensor *lg_gather(lg_tensor *x, int64_t dim, lg_tensor *index) {
  lg_tensor *positions = lg_resolve_dim(x, &dim) ? lg_at_least_1d(as_positions(index)) : NULL;
  if (!positions) return NULL;
  x = corner(lg_at_least_1d(x), positions, dim, "a tensor");
  return lg_reshape_to(lg_gather_for("gather", x, dim, positions), index->shape, index->ndim);
}

// The index that gathers whole slices of `x`.
static lg_tensor *spread_positions(lg_tensor *index, const lg_tensor *x, int64_t dim) {
  lg_array spread = x->array;
  int64_t column[LG_MAX_DIMS];
  for (int d = 1; d < -dim; d++) column[d] = 1;
  column[0] = LG_SIZE(&spread, dim) = lg_numel(index);
  return lg_broadcast_to(lg_reshape_to(index, column, (int)-dim), spread.shape, x->ndim);
}

lg_tensor *lg_take_positions(const char *caller, lg_tensor *x, int64_t dim, lg_tensor *positions) {
  return positions ? lg_gather_for(caller, x, dim, spread_positions(positions, x, dim)) : NULL;
}

bool lg_put_positions(lg_tensor *target, int64_t dim, lg_tensor *positions, lg_tensor *source) {
  return lg_scatter_into(target, dim, dim, spread_positions(positions, target, dim), source);
}

lg_tensor *lg_index_select(lg_tensor *x, int64_t dim, lg_tensor *index) {
  if (!lg_resolve_real_dim(x, &dim) || !(index = as_positions(index))) return NULL;
  int after = (int)-dim - 1;
  int64_t shape[2 * LG_MAX_DIMS];
  lg_tensor *y = lg_take_positions("index_select", x, dim, index);
  if (index->ndim == 1) return y;
  memcpy(shape, index->shape, index->ndim * sizeof *shape);
  memcpy(shape + index->ndim, &LG_SIZE(x, dim + 1), after * sizeof *shape);
  return lg_reshape_last(y, after + 1, shape, index->ndim + after);
}

lg_tensor *lg_flatten_dims(lg_tensor *x, int64_t first, int64_t last) {
  if (!x || first == last) return x;
  int64_t shape[LG_MAX_DIMS] = {lg_count_elements(&LG_SIZE(x, first), (int)(last - first + 1))};
  for (int64_t d = last + 1; d < 0; d++) shape[d - last] = LG_SIZE(x, d);
  return lg_reshape_last(x, (int)-first, shape, (int)-last);
}

lg_tensor *lg_select_joined(lg_tensor *x, int64_t first, int64_t last, lg_tensor *index) {
  if (!lg_resolve_real_dim(x, &first) || !lg_resolve_real_dim(x, &last) ||
      !(index = as_positions(index)))
    return NULL;
  lg_type type = lg_type_of(x);
  // A copy that is no larger than the result is quicker to read than the view.
  if (first == last ||
      lg_numel(index) >= lg_count_elements(&LG_SIZE(x, first), (int)(last - first + 1)))
    return lg_index_select(lg_flatten_dims(x, first, last), last, index);
  lg_tensor *like = lg_flatten_dims(lg_constant(&type, 0), first, last);
  lg_index_params params = {"index_select", (int32_t)last, false, (int16_t)(last - first)};
  return like ? LG_APPLY(&gather_op, &params, x, spread_positions(index, like, last)) : NULL;
}

// The kernel wants an index as large as `x`, so what lies beyond it is cut off and put back.
static lg_tensor *scatter_in_corner(bool adds, lg_tensor *x, int64_t dim, lg_tensor *index,
                                    lg_tensor *source) {
  for (int d = -index->ndim; x && d < 0; d++) {
    int64_t used = LG_SIZE(index, d), rest = LG_SIZE(x, d) - used;
    if (d == dim || rest == 0) continue;
    lg_tensor *near = scatter_in_corner(adds, lg_take_range(x, d, 0, used, 1), dim, index, source);
    return lg_cat(LG_LIST(near, lg_take_range(x, d, used, rest, 1)), d);
  }
  return scatter(adds ? "scatter_add" : "scatter", adds, x, dim, index, source);
}

static lg_tensor *checked_scatter(bool adds, lg_tensor *x, int64_t dim, lg_tensor *index,
                                  lg_operand *source) {
  if (!lg_resolve_dim(x, &dim) || !source || !(index = lg_at_least_1d(as_positions(index))))
    return NULL;
  lg_tensor *rows = lg_at_least_1d(x);
  if (!corner(rows, index, dim, "a tensor")) return NULL;
  if (lg_is_number(source)) source = lg_full(NULL, 0, source, x->dtype, x->device);
  if (!lg_check_same_dtype(x, source)) return NULL;
  source = source->ndim ? corner(source, index, 0, "a source")
                        : lg_broadcast_to(source, index->shape, index->ndim);
  return lg_reshape_to(scatter_in_corner(adds, rows, dim, index, source), x->shape, x->ndim);
}

lg_tensor *lg_scatter(lg_tensor *x, int64_t dim, lg_tensor *index, lg_operand *source) {
  return checked_scatter(false, x, dim, index, source);
}

lg_tensor *lg_scatter_add(lg_tensor *x, int64_t dim, lg_tensor *index, lg_operand *source) {
  return checked_scatter(true, x, dim, index, source);
}

static bool infer_argsort(lg_call *call) {
  const lg_argsort_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  if (params->length < 0 || params->length > LG_SIZE(x, params->dim))
    return lg_fail("cannot take %" PRId64 " of %" PRId64 " elements, in shape %s", params->length,
                   LG_SIZE(x, params->dim), LG_SHAPE_TEXT(x));
  if (!lg_infer_resized(call, 0, x, params->dim, params->length)) return false;
  call->outputs[0]->dtype = LG_INT64;
  return true;
}

static lg_op argsort_op = {
    .name = "argsort", .params_size = sizeof(lg_argsort_params), .infer = infer_argsort};

lg_tensor *lg_argsort(lg_tensor *x, int64_t dim, bool descending, int64_t length) {
  if (!lg_resolve_dim(x, &dim)) return NULL;
  lg_argsort_params params = {(int32_t)dim, descending, length};
  lg_tensor *order = LG_APPLY(&argsort_op, &params, lg_at_least_1d(x));
  return x->ndim || !length ? order : lg_squeeze(order, -1);
}

static bool infer_rank(lg_call *call) {
  const lg_argsort_params *params = call->params;
  if (!lg_infer_resized(call, 0, call->inputs[0], params->dim, 1)) return false;
  call->outputs[0]->dtype = LG_INT64;
  return true;
}

static bool rank_composite(const lg_call *call) {
  const lg_argsort_params *params = call->params;
  lg_tensor *order = LG_APPLY(&argsort_op, params, call->inputs[0]);
  return (call->outputs[0] = lg_take_range(order, params->dim, params->length - 1, 1, 1));
}

static lg_op rank_op = {.name = "select_rank",
                        .params_size = sizeof(lg_argsort_params),
                        .infer = infer_rank,
                        .composite = rank_composite};

lg_tensor *lg_position_of_rank(lg_tensor *x, int64_t dim, int64_t rank) {
  if (!lg_resolve_real_dim(x, &dim) || !lg_resolve_position(&rank, LG_SIZE(x, dim))) return NULL;
  return LG_APPLY(&rank_op, (&(lg_argsort_params){(int32_t)dim, false, rank + 1}), x);
}

// ---- Finding the trues of a mask

static bool infer_trues(lg_call *call) {
  const lg_tensor *mask = call->inputs[0];
  if (mask->dtype != LG_BOOL || mask->ndim != 1) return lg_fail("the mask must be a bool vector");
  return lg_infer(call, 0, LG_INT64, call->params, 1);
}

// Stream compaction: a cumsum gives each true its place in the result. The falses all go to one
// spare place at the end.
static bool trues_composite(const lg_call *call) {
  lg_tensor *mask = call->inputs[0];
  int64_t total = call->outputs[0]->shape[0], room = total + 1;
  lg_tensor *places =
      lg_map3(lg_scalar_formula(LG_SCALAR_where), mask, lg_cumsum(mask, 1), lg_integer(-1));
  lg_tensor *spread = lg_scatter(lg_full(&room, 1, lg_integer(0), LG_INT64, mask->device), 1,
                                 places, lg_iota(mask->shape[0], mask->device));
  return (call->outputs[0] = lg_narrow(spread, 1, 1, total));
}

static lg_op trues_op = {.name = "trues",
                         .params_size = sizeof(int64_t),
                         .infer = infer_trues,
                         .accepts = lg_accepts_row_major,
                         .composite = trues_composite};

lg_tensor *lg_trues(lg_tensor *mask, int64_t total) { return LG_APPLY(&trues_op, &total, mask); }
