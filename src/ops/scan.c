// Scans. Every vjp here is a linear scan in the opposite direction, so none divides and all are
// exact at zeros, to any order.
#include <math.h>

#include "ops/complex/complex.h"

static lg_op linear_scan_op;
static lg_tensor *scan(lg_tensor *x, int64_t dim, lg_scan_kind kind, bool reverse);

// The transpose of the scan that `params` describes: t[i] = factors[i + 1] * t[i + 1] + g[i], for a
// forward one. A zero factor gives zero even if the gradient has overflowed.
static lg_tensor *scan_back(lg_linear_scan_params params, lg_tensor *factors, lg_tensor *g) {
  lg_linear_scan_params back = {params.dim, !params.reverse, !params.lagged, true};
  return LG_APPLY(&linear_scan_op, &back, factors, g);
}

// ---- The first gradient of cumprod and linear_scan, in one pass

static bool infer_gradient(lg_call *call) {
  const lg_tensor *a = call->inputs[0];
  for (int i = 0; i < call->output_count; i++)
    if (!lg_infer(call, i, a->dtype, a->shape, a->ndim)) return false;
  return true;
}

static bool accepts_gradient(const lg_call *call, int input) {
  return input < 2 || lg_accepts_row_major(call, input);
}

static bool gradient_composite(const lg_call *call) {
  const lg_linear_scan_params *params = call->params;
  lg_tensor *total = scan_back(*params, call->inputs[0], call->inputs[1]), *y = call->inputs[2];
  if (!total) return false;
  const lg_formula *times = lg_scalar_formula(LG_SCALAR_times);
  if (call->output_count == 1) {
    call->outputs[0] = lg_map2(times, lg_shift(y, params->dim, params->reverse, 1), total);
    return true;
  }
  // The gradient of a factor is y at one position times `total` at the next.
  int64_t dim = params->dim, size = LG_SIZE(total, dim), length = size ? size - 1 : 0;
  int earlier = params->reverse, later = !params->reverse;
  lg_tensor *joined = lg_map2(times, lg_take_range(y, dim, earlier, length, 1),
                              lg_take_range(total, dim, later, length, 1));
  call->outputs[0] = lg_unslice(joined, dim, size, params->lagged ? earlier : later, 1);
  call->outputs[1] = total;
  return true;
}

static lg_op gradient_op = {.name = "scan_gradient",
                            .params_size = sizeof(lg_linear_scan_params),
                            .infer = infer_gradient,
                            .accepts = accepts_gradient,
                            .composite = gradient_composite};

static void differentiate(const lg_linear_scan_params *params, const lg_rule *rule,
                          lg_tensor **gradients) {
  lg_tensor *inputs[] = {rule->inputs[0], rule->seeds[0], rule->outputs[0]};
  if (params->lagged || lg_compute_dtype(inputs[0]->dtype) != inputs[0]->dtype) {
    gradient_composite(&(lg_call){.params = params,
                                  .inputs = inputs,
                                  .outputs = gradients,
                                  .output_count = rule->input_count});
  } else {
    lg_apply(&gradient_op, params, inputs, 3, gradients, rule->input_count);
  }
}

// ---- The scans

static void linear_scan_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_linear_scan_params *params = rule->params;
  if (rule->wanted[0]) {
    differentiate(params, rule, gradients);
  } else {
    gradients[1] = scan_back(*params, rule->inputs[0], rule->seeds[0]);
  }
}

static lg_op linear_scan_op = {.name = "linear_scan",
                               .params_size = sizeof(lg_linear_scan_params),
                               .infer = lg_infer_like_input,
                               .gradient = linear_scan_gradient,
                               .keeps = {LG_INPUT(0) | LG_OUTPUT(0), LG_INPUT(0)}};

static const char *label(const void *params) {
  static const char *const names[] = {"cumsum", "cumprod", "logcumsumexp", "cummax"};
  return names[((const lg_scan_params *)params)->kind];
}

// The share of exp(part) in exp(whole), which is 0 where both are -inf.
static lg_tensor *share(lg_tensor *part, lg_tensor *whole) {
  return LG_MAP("p w", "exp(where(p == -inf, -inf, p - w))", part, whole);
}

static void scan_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_scan_params *params = rule->params;
  lg_tensor *g = rule->seeds[0], *x = rule->inputs[0], *y = rule->outputs[0];
  lg_linear_scan_params forth = {params->dim, (int16_t)params->reverse, false, false};
  if (params->kind == LG_CUMSUM) {
    gradients[0] = scan(g, params->dim, LG_CUMSUM, !params->reverse);
  } else if (params->kind == LG_CUMPROD) {
    differentiate(&forth, rule, gradients);
  } else {
    lg_tensor *before = lg_shift(y, params->dim, params->reverse, -INFINITY);
    gradients[0] = LG_MAP("a b", "a * b", share(x, y), scan_back(forth, share(before, y), g));
  }
}

#define SCAN_FIELDS                                                      \
  .name = "scan", .params_size = sizeof(lg_scan_params), .label = label, \
  .infer = lg_infer_like_input, .gradient = scan_gradient

static lg_op cumsum_op = {SCAN_FIELDS, .flags = LG_OP_LINEAR};
static lg_op scan_op = {SCAN_FIELDS, .keeps = {LG_INPUT(0) | LG_OUTPUT(0)}};

static lg_tensor *scan(lg_tensor *x, int64_t dim, lg_scan_kind kind, bool reverse) {
  if (x && kind == LG_CUMPROD && lg_is_complex(x->dtype)) return lg_complex_cumprod(x, dim);
  lg_scan_params params = {dim, kind, reverse};
  return LG_APPLY(kind == LG_CUMSUM ? &cumsum_op : &scan_op, &params, x);
}

