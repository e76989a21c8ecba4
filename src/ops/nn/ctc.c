// The recurrence of connectionist temporal classification. backend/ctc_primitives.h defines it.
#include <math.h>

#include "core/error.h"
#include "ops/ops.h"

enum { EMITTED, SKIPS, REACHED, SEEDS };
enum { MOVES = 3 };  // a path stays, steps or skips

static bool gradient_composite(const lg_call *call) {
  lg_tensor *const *in = call->inputs;
  int64_t steps = LG_SIZE(in[EMITTED], -2);
  if (steps >= INT32_MAX) return lg_fail("the sequence is too long");
  lg_tensor **rows = lg_scratch((MOVES + 1) * steps, sizeof(lg_tensor *));
  if (!rows) return false;
  lg_tensor **seeds = rows + MOVES * steps, *totals = lg_take_range(in[REACHED], -2, 1, steps, 1);
  lg_tensor *alpha = lg_plus(lg_take_range(in[REACHED], -2, 0, steps, 1), in[EMITTED]);
  if (!lg_unbind(lg_take_range(in[SEEDS], -2, 1, steps, 1), -2, seeds, (int)steps)) return false;
  // The share of each state's probability that came by each move.
  for (int move = 0; move < MOVES; move++) {
    if (move) alpha = lg_shift(alpha, -1, false, -INFINITY);
    lg_tensor *allowed = move == 2 ? lg_unsqueeze(in[SKIPS], -2) : lg_boolean(true);
    lg_tensor *shares = LG_MAP("ok a r", "exp(where(ok, a, -inf) - where(r == -inf, 0, r))",
                               allowed, alpha, totals);
    if (!lg_unbind(shares, -2, rows + move * steps, (int)steps)) return false;
  }
  lg_tensor *later = lg_number(0);
  for (int64_t t = steps - 1; t >= 0; t--) {
    lg_tensor *seed = lg_plus(seeds[t], later);
    for (int move = MOVES - 1; move >= 0; move--) {
      lg_tensor *further = move == MOVES - 1 ? lg_number(0) : lg_shift(later, -1, true, 0);
      later = LG_MAP("g share rest", "g * share + rest", seed, rows[move * steps + t], further);
    }
    seeds[t] = lg_unsqueeze(later, -2);
  }
  return (call->outputs[0] = lg_cat(seeds, (int)steps, -2));
}

static lg_op gradient_op = {.name = "ctc_paths_gradient",
                            .infer = lg_infer_like_input,
                            .accepts = lg_accepts_row_major,
                            .batch = lg_batch_in_front,
                            .composite = gradient_composite};

static bool infer(lg_call *call) {
  const lg_tensor *emitted = call->inputs[EMITTED];
  return lg_infer_resized(call, 0, emitted, -2, LG_SIZE(emitted, -2) + 1);
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[EMITTED] = LG_APPLY(&gradient_op, NULL, rule->inputs[EMITTED], rule->inputs[SKIPS],
                                rule->outputs[0], rule->seeds[0]);
}

static lg_op paths_op = {.name = "ctc_paths",
                         .infer = infer,
                         .accepts = lg_accepts_row_major,
                         .gradient = gradient,
                         .keeps = {LG_INPUT(EMITTED) | LG_INPUT(SKIPS) | LG_OUTPUT(0)}};

lg_tensor *lg_ctc_paths(lg_tensor *emitted, lg_tensor *skips) {
  if (!lg_check_float(emitted) || !lg_check_tensor(skips)) return NULL;
  if (emitted->ndim != 3 || emitted->shape[1] == 0 || skips->ndim != 2 ||
      skips->shape[0] != emitted->shape[0] || skips->shape[1] != emitted->shape[2])
    return LG_FAIL_NULL("emissions %s do not suit skips %s", LG_SHAPE_TEXT(emitted),
                        LG_SHAPE_TEXT(skips));
  return LG_APPLY(&paths_op, NULL, lg_widen(emitted), lg_cast(skips, LG_BOOL));
}
