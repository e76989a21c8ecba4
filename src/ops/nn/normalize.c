// Layer, RMS, group and batch norm are one op, over different views of x.
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "backend/nn_primitives.h"
#include "core/error.h"
#include "ops/layout.h"

// With fewer positions than this, batch norm works channels-last whatever it is given.
enum { FEW_POSITIONS = 8 };

static lg_dims layout_for(const lg_normalize_params *p, const lg_tensor *x) {
  bool is_last = lg_leans_to_layout(&x->array, LG_NORM_CHANNELS) ||
                 (p->across_batch && x->shape[3] < FEW_POSITIONS);
  return is_last ? LG_NORM_CHANNELS : 0;
}

// x has four dimensions, and comes after its gradient if that is an input.
static lg_dims layout_of_images(const lg_call *call) {
  return layout_for(call->params, call->inputs[call->inputs[1]->ndim == 4]);
}

static lg_dims inner_dims(const lg_call *call, int input) {
  return call->inputs[input]->ndim == 4 ? layout_of_images(call) : 0;
}

static void lay_out(const lg_call *call) {
  lg_set_layout(&call->outputs[0]->array, layout_of_images(call));
}

static lg_tensor *reduce_sets(const lg_normalize_params *p, lg_tensor *x, lg_reduction reduction) {
  return lg_reduce(x, lg_dim_bit(-1) | lg_dim_bit(-2) | (p->across_batch ? lg_dim_bit(-4) : 0),
                   reduction);
}

static lg_tensor *mean_of_sets(const lg_normalize_params *p, lg_tensor *x) {
  return reduce_sets(p, x, LG_MEAN);
}

// The mean, the variance and the scale are those of x times `unit`, as in kernels/moments.h.
typedef struct standard {
  lg_tensor *x, *mean, *variance, *scale, *unit;
} standard;

// Shifts and scales each set whose sums or squares might overflow or underflow.
static standard bring_in_range(const lg_normalize_params *p, lg_tensor *x) {
  if (!x) return (standard){0};
  bool is_empty = lg_numel(x) == 0;
  lg_tensor *high = reduce_sets(p, lg_detach(x), is_empty ? LG_SUM : LG_MAX);
  lg_tensor *low = reduce_sets(p, lg_detach(x), is_empty ? LG_SUM : LG_MIN);
  lg_tensor *shift = LG_MAP("high low centred",
                            "where(centred * (maximum(high, -low) > 1e12), high / 2 + low / 2, 0)",
                            high, low, lg_number(p->centred));
  lg_tensor *unit = LG_MAP(
      "high low shift least",
      "size = maximum(maximum(high - shift, shift - low), least);"
      "where((size > 1e12) + (size < 1e-8), 1 / size, 1)",
      high, low, shift, lg_number(fmax(sqrt(p->eps), x->dtype == LG_FLOAT64 ? DBL_MIN : FLT_MIN)));
  return (standard){.x = LG_MAP("x shift unit", "(x - shift) * unit", x, shift, unit),
                    .mean = LG_MAP("a b", "a * b", shift, unit),
                    .unit = unit};
}

static standard standardise(const lg_normalize_params *p, lg_tensor *x) {
  standard s = bring_in_range(p, lg_widen(x));
  // The second mean corrects the rounding error of the first.
  for (int pass = 0; p->centred && pass < 2; pass++) {
    lg_tensor *mean = mean_of_sets(p, pass ? s.x : lg_detach(s.x));
    s.x = LG_MAP("x mean", "x - mean", s.x, mean);
    s.mean = lg_plus(s.mean, lg_detach(mean));
  }
  s.variance = mean_of_sets(p, LG_MAP("x", "x * x", s.x));
  s.scale = LG_MAP("variance eps unit", "1 / sqrt(variance + eps * unit * unit)", s.variance,
                   lg_number(p->eps), s.unit);
  s.x = LG_MAP("x scale", "x * scale", s.x, s.scale);
  return s;
}

// ---- The gradient

