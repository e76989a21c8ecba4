// One LSTM layer in one direction. Only the recurrence is an op. The input projection and the
// gradients of both weights are each one matrix product over all steps.
#include <inttypes.h>

#include "backend/nn_primitives.h"
#include "core/error.h"
#include "ops/ops.h"

enum { GATES = 4 };
enum { ADDED, FIRST_H, FIRST_C, WEIGHT };
enum { EVERY_H, EVERY_C, EVERY_GATE, RESULTS };

// The step that is visited `turn`-th, both from 0.
static int64_t step_at(const void *params, int64_t turn, int64_t steps) {
  return ((const lg_lstm_params *)params)->reverse ? steps - 1 - turn : turn;
}

// `x` cut into `count` equal parts along a dimension.
static lg_tensor **cut(lg_tensor *x, int64_t dim, int64_t count) {
  if (!x) return NULL;
  if (count > INT32_MAX) return LG_FAIL_NULL("%" PRId64 " steps are too many", count);
  int64_t *sizes = lg_scratch(count, sizeof(int64_t));
  lg_tensor **parts = sizes ? lg_scratch(count, sizeof(lg_tensor *)) : NULL;
  for (int64_t i = 0; parts && i < count; i++) sizes[i] = LG_SIZE(x, dim) / count;
  return parts && lg_split(x, dim, sizes, (int)count, parts) ? parts : NULL;
}

// The state before each step: `first`, and then `every` shifted by one step.
static lg_tensor *states_before(const void *params, lg_tensor *every, lg_tensor *first) {
  if (!every) return NULL;
  bool reverse = ((const lg_lstm_params *)params)->reverse;
  lg_tensor *parts[2];
  parts[reverse] = lg_unsqueeze(first, 1);
  parts[!reverse] = lg_take_range(every, -3, reverse, every->shape[0] - 1, 1);
  return lg_cat(parts, 2, 1);
}

// ---- The gradient

enum { H_SEED, C_SEED, SAVED_GATES, SAVED_C, SAVED_FIRST_C, SAVED_WEIGHT };

static bool infer_gradient(lg_call *call) {
  const lg_tensor *gates = call->inputs[SAVED_GATES], *state = call->inputs[SAVED_FIRST_C];
  return lg_infer(call, ADDED, gates->dtype, gates->shape, 3) &&
         lg_infer(call, FIRST_H, state->dtype, state->shape, 2) &&
         lg_infer(call, FIRST_C, state->dtype, state->shape, 2);
}

static bool gradient_accepts(const lg_call *call, int input) {
  return input <= C_SEED || lg_accepts_row_major(call, input);
}

