// Reductions. The primitive keeps the reduced dimensions, so its gradient is a broadcast.
#include "ops/complex/complex.h"

static const char *const names[] = {"sum", "mean", "prod", "max", "min", "argmax", "argmin"};

static const char *label(const void *params) {
  return names[((const lg_reduce_params *)params)->reduction];
}

static int64_t count_reduced(const lg_type *x, lg_dims dims) {
  int64_t count = 1;
  for (int d = -x->ndim; d < 0; d++)
    if (dims & lg_dim_bit(d)) count *= LG_SIZE(x, d);
  return count;
}

static bool infer(lg_call *call) {
  const lg_reduce_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  lg_type type = lg_type_of(x);
  if (params->reduction >= LG_MAX && count_reduced(&type, params->dims) == 0)
    return lg_fail("there is nothing to reduce in shape %s", LG_SHAPE_TEXT(x));
  if (params->reduction == LG_MEAN && !lg_check_float(x)) return false;
  bool keeps_dtype = params->reduction == LG_MAX || params->reduction == LG_MIN ||
                     (params->reduction < LG_MAX && lg_is_float(x->dtype));
  lg_array result = x->array;
  for (int d = -x->ndim; d < 0; d++)
    if (params->dims & lg_dim_bit(d)) LG_SIZE(&result, d) = 1;
  return lg_infer(call, 0, keeps_dtype ? x->dtype : LG_INT64, result.shape, result.ndim);
}

// For each element, `g` times the product of all the others in `dims`. It never divides.
static lg_tensor *times_others(lg_tensor *g, lg_tensor *x, lg_dims dims) {
  if (!x || !dims) return x ? g : NULL;
  int dim = -x->ndim;
  while (!(dims & lg_dim_bit(dim))) dim++;
  dims &= ~lg_dim_bit(dim);
  size_t mark = lg_pool_mark();
  lg_tensor *wide = lg_widen(x), *one = lg_number(1);
  lg_tensor *parts[] = {
      dims ? times_others(one, lg_reduce(wide, lg_dim_bit(dim), LG_PROD), dims) : one,
      lg_products_before(wide, dim, false), lg_products_before(wide, dim, true)};
  if (!lg_pool_keep(mark, parts, 3)) return NULL;
  return lg_map_as(LG_FORMULA(NULL, "g p a b", "g * times(p, times(a, b))"),
                   lg_compute_dtype(x->dtype), x->dtype, x->device,
                   LG_LIST(g, parts[0], parts[1], parts[2]));
}

// Ties share the gradient equally, and so do NaNs. The extreme is found again, so that the result
// may be written to, as in PyTorch.
static lg_tensor *share_among_extremes(lg_tensor *g, lg_tensor *x, const lg_reduce_params *params) {
  lg_tensor *y = lg_reduce(lg_detach(x), params->dims, (lg_reduction)params->reduction);
  lg_tensor *is_extreme = LG_MAP("x y", "(x == y) + (x != x) > 0", x, y);
  lg_tensor *share = LG_MAP("g n", "g / n", g, lg_reduce(is_extreme, params->dims, LG_SUM));
  return lg_map3(lg_scalar_formula(LG_SCALAR_where), is_extreme, share, lg_number(0));
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_reduce_params *params = rule->params;
  const lg_type *type = rule->input_types;
  lg_tensor *g = rule->seeds[0], *x = rule->inputs[0];
  if (params->reduction == LG_MEAN)
    g = LG_MAP("g n", "g / n", g, lg_integer(count_reduced(type, params->dims)));
  if (params->reduction == LG_PROD) g = times_others(g, x, params->dims);
  if (params->reduction >= LG_MAX) g = share_among_extremes(g, x, params);
  gradients[0] = lg_broadcast_to(g, type->shape, type->ndim);
}

#define REDUCE_FIELDS                                                                        \
  .name = "reduce", .params_size = sizeof(lg_reduce_params), .label = label, .infer = infer, \
  .gradient = gradient

static lg_op linear_op = {REDUCE_FIELDS, .flags = LG_OP_LINEAR};
static lg_op other_op = {REDUCE_FIELDS, .keeps = {LG_INPUT(0)}};

lg_tensor *lg_reduce(lg_tensor *x, lg_dims dims, lg_reduction reduction) {
  if (x && reduction == LG_PROD && lg_is_complex(x->dtype)) return lg_complex_product(x, dims);
  lg_reduce_params params = {dims, reduction, false};
  return LG_APPLY(reduction <= LG_MEAN ? &linear_op : &other_op, &params, x);
}