static bool infer_gradient(lg_call *call) {
  const lg_tensor *weight = call->inputs[2];
  return lg_infer_like_input(call) && lg_infer(call, 1, weight->dtype, weight->shape, 3) &&
         lg_infer(call, 2, weight->dtype, weight->shape, 3);
}

// The saved moments carry no derivative, so this recomputes them.
static bool gradient_composite(const lg_call *call) {
  const lg_normalize_params *p = call->params;
  lg_tensor *g = lg_widen(call->inputs[0]), *x = call->inputs[1], *weight = call->inputs[2];
  standard s = standardise(p, x);
  lg_tensor *seed = LG_MAP("a b", "a * b", g, weight);
  lg_tensor *level = p->centred ? mean_of_sets(p, seed) : lg_number(0);
  lg_tensor *slope = mean_of_sets(p, LG_MAP("a b", "a * b", seed, s.x));
  lg_tensor *by_x =
      LG_MAP("seed level x slope scale unit", "(seed - level - x * slope) * scale * unit", seed,
             level, s.x, slope, s.scale, s.unit);
  call->outputs[0] = lg_cast(by_x, x->dtype);
  call->outputs[1] = lg_sum_to(LG_MAP("a b", "a * b", g, s.x), weight->shape, 3);
  call->outputs[2] = lg_sum_to(g, weight->shape, 3);
  return true;
}

static lg_op gradient_op = {.name = "normalize_gradient",
                            .params_size = sizeof(lg_normalize_params),
                            .infer = infer_gradient,
                            .inner_dims = inner_dims,
                            .lay_out = lay_out,
                            .composite = gradient_composite};

// ---- The value

static bool infer(lg_call *call) {
  const lg_normalize_params *p = call->params;
  const int64_t *shape = call->inputs[0]->shape;
  int64_t sets = (p->across_batch ? 1 : shape[0]) * shape[1];
  return lg_infer_like_input(call) && lg_infer(call, 1, LG_FLOAT64, (int64_t[]){sets, 3}, 2);
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *all[3];
  lg_apply(&gradient_op, rule->params,
           LG_LIST(lg_seed(rule, 0), rule->inputs[0], rule->inputs[1], lg_detach(rule->outputs[1])),
           all, 3);
  for (int i = 0; i < 3; i++)
    if (rule->wanted[i]) gradients[i] = all[i];
}

static bool composite(const lg_call *call) {
  const lg_normalize_params *p = call->params;
  lg_tensor *const *in = call->inputs;
  standard s = standardise(p, in[0]);
  lg_tensor *y = LG_MAP("x weight bias", "x * weight + bias", s.x, in[1], in[2]);
  if (!y) return false;
  lg_tensor *moments =
      lg_cast(lg_cat(LG_LIST(s.mean, lg_detach(s.variance), s.unit), -1), LG_FLOAT64);
  call->outputs[0] = lg_cast(y, in[0]->dtype);
  call->outputs[1] = lg_reshape(moments, call->outputs[1]->shape, 2);
  return true;
}

#define KEPT (LG_INPUT(0) | LG_INPUT(1) | LG_OUTPUT(1))
static lg_op normalize_op = {.name = "normalize",
                             .params_size = sizeof(lg_normalize_params),
                             .infer = infer,
                             .inner_dims = inner_dims,
                             .lay_out = lay_out,
                             .gradient = gradient,
                             .keeps = {KEPT, KEPT, KEPT},
                             .composite = composite};

// ---- Public

static lg_tensor *per_channel(lg_operand *given, const char *name, const lg_tensor *x,
                              const int64_t *view) {
  if (!given) return NULL;
  int64_t shape[] = {view[1], view[2], 1};
  lg_dtype dtype = lg_compute_dtype(x->dtype);
  if (lg_is_number(given)) return lg_full(shape, 3, given, dtype, x->device);
  if (given->ndim != 1 || given->shape[0] != view[1] * view[2])
    return LG_FAIL_NULL("for an input of shape %s the %s needs shape {%" PRId64 "}, not %s",
                        LG_SHAPE_TEXT(x), name, view[1] * view[2], LG_SHAPE_TEXT(given));
  // A half input may have float32 weights.
  if (given->dtype != dtype && !lg_check_same_dtype(x, given)) return NULL;
  return lg_reshape(lg_cast(given, dtype), shape, 3);
}

