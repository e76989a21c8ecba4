// Views and their bases, as in PyTorch. A write can give a base a new history, a new tangent or a
// batch dimension. Its views then catch up when they are next used.
#pragma once

#include "core/tensor.h"

// `x` itself if it is no view.
static inline lg_tensor *lg_base_of(lg_tensor *x) { return x->base ? x->base : x; }
static inline bool lg_is_stale(const lg_tensor *x) {
  return x->base && x->generation != x->base->generation;
}
// Notes that `view`, which is new, shares the memory and the derivatives of `x`.
void lg_tie_view(lg_tensor *view, lg_tensor *x);
// Makes `x` a base.
void lg_untie_view(lg_tensor *x);
// Whether `x`, a plain tensor, is the only way to reach its storage, but for `others` references.
bool lg_is_sole_user(const lg_tensor *x, size_t others);

bool lg_refresh_stale(lg_tensor *x);
// Call this before reading the edge or the wrappers of a tensor that a caller gave. It takes NULL.
static inline bool lg_refresh(lg_tensor *x) {
  for (; x; x = x->inner)
    if (lg_is_stale(x) && !lg_refresh_stale(x)) return false;
  return true;
}
