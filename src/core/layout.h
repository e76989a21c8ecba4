// Dense layouts in which some dimensions vary fastest, as channels do in NHWC. The dimensions
// in `inner` keep their order, and so do the others. With none it is row-major.
#pragma once

#include "core/array.h"

void lg_set_layout(lg_array *a, lg_dims inner);
bool lg_has_layout(const lg_array *a, lg_dims inner);
// Whether that layout is nearer to the strides of `a` than row-major is. `a` may have gaps.
bool lg_leans_to_layout(const lg_array *a, lg_dims inner);
// The second of three or more dimensions, if the strides of `a` are nearer to having it innermost,
// and otherwise none.
lg_dims lg_inner_channels(const lg_array *a);
