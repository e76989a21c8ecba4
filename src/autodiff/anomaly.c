// A dispatch target that fails the op which makes the first NaN or infinity.
#include "ops/ops.h"

typedef enum state { UNKNOWN = -1, FINITE, HAS_INFINITY, HAS_NAN } state;

static state worst_of(lg_tensor *const *tensors, int count) {
  state worst = FINITE;
  for (int i = 0; i < count; i++) {
    lg_tensor *x = tensors[i];
    if (!lg_is_inexact(x->dtype) || !lg_numel(x) || !lg_has_values(x)) continue;
    if (lg_is_complex(x->dtype)) x = lg_view_as_real(lg_alias(x));
    int64_t found;
    lg_tensor *states = LG_MAP("x", "(abs(x) == inf) + 2 * (x != x)", x);
    if (!lg_read(lg_max(states, NULL, 0, false), LG_INT64, &found)) return UNKNOWN;
    if (found > worst) worst = (state)found;
  }
  return worst;
}

// The inspection's own ops are neither recorded nor inspected.
static state inspect(const lg_level *level, lg_tensor *const *tensors, int count) {
  lg_context *context = lg_current_context();
  lg_level *target = context->dispatch_target;
  bool was_recording = lg_swap_recording(false);
  context->dispatch_target = level->below;
  state worst = worst_of(tensors, count);
  context->dispatch_target = target;
  lg_swap_recording(was_recording);
  return worst;
}

static bool apply(lg_level *level, lg_call *call) {
  if (call->op->view) return lg_dispatch(level->below, call);
  state before = inspect(level, call->inputs, call->input_count);
  if (before == UNKNOWN || !lg_dispatch(level->below, call)) return false;
  state after = inspect(level, call->outputs, call->output_count);
  if (after <= before) return after != UNKNOWN;
  return lg_fail("made %s", after == HAS_NAN ? "a NaN" : "an inf");
}

static const lg_level_kind anomalies = {.name = "detect_anomaly", .apply = apply};

bool lg_context_detect_anomalies(lg_context *context) {
  // A second level would also inspect the first one's inspections.
  if (context->dispatch_target && context->dispatch_target->kind == &anomalies) return true;
  return lg_begin_level(context, &context->dispatch_target, &anomalies, sizeof(lg_level));
}
