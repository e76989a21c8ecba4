// Keeping images channels-last from op to op. core/layout.h explains `inner`.
#pragma once

#include "core/layout.h"
#include "ops/ops.h"

lg_tensor *lg_copy_in_layout(lg_tensor *x, lg_dims inner);
// `x`, or a copy of it in that layout.
lg_tensor *lg_in_layout(lg_tensor *x, lg_dims inner);
// A `lay_out` for an op whose output has the dimensions of its inputs: NHWC if any of them is.
void lg_keep_channels_last(const lg_call *call);