// Unlike the kernel, it also takes a gradient for the gates, which second derivatives bring.
static bool step_back(const void *params, lg_tensor *const *in, lg_tensor *gate_seed,
                      lg_tensor **results) {
  int64_t steps = in[SAVED_C]->shape[0];
  lg_tensor *c_before = states_before(params, in[SAVED_C], in[SAVED_FIRST_C]);
  lg_tensor **h_seeds = cut(lg_widen(in[H_SEED]), -3, steps);
  lg_tensor **c_seeds = cut(lg_widen(in[C_SEED]), -3, steps);
  lg_tensor **squashed = cut(LG_MAP("c", "tanh(c)", lg_widen(in[SAVED_C])), -3, steps);
  lg_tensor **before = cut(lg_widen(c_before), -3, steps);
  lg_tensor **gates = cut(lg_widen(in[SAVED_GATES]), -3, steps);
  lg_tensor **gate_seeds = gate_seed ? cut(lg_widen(gate_seed), -3, steps) : gates;
  if (!h_seeds || !c_seeds || !squashed || !before || !gates || !gate_seeds) return false;
  lg_tensor *weight = lg_widen(in[SAVED_WEIGHT]), *zero = lg_number(0), *by_h = zero, *by_c = zero;
  for (int64_t turn = steps - 1; turn >= 0; turn--) {
    int64_t t = step_at(params, turn, steps);
    lg_tensor **gate = cut(gates[t], -1, GATES), *none[GATES] = {zero, zero, zero, zero};
    lg_tensor **extra = gate_seed ? cut(gate_seeds[t], -1, GATES) : none;
    if (!gate || !extra) return false;
    by_h = lg_plus(h_seeds[t], by_h);
    by_c = LG_MAP("by_c seed by_h o s", "by_c + seed + by_h * o * (1 - s * s)", by_c, c_seeds[t],
                  by_h, gate[3], squashed[t]);
    lg_tensor *partners[GATES] = {gate[2], before[t], gate[0], squashed[t]}, *by_gate[GATES];
    for (int i = 0; i < GATES; i++) {
      const lg_formula *rule =
          i == 2 ? LG_FORMULA(NULL, "g a extra y", "(g * a + extra) * (1 - y * y)")
                 : LG_FORMULA(NULL, "g a extra y", "(g * a + extra) * y * (1 - y)");
      by_gate[i] = lg_map(rule, LG_LIST(i == 3 ? by_h : by_c, partners[i], extra[i], gate[i]));
    }
    gates[t] = lg_cat(by_gate, GATES, -1);
    by_h = lg_matmul(gates[t], weight);
    by_c = LG_MAP("a b", "a * b", by_c, gate[1]);
  }
  lg_dtype dtype = in[SAVED_C]->dtype;
  results[ADDED] = lg_cast(lg_cat(gates, (int)steps, 1), dtype);
  results[FIRST_H] = lg_cast(lg_squeeze(by_h, -3), dtype);
  results[FIRST_C] = lg_cast(lg_squeeze(by_c, -3), dtype);
  return true;
}

static bool gradient_composite(const lg_call *call) {
  return step_back(call->params, call->inputs, NULL, call->outputs);
}

static lg_op gradient_op = {.name = "lstm_gradient",
                            .params_size = sizeof(lg_lstm_params),
                            .infer = infer_gradient,
                            .accepts = gradient_accepts,
                            .composite = gradient_composite};

// ---- The value

static bool infer(lg_call *call) {
  const lg_tensor *added = call->inputs[ADDED];
  int64_t shape[] = {added->shape[0], added->shape[1], added->shape[2] / GATES};
  return lg_infer(call, EVERY_H, added->dtype, shape, 3) &&
         lg_infer(call, EVERY_C, added->dtype, shape, 3) &&
         lg_infer(call, EVERY_GATE, added->dtype, added->shape, 3);
}

static lg_tensor *as_rows(lg_tensor *x) {
  return x ? lg_reshape(x, (int64_t[]){x->shape[0] * x->shape[1], x->shape[2]}, 2) : NULL;
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *const *in = rule->inputs, *const *out = rule->outputs, *all[WEIGHT + 1] = {NULL};
  lg_tensor *saved[] = {lg_seed(rule, EVERY_H),
                        lg_seed(rule, EVERY_C),
                        out[EVERY_GATE],
                        out[EVERY_C],
                        in[FIRST_C],
                        in[WEIGHT]};
  lg_tensor *gate_seed = rule->seeds[EVERY_GATE];
  if (gate_seed ? !step_back(rule->params, saved, gate_seed, all)
                : !lg_apply(&gradient_op, rule->params, saved, LG_COUNT(saved), all, 3))
    return;
  if (rule->wanted[WEIGHT])
    all[WEIGHT] = lg_matmul(lg_transpose(as_rows(all[ADDED]), 1, 2),
                            as_rows(states_before(rule->params, out[EVERY_H], in[FIRST_H])));
  for (int i = 0; i <= WEIGHT; i++)
    if (rule->wanted[i]) gradients[i] = all[i];
}

