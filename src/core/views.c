#include "core/views.h"

void lg_tie_view(lg_tensor *view, lg_tensor *x) {
  const lg_context *context = lg_current_context();
  // Nothing is differentiated there, and a gradient that holds no base need not be copied.
  if (context->in_backward && !context->recording) return;
  view->is_cut = x->is_cut || (!context->recording && lg_requires_grad(x));
  // The base would keep its history alive for nothing.
  if (view->is_cut && !x->level && !context->transform) return;
  view->base = lg_hold(lg_base_of(x));
  view->generation = x->generation;
}

void lg_untie_view(lg_tensor *x) {
  lg_drop(x->base);
  x->base = NULL;
  x->is_cut = false;
}

bool lg_is_sole_user(const lg_tensor *x, size_t others) {
  bool has_own_base = x->base && x->base->object.references == 1;
  return x->storage->object.references == 1 + has_own_base + others;
}

bool lg_refresh_stale(lg_tensor *x) {
  lg_tensor *base = x->base;
  // The base was converted in place, and has left this memory.
  if (!base->level && base->storage != x->storage) {
    lg_untie_view(x);
    return true;
  }
  if (base->level && !base->level->kind->refresh(x)) return false;
  if (base->edge.node && !x->is_cut && !base->edge.node->kind->refresh(x)) return false;
  x->generation = base->generation;
  return true;
}
