// Max and sum pooling of {..., image} to {..., grid}, and their vjps. Vectors run across channels,
// so each tap of a window is one vector operation. NCHW images are interleaved first.
#include "nn.h"

typedef struct pooling {
  lg_window window;
  double scale;
  int64_t planes, lanes, image, grid;
  int64_t pitch;  // the channels of channels-last images, or else 1
  const void *from;
  void *to, *buffers;
  int32_t *positions;
} pooling;

static pooling describe(const lg_launch *launch) {
  const lg_array *images = launch->inputs[0];
  const lg_window_params *params = launch->params;
  pooling p = {.window = params->window,
               .scale = params->scale,
               .image = lg_volume(params->window.image),
               .grid = lg_volume(params->window.grid),
               .from = launch->inputs[0]->data,
               .to = launch->outputs[0]->data};
  p.planes = lg_count_elements(images->shape, images->ndim - (int)p.window.rank);
  p.pitch = lg_position_pitch(params, images);
  return p;
}

// Along an axis, the image positions that the window at `at` reads.
typedef struct span {
  int64_t first, end;
} span;

LG_INLINE span span_of(const lg_window *w, int axis, int64_t at) {
  int64_t first = at * w->stride[axis] - w->padding[axis], step = w->dilation[axis];
  int64_t end = lg_imin(first + w->taps[axis] * step, w->image[axis]);
  return (span){first < 0 ? first + lg_ceil_div(-first, step) * step : first, end};
}

#define EACH_IN_SPAN(i, span, step) for (int64_t i = (span).first; i < (span).end; i += (step))

// Channels that one task spreads, where its windows may overlap.
enum { STRIP = 64 };

// A sum may overflow where the average does not. RESUM scales each term of such a window first.
typedef enum pool_kind { MAXIMUM, SUM, RESUM, SPREAD } pool_kind;

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/pooling.inc"
#include "each_type.h"

LG_CPU_KERNEL(max_pool) { return LG_RUN_IN_FLOATS(max_pool); }
LG_CPU_KERNEL(max_unpool) { return LG_RUN_IN_FLOATS(max_unpool); }
LG_CPU_KERNEL(sum_pool) { return LG_RUN_IN_FLOATS(sum_pool); }
LG_CPU_KERNEL(sum_unpool) { return LG_RUN_IN_FLOATS(sum_unpool); }