// `view` is {batch, groups, members, positions}.
static lg_tensor *normalize(lg_normalize_params p, lg_tensor *x, const int64_t *view,
                            lg_operand *weight, lg_operand *bias, lg_tensor **moments) {
  if (!(p.eps >= 0)) return LG_FAIL_NULL("eps must be at least 0, not %g", p.eps);
  weight = per_channel(weight, "weight", x, view);
  bias = weight ? per_channel(bias, "bias", x, view) : NULL;
  if (!bias) return NULL;
  lg_tensor *viewed = lg_reshape(x, view, 4), *results[2];
  if (!viewed) return NULL;
  // Any copy is made here, so that the gradient shares it.
  lg_tensor *ready = lg_in_layout(viewed, layout_for(&p, viewed));
  if (!lg_apply(&normalize_op, &p, LG_LIST(ready, weight, bias), results, 2)) return NULL;
  if (moments) *moments = results[1];
  bool stays = lg_leans_to_layout(&viewed->array, LG_NORM_CHANNELS);
  return lg_reshape(stays ? results[0] : lg_contiguous(results[0]), x->shape, x->ndim);
}

static bool check_input(const lg_tensor *x, int least, const char *needed) {
  if (!lg_check_float(x)) return false;
  return x->ndim >= least || lg_fail("an input of shape %s lacks %s", LG_SHAPE_TEXT(x), needed);
}

static lg_tensor *normalize_rows(lg_normalize_params p, lg_tensor *x, lg_operand *weight,
                                 lg_operand *bias) {
  if (!check_input(x, 1, "a dimension to normalise")) return NULL;
  int64_t view[] = {lg_count_elements(x->shape, x->ndim - 1), 1, LG_SIZE(x, -1), 1};
  return normalize(p, x, view, weight, bias, NULL);
}

lg_tensor *lg_layer_norm(lg_tensor *x, lg_operand *weight, lg_operand *bias, double eps) {
  return normalize_rows((lg_normalize_params){eps, false, true}, x, weight, bias);
}

lg_tensor *lg_rms_norm(lg_tensor *x, lg_operand *weight, double eps) {
  return normalize_rows((lg_normalize_params){eps, false, false}, x, weight, lg_number(0));
}

lg_tensor *lg_group_norm(lg_tensor *x, int64_t groups, lg_operand *weight, lg_operand *bias,
                         double eps) {
  if (!check_input(x, 2, "a batch and channels")) return NULL;
  if (groups < 1 || groups > x->shape[1] || x->shape[1] % groups)
    return LG_FAIL_NULL("the %" PRId64 " channels of %s cannot form %" PRId64 " groups",
                        x->shape[1], LG_SHAPE_TEXT(x), groups);
  int64_t view[] = {x->shape[0], groups, x->shape[1] / groups,
                    lg_count_elements(x->shape + 2, x->ndim - 2)};
  return normalize((lg_normalize_params){eps, false, true}, x, view, weight, bias, NULL);
}

bool lg_batch_norm(lg_tensor *x, lg_operand *weight, lg_operand *bias, double eps,
                   lg_tensor *out[3]) {
  if (!check_input(x, 2, "a batch and channels")) return false;
  int64_t view[] = {x->shape[0], x->shape[1], 1, lg_count_elements(x->shape + 2, x->ndim - 2)};
  lg_tensor *moments = NULL;
  out[0] = normalize((lg_normalize_params){eps, true, true}, x, view, weight, bias, &moments);
  moments = lg_detach(moments);
  lg_tensor *unit = lg_select(moments, 2, 3);
  out[1] = LG_MAP("mean unit", "mean / unit", lg_select(moments, 2, 1), unit);
  out[2] = LG_MAP("variance unit", "variance / unit / unit", lg_select(moments, 2, 2), unit);
  return out[0] && out[1] && out[2];
}
