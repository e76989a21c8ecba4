// Convolution with 3 x 3 taps by Winograd's F(2 x 2, 3 x 3) (Lavin and Gray, 2016): 16 products for
// four results, not 36. A task takes chunks of tiles for one slab of the target's channels, and
// keeps everything between source and target in the cache.
#include <stdatomic.h>

#include "convolution.h"

enum {
  POINTS = 16,       // of a transformed tile
  TAPS = 9,          //
  MAX_CHUNK = 60,    // tiles multiplied at a time
  SLAB = 64,         // channels
  WEIGHT_TASKS = 8,  // at least, whatever the number of threads
  SPACER = 16,       // elements between points, so that they do not compete for one cache set
};

// One side's tiles in a thread's scratch space: for each point, a row of `lanes` for each tile.
typedef struct points {
  int64_t start, lanes, stride;
} points;

typedef struct winograd {
  const lg_convolution *c;
  int64_t top, left;            // the source's padding
  int64_t down, across, tiles;  // the last is of the whole batch
  int64_t chunks, slabs, parts;
  points inputs, outputs;
  // A slab's weights: for each point, panels that have a row of `width` for each input channel.
  int64_t width, weights_start, weights_stride, scratch_size;
  const void *kept;
  void *partial_weights, *scratch;
  atomic_bool not_finite;
} winograd;

static int64_t whole_lines(int64_t count) { return lg_ceil_div(count, 16) * 16; }

// The scratch space starts with a row of zeros, which stands for the padding.
static void lay_out(winograd *w) {
  const lg_convolution *c = w->c;
  int64_t inputs = whole_lines(c->source.channels) | 16;
  int64_t outputs = lg_imin(SLAB, whole_lines(c->target.channels));
  int64_t chunk = lg_ceil_div(w->tiles, w->chunks) + 1;
  w->width = lg_imin(
      outputs, (int64_t)LG_PANEL_VECTORS * LG_VECTOR_BYTES / (int64_t)lg_dtype_size(c->dtype));
  outputs = lg_ceil_div(outputs, w->width) * w->width;
  w->inputs = (points){inputs + SLAB, inputs, chunk * inputs + SPACER};
  w->outputs =
      (points){w->inputs.start + POINTS * w->inputs.stride, outputs, chunk * outputs + SPACER};
  w->weights_start = w->outputs.start + POINTS * w->outputs.stride;
  w->weights_stride = c->source.channels * outputs + SPACER;
  w->scratch_size = w->weights_start + POINTS * w->weights_stride;
}

static bool describe(winograd *w) {
  const lg_convolution *c = w->c;
  const lg_window *window = c->window;
  if (window->rank != 2) return false;
  for (int axis = 1; axis < LG_AXES; axis++) {
    if (window->taps[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1 ||
        window->padding[axis] > 2 || c->target.sizes[axis] < 2)
      return false;
  }
  bool transposes = c->role == LG_TRANSPOSE;
  w->top = transposes ? 2 - window->padding[1] : window->padding[1];
  w->left = transposes ? 2 - window->padding[2] : window->padding[2];
  w->down = lg_ceil_div(c->target.sizes[1], 2), w->across = lg_ceil_div(c->target.sizes[2], 2);
  w->tiles = c->batch * w->down * w->across;
  // Below these sizes the transforms cost more than they save.
  if (lg_imin(c->source.channels, c->target.channels) < 16 || w->tiles < 48) return false;

  w->slabs = lg_ceil_div(c->target.channels, SLAB);
  w->chunks = lg_ceil_div(w->tiles, MAX_CHUNK);
  if (c->groups * w->slabs % 2) w->chunks += w->chunks % 2;
  w->parts = w->chunks;
  if (c->role == LG_CORRELATE) {
    int64_t parts = lg_imax(WEIGHT_TASKS, w->chunks / 256) / (c->groups * w->slabs);
    w->parts = lg_imax(1, lg_imin(parts, w->chunks));
  }
  lay_out(w);
  return true;
}

// Chunks hold pairs of tiles, as the product's rows come in pairs.
static int64_t chunk_start(const winograd *w, int64_t chunk) {
  return lg_imin(w->tiles, lg_ceil_div(w->tiles, 2) * chunk / w->chunks * 2);
}

// A slab of one group.
typedef struct slab {
  int64_t group, channel, count;  // the last two are within the group
} slab;

static slab find_slab(const winograd *w, int64_t index) {
  int64_t channel = index % w->slabs * SLAB;
  return (slab){index / w->slabs, channel, lg_imin(SLAB, w->c->target.channels - channel)};
}

// Where a tile's corner is in the target.
typedef struct corner {
  int64_t image, row, column;
} corner;

static corner corner_of(const winograd *w, int64_t tile) {
  int64_t line = tile / w->across;
  return (corner){line / w->down, line % w->down * 2, tile % w->across * 2};
}

LG_INLINE void next_corner(const winograd *w, corner *at) {
  if ((at->column += 2) < 2 * w->across) return;
  at->column = 0;
  if ((at->row += 2) == 2 * w->down) at->row = 0, at->image++;
}

// The offset of a pixel's first channel, or -1 if it lies outside the image.
LG_INLINE int64_t find_pixel(const lg_images *s, int64_t image, int64_t row, int64_t column) {
  bool inside =
      ((uint64_t)row < (uint64_t)s->sizes[1]) & ((uint64_t)column < (uint64_t)s->sizes[2]);
  return inside ? ((image * s->sizes[1] + row) * s->sizes[2] + column) * s->pitch : -1;
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/winograd.inc"
#include "each_type.h"

bool lg_convolve_by_winograd(const lg_convolution *c, bool *done) {
  winograd w = {.c = c};
  if (!describe(&w)) return true;
  lg_workspace work = {.device = c->device};
  (c->dtype == LG_FLOAT32 ? run_f32 : run_f64)(&w, &work);
  *done = !w.not_finite;
  return lg_workspace_release(&work);
}