lg_tensor *lg_sum_to(lg_tensor *x, const int64_t *shape, int ndim) {
  if (!x) return NULL;
  lg_dims dims = 0;
  for (int d = -x->ndim; d < 0; d++)
    if (LG_SIZE(x, d) != (-d > ndim ? 1 : shape[ndim + d])) dims |= lg_dim_bit(d);
  return lg_reshape_to(dims ? lg_reduce(x, dims, LG_SUM) : x, shape, ndim);
}

static bool choose_dims(const lg_tensor *x, const int64_t *dims, int count, lg_dims *set) {
  if (!lg_check_tensor(x) || !lg_resolve_dims(x, dims, count, set)) return false;
  if (count == 0 || x->ndim == 0) *set = ((lg_dims)1 << x->ndim) - 1;
  return true;
}

static lg_tensor *without_dims(lg_tensor *y, lg_dims set) {
  int64_t shape[LG_MAX_DIMS];
  int ndim = 0;
  for (int d = y ? -y->ndim : 0; d < 0; d++)
    if (!(set & lg_dim_bit(d))) shape[ndim++] = LG_SIZE(y, d);
  return lg_reshape_to(y, shape, ndim);
}

static lg_tensor *reduce(lg_reduction reduction, lg_tensor *x, const int64_t *dims, int count,
                         bool keepdim) {
  lg_dims set;
  if (!choose_dims(x, dims, count, &set)) return NULL;
  return without_dims(lg_reduce(x, set, reduction), keepdim ? 0 : set);
}

#define REDUCTION(name, reduction)                                              \
  lg_tensor *name(lg_tensor *x, const int64_t *dims, int count, bool keepdim) { \
    return reduce(reduction, x, dims, count, keepdim);                          \
  }

REDUCTION(lg_sum, LG_SUM)
REDUCTION(lg_mean, LG_MEAN)
REDUCTION(lg_prod, LG_PROD)
REDUCTION(lg_max, LG_MAX)
REDUCTION(lg_min, LG_MIN)
REDUCTION(lg_argmax, LG_ARGMAX)
REDUCTION(lg_argmin, LG_ARGMIN)

// ---- Norms, without a tensor of the terms

static bool infer_powers(lg_call *call) {
  lg_call sum = *call;
  sum.params = &(lg_reduce_params){((const lg_powers_params *)call->params)->dims, LG_SUM, true};
  if (!lg_check_float(call->inputs[0]) || !infer(&sum)) return false;
  call->outputs[0]->dtype = LG_FLOAT64;
  return true;
}

static lg_tensor *sum_terms(const lg_powers_params *params, lg_tensor *x) {
  lg_reduce_params sum = {params->dims, LG_SUM, true};
  return LG_APPLY(&linear_op, &sum,
                  lg_map_as(params->term, LG_FLOAT64, LG_FLOAT64, x->device, &x, 1));
}

// For squares the seed is applied as two factors, since it may be outside float32's range when the
// gradient is not.
static void powers_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *x = rule->inputs[0], *g = rule->seeds[0];
  lg_dtype dtype = lg_compute_dtype(x->dtype);
  if (((const lg_powers_params *)rule->params)->power == 1) {
    gradients[0] = LG_MAP("x g", "g * sign(x)", x, lg_cast(g, dtype));
    return;
  }
  lg_tensor *size = LG_MAP("g", "where(g == 0, 1, clamp(2 * abs(g), 1e-30, 1e30))", lg_detach(g));
  lg_tensor *rest = lg_cast(LG_MAP("g size", "2 * g / size", g, size), dtype);
  gradients[0] = lg_map_as(LG_FORMULA(NULL, "x a b", "x * a * b"), dtype, x->dtype, x->device,
                           LG_LIST(x, lg_cast(size, dtype), rest));
}

static bool powers_composite(const lg_call *call) {
  return (call->outputs[0] = sum_terms(call->params, call->inputs[0]));
}

static lg_op powers_op = {.name = "sum_of_powers",
                          .params_size = sizeof(lg_powers_params),
                          .infer = infer_powers,
                          .gradient = powers_gradient,
                          .keeps = {LG_INPUT(0)},
                          .composite = powers_composite};

lg_tensor *lg_sum_of_powers(lg_tensor *x, const int64_t *dims, int count, bool keepdim,
                            bool squares) {
  lg_powers_params params = {0, squares ? 2 : 1,
                             lg_scalar_formula(squares ? LG_SCALAR_square : LG_SCALAR_abs)};
  if (!lg_check_float(x) || !choose_dims(x, dims, count, &params.dims)) return NULL;
  // A graph does better to fuse the terms with whatever made `x`.
  lg_tensor *y =
      lg_current_context()->tracer ? sum_terms(&params, x) : LG_APPLY(&powers_op, &params, x);
  return without_dims(y, keepdim ? 0 : params.dims);
}
