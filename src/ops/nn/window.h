// What convolution and pooling share.
#pragma once

#include "backend/nn_primitives.h"
#include "ops/layout.h"

// Checks and sets all but the sizes of the image and the grid. Each list has `rank` entries.
bool lg_describe_window(lg_window *window, int64_t rank, const int64_t *taps, const int64_t *stride,
                        const int64_t *padding, const int64_t *dilation);
// Slides the window over the last dimensions of `x`. With `ceil_mode`, the last may overhang.
bool lg_slide_window(lg_window *window, const lg_tensor *x, bool ceil_mode);
// Refuses an image that is too large to index with its padding.
bool lg_check_window_size(const lg_window *window);

// The distance from the first tap to the last, both included.
static inline int64_t lg_window_span(const lg_window *window, int axis) {
  return (window->taps[axis] - 1) * window->dilation[axis] + 1;
}

// Those of a window's three sizes that are in a tensor's shape.
#define LG_USED_AXES(window, field) ((window)->field + LG_AXES - (window)->rank)
