// Writes under jvp. A plain write is linear, so it is repeated on the tangents.
#pragma once

#include "ops/ops.h"

bool lg_write_with_tangent(lg_level *level, lg_call *call);
// Gives a stale view its part of its base's tangent.
bool lg_refresh_tangent(lg_tensor *view);
