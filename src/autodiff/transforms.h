// What the levels that wrap tensors share.
#pragma once

#include "ops/ops.h"

// The innermost level of the context in use, which must be of this kind.
lg_level *lg_innermost_level(const lg_level_kind *kind);
// Brings tensors of lower levels into `level`.
lg_tensor *lg_bring_in(lg_level *level, lg_tensor *inner, lg_tensor *tangent);
// The tensors as the level below sees them, in an array that the pool owns.
lg_tensor **lg_unwrap_all(const lg_level *level, lg_tensor *const *tensors, int count);