static bool composite(const lg_call *call) {
  lg_tensor *const *in = call->inputs;
  int64_t steps = in[ADDED]->shape[0];
  lg_tensor **added = cut(lg_widen(in[ADDED]), -3, steps);
  lg_tensor **every = added ? lg_scratch(RESULTS * steps, sizeof(lg_tensor *)) : NULL;
  if (!every) return false;
  lg_tensor *h = lg_widen(in[FIRST_H]), *c = lg_widen(in[FIRST_C]), *weight = lg_widen(in[WEIGHT]);
  for (int64_t turn = 0; turn < steps; turn++) {
    int64_t t = step_at(call->params, turn, steps);
    lg_tensor **gate = cut(lg_plus(added[t], lg_linear(h, weight, lg_number(0))), -1, GATES);
    if (!gate) return false;
    for (int i = 0; i < GATES; i++)
      gate[i] = i == 2 ? LG_MAP("a", "tanh(a)", gate[i]) : LG_MAP("a", "sigmoid(a)", gate[i]);
    every[EVERY_C * steps + t] = c =
        LG_MAP("i f g c", "f * c + i * g", gate[0], gate[1], gate[2], c);
    every[EVERY_H * steps + t] = h = LG_MAP("o c", "o * tanh(c)", gate[3], c);
    every[EVERY_GATE * steps + t] = lg_cat(gate, GATES, -1);
  }
  for (int i = 0; i < RESULTS; i++)
    call->outputs[i] = lg_cast(lg_cat(every + i * steps, (int)steps, 1), in[ADDED]->dtype);
  return true;
}

#define KEPT (LG_INPUT(FIRST_C) | LG_INPUT(WEIGHT) | LG_OUTPUT(EVERY_C) | LG_OUTPUT(EVERY_GATE))
static lg_op lstm_op = {.name = "lstm",
                        .params_size = sizeof(lg_lstm_params),
                        .infer = infer,
                        .accepts = lg_accepts_row_major,
                        .gradient = gradient,
                        .keeps = {KEPT, KEPT, KEPT, KEPT | LG_INPUT(FIRST_H) | LG_OUTPUT(EVERY_H)},
                        .composite = composite};

// ---- Public

static lg_tensor *first_state(lg_operand *given, const char *name, const lg_tensor *x,
                              int64_t width) {
  int64_t shape[] = {x->shape[1], width};
  if (!given) return NULL;
  if (lg_is_number(given)) return lg_full(shape, 2, given, x->dtype, x->device);
  if (given->ndim != 2 || given->shape[0] != shape[0] || given->shape[1] != width)
    return LG_FAIL_NULL("%s needs shape %s, not %s", name, lg_format_shape(shape, 2).text,
                        LG_SHAPE_TEXT(given));
  return lg_check_same_dtype(x, given) ? given : NULL;
}

bool lg_lstm(lg_tensor *x, lg_operand *h, lg_operand *c, lg_tensor *weight_ih, lg_tensor *weight_hh,
             lg_operand *bias, bool reverse, lg_tensor *out[2]) {
  if (!lg_check_tensor(x) || !lg_check_tensor(weight_ih) || !lg_check_tensor(weight_hh) ||
      !lg_check_float(x) || !lg_check_same_dtype(x, weight_hh))
    return false;
  if (x->ndim != 3 || x->shape[0] == 0)
    return lg_fail("the input is time x batch x features, with a step or more, not %s",
                   LG_SHAPE_TEXT(x));
  if (weight_hh->ndim != 2 || weight_ih->ndim != 2 || lg_numel(weight_hh) == 0 ||
      weight_hh->shape[0] != GATES * weight_hh->shape[1] ||
      weight_ih->shape[0] != weight_hh->shape[0])
    return lg_fail("the weights are {4 * width, features} and {4 * width, width}, not %s and %s",
                   LG_SHAPE_TEXT(weight_ih), LG_SHAPE_TEXT(weight_hh));
  // `linear` would broadcast it, and so change the steps or the batch that the kernel sees.
  if (!lg_check_bias(bias, weight_hh->shape[0])) return false;
  h = first_state(h, "h", x, weight_hh->shape[1]);
  c = h ? first_state(c, "c", x, weight_hh->shape[1]) : NULL;
  lg_lstm_params params = {reverse};
  lg_tensor *every[RESULTS];
  if (!c || !lg_apply(&lstm_op, &params, LG_LIST(lg_linear(x, weight_ih, bias), h, c, weight_hh),
                      every, RESULTS))
    return false;
  out[0] = every[EVERY_H], out[1] = every[EVERY_C];
  return true;
}
