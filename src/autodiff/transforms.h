// What the levels that wrap tensors share.
#pragma once

#include "ops/ops.h"

// The innermost level of the context in use, which must be of this kind.
lg_level *lg_innermost_level(const lg_level_kind *kind);
// Brings tensors of lower levels into `level`.
lg_tensor *lg_bring_in(lg_level *level, lg_tensor *inner, lg_tensor *tangent);
// The tensors as the level below sees them, in an array that the pool owns.
lg_tensor **lg_unwrap_all(const lg_level *level, lg_tensor *const *tensors, int count);

// ---- Writes. A write of one of a level's values into a tensor from below it brings that tensor's
// base into the level, in place. Its views follow when they are refreshed.

// Whether `base` may be given other wrappers or another tangent at this level. A tensor that is
// older than the level would be of no use once that has ended.
bool lg_can_rewrap(const lg_level *level, const lg_tensor *base);
// Makes `x` a wrapper of `inner`, which has its shape. It keeps its edge and its base.
void lg_rewrap(lg_tensor *x, lg_level *level, lg_tensor *inner, lg_tensor *tangent);
// Refreshes the tensors of a write, once its target's base has changed.
bool lg_refresh_call(const lg_call *call);
