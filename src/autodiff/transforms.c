#include "autodiff/transforms.h"

lg_level *lg_innermost_level(const lg_level_kind *kind) {
  lg_level *level = lg_current_context()->transform;
  return level && level->kind == kind ? level : LG_FAIL_NULL("not directly inside %s", kind->name);
}

static bool check_lower(const lg_level *level, lg_tensor *x) {
  if (!lg_refresh(x)) return false;
  if (!x || !x->level) return true;
  return lg_check_level(x->level) && (x->level->sequence < level->sequence ||
                                      lg_fail("a tensor from a later %s cannot enter %s",
                                              x->level->kind->name, level->kind->name));
}

lg_tensor *lg_bring_in(lg_level *level, lg_tensor *inner, lg_tensor *tangent) {
  lg_tensor *x =
      inner && check_lower(level, inner) && check_lower(level, tangent) ? lg_blank_tensor() : NULL;
  if (!x) return NULL;
  lg_wrap(x, level, inner, tangent);
  level->wraps_recorded = level->wraps_recorded || lg_requires_grad(x);
  return x;
}

lg_tensor **lg_unwrap_all(const lg_level *level, lg_tensor *const *tensors, int count) {
  lg_tensor **inner = lg_scratch(count, sizeof(lg_tensor *));
  for (int i = 0; inner && i < count; i++)
    inner[i] = tensors[i]->level == level ? tensors[i]->inner : tensors[i];
  return inner;
}

bool lg_can_rewrap(const lg_level *level, const lg_tensor *base) {
  const lg_level *tracer = lg_current_context()->tracer;
  if (tracer && tracer->sequence > level->sequence) return false;
  if (base->level == level) return true;
  const lg_storage *storage = lg_innermost(base)->storage;
  return storage->made >= level->sequence && !(base->edge.node && base->edge.node->leaf);
}

void lg_rewrap(lg_tensor *x, lg_level *level, lg_tensor *inner, lg_tensor *tangent) {
  lg_tensor old = *x;
  x->storage = NULL;
  x->data = NULL;
  x->offset = 0;
  x->traced = x->stamp = 0;
  x->owns_tangent = false;
  lg_wrap(x, level, inner, tangent);
  lg_drop(old.storage), lg_drop(old.level), lg_drop(old.inner), lg_drop(old.tangent);
}

bool lg_refresh_call(const lg_call *call) {
  for (int i = 0; i < call->input_count; i++)
    if (!lg_refresh(call->inputs[i])) return false;
  return lg_refresh(call->outputs[0]);
}

lg_transform lg_context_enter_level_of(lg_context *context, lg_tensor *const *tensors, int count) {
  lg_level *innermost = NULL;
  for (int i = 0; i < count; i++) {
    lg_level *level = tensors[i] && lg_refresh(tensors[i]) ? tensors[i]->level : NULL;
    if (level && (!innermost || level->sequence > innermost->sequence)) innermost = level;
  }
  // A level that has ended is left for the first op to report.
  if (!innermost || !lg_check_level(innermost)) return LG_NO_TRANSFORM;
  lg_context_enter_level(context, innermost);
  return innermost->kind->is_batching ? LG_BATCH : LG_FORWARD;
}

bool lg_is_transformed(const lg_tensor *x) {
  if (x->base) x = x->base;
  return x->level && x->level == lg_current_context()->transform;
}