static lg_tensor *scan_as(lg_dtype for_integers, lg_tensor *x, int64_t dim, lg_scan_kind kind) {
  if (!lg_resolve_dim(x, &dim)) return NULL;
  lg_tensor *rows = lg_at_least_1d(lg_is_inexact(x->dtype) ? x : lg_cast(x, for_integers));
  return lg_reshape_to(scan(rows, dim, kind, false), x->shape, x->ndim);
}

lg_tensor *lg_cumsum(lg_tensor *x, int64_t dim) { return scan_as(LG_INT64, x, dim, LG_CUMSUM); }
lg_tensor *lg_cumprod(lg_tensor *x, int64_t dim) { return scan_as(LG_INT64, x, dim, LG_CUMPROD); }
lg_tensor *lg_logcumsumexp(lg_tensor *x, int64_t dim) {
  return scan_as(LG_FLOAT32, x, dim, LG_LOGCUMSUMEXP);
}

lg_tensor *lg_products_before(lg_tensor *x, int64_t dim, bool reverse) {
  if (!x) return NULL;
  int64_t size = LG_SIZE(x, dim);
  size_t mark = lg_pool_mark();
  lg_tensor *is_first =
      LG_MAP("a b", "a == b", lg_iota_along(dim, size, x->device), lg_integer(reverse ? size : 1));
  if (!lg_pool_keep(mark, &is_first, 1)) return NULL;
  lg_linear_scan_params params = {dim, reverse, .lagged = true, .absorbing = true};
  lg_tensor *y = LG_APPLY(&linear_scan_op, &params, x,
                          lg_broadcast_to(lg_cast(is_first, x->dtype), x->shape, x->ndim));
  return lg_pool_keep(mark, &y, 1) ? y : NULL;
}

lg_tensor *lg_linear_scan(lg_tensor *a, lg_tensor *b, int64_t dim, bool reverse) {
  if (!lg_check_tensor(a) || !lg_check_tensor(b)) return NULL;
  lg_array both = a->array;
  if (!lg_broadcast_into(&both, b->shape, b->ndim))
    return LG_FAIL_NULL("shapes %s and %s do not broadcast", LG_SHAPE_TEXT(a), LG_SHAPE_TEXT(b));
  lg_dtype dtype = lg_promote_operands(LG_LIST(a, b));
  if (!lg_is_inexact(dtype)) dtype = LG_FLOAT32;
  a = lg_broadcast_to(lg_cast(a, dtype), both.shape, both.ndim);
  b = lg_broadcast_to(lg_cast(b, dtype), both.shape, both.ndim);
  if (!lg_resolve_dim(a, &dim)) return NULL;
  lg_linear_scan_params params = {dim, reverse, false, false};
  a = lg_at_least_1d(a), b = lg_at_least_1d(b);
  lg_tensor *y = lg_is_complex(dtype) ? lg_complex_linear_scan(a, b, dim, reverse)
                                      : LG_APPLY(&linear_scan_op, &params, a, b);
  return lg_reshape_to(y, both.shape, both.ndim);
}

// ---- cummax and cummin

static bool infer_extreme(lg_call *call) {
  const lg_tensor *x = call->inputs[0];
  return lg_infer_like_input(call) && lg_infer(call, 1, LG_INT64, x->shape, x->ndim);
}

// Each record is marked with its position, so the latest record is the largest mark so far.
static bool extreme_composite(const lg_call *call) {
  const lg_extreme_params *params = call->params;
  lg_tensor *x = call->inputs[0], *keys = lg_detach(x);
  if (!params->largest)
    keys = lg_is_float(x->dtype) ? LG_MAP("x", "-x", keys) : LG_MAP("x", "-1 - x", keys);
  lg_tensor *is_record = LG_MAP("x best", "logical_or(x == best, x ~= x)", keys,
                                scan(keys, params->dim, LG_CUMMAX, false));
  lg_tensor *marks = LG_MAP("is_record i", "is_record * i", is_record,
                            lg_iota_along(params->dim, LG_SIZE(x, params->dim), x->device));
  call->outputs[1] = scan(marks, params->dim, LG_CUMMAX, false);
  return (call->outputs[0] = lg_gather(x, params->dim, call->outputs[1]));
}

static void extreme_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_extreme_params *params = rule->params;
  gradients[0] = lg_scatter_add(lg_constant(&rule->input_types[0], 0), params->dim,
                                rule->outputs[1], lg_seed(rule, 0));
}

static lg_op extreme_op = {.name = "running_extreme",
                           .params_size = sizeof(lg_extreme_params),
                           .infer = infer_extreme,
                           .accepts = lg_accepts_row_major,
                           .gradient = extreme_gradient,
                           .keeps = {LG_OUTPUT(1)},
                           .batch = lg_batch_in_front,
                           .composite = extreme_composite};

bool lg_running_extreme(lg_tensor *x, int64_t dim, bool largest, lg_tensor *out[2]) {
  if (!lg_resolve_dim(x, &dim)) return false;
  lg_tensor *rows = lg_at_least_1d(lg_cast(x, lg_compute_dtype(x->dtype)));
  if (!lg_apply(&extreme_op, &(lg_extreme_params){(int32_t)dim, largest}, &rows, 1, out, 2))
    return false;
  out[0] = lg_reshape_to(lg_cast(out[0], x->dtype), x->shape, x->ndim);
  out[1] = lg_reshape_to(out[1], x->shape, x->ndim);
  return out[0] && out[1];
}
