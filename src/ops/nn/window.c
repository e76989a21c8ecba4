#include "ops/nn/window.h"

#include <inttypes.h>

#include "core/error.h"

static bool check_range(const char *name, int64_t value, int64_t least) {
  if (value >= least && value <= INT32_MAX) return true;
  return lg_fail("%s must be from %" PRId64 " to %d, not %" PRId64, name, least, INT32_MAX, value);
}

bool lg_describe_window(lg_window *window, int64_t rank, const int64_t *taps, const int64_t *stride,
                        const int64_t *padding, const int64_t *dilation) {
  if (rank < 1 || rank > LG_AXES) return lg_fail("a window has 1 to 3 axes, not %" PRId64, rank);
  *window = (lg_window){rank, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}, {1, 1, 1}};
  for (int64_t i = 0, axis = LG_AXES - rank; i < rank; i++, axis++) {
    if (!check_range("the window's size", window->taps[axis] = taps[i], 1) ||
        !check_range("stride", window->stride[axis] = stride[i], 1) ||
        !check_range("padding", window->padding[axis] = padding[i], 0) ||
        !check_range("dilation", window->dilation[axis] = dilation[i], 1))
      return false;
  }
  return true;
}

bool lg_check_window_size(const lg_window *window) {
  double padded = 1;
  for (int axis = 0; axis < LG_AXES; axis++) {
    padded *= (double)window->image[axis] + 2.0 * (double)window->padding[axis];
    if (lg_window_span(window, axis) > INT32_MAX) padded = 0x1p31;
  }
  return padded < 0x1p31 || lg_fail("one padded image must have fewer than 2^31 positions");
}

bool lg_slide_window(lg_window *w, const lg_tensor *x, bool ceil_mode) {
  for (int64_t axis = LG_AXES - w->rank; axis < LG_AXES; axis++) {
    int64_t size = w->image[axis] = LG_SIZE(x, axis - LG_AXES), stride = w->stride[axis];
    int64_t span = lg_window_span(w, (int)axis), padded = size + 2 * w->padding[axis];
    int64_t room = padded - span + (ceil_mode ? stride - 1 : 0);
    if (size == 0 || room < 0)
      return lg_fail("a window that spans %" PRId64
                     " does not fit in dimension %d of %s, which is "
                     "%" PRId64 " with its padding",
                     span, (int)(x->ndim + axis - LG_AXES + 1), LG_SHAPE_TEXT(x), padded);
    w->grid[axis] = room / stride + 1;
    if (ceil_mode && (w->grid[axis] - 1) * stride >= size + w->padding[axis]) w->grid[axis]--;
  }
  return lg_check_window_size(w);
}
