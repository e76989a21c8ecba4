// A task takes bands of images for one panel of the target's channels. It transposes a band so that
// vectors run across channels, and keeps everything between source and target in the cache.
#include "winograd.h"

#include <stdatomic.h>

#include "nn.h"

enum {
  POINTS = 16,       // of a transformed tile
  TAPS = 9,          //
  CHUNK = 60,        // tiles multiplied at a time
  PANEL = 64,        // channels
  WEIGHT_TASKS = 8,  // at least, whatever the number of threads
};

// {batch, groups * channels, height, width}
typedef struct images {
  void *data;
  int64_t channels, height, width;
  int64_t lanes;  // elements of a pixel in a thread's copy
} images;

// Rows of tiles, in one image or else in several whole ones.
typedef struct band {
  int64_t image, images, first, rows;
} band;

// Where a thread's arrays start in its scratch space, in elements.
typedef struct layout {
  int64_t zeros, discarded, source, target, inputs, outputs, weights, size;
} layout;

typedef struct winograd {
  lg_convolution_role role;
  images source, target;
  int64_t batch, groups, top, left;  // the last two are the source's padding
  int64_t down, across;              // tiles
  band largest;
  int64_t bands, panels, parts;
  void *weight, *partial_weights, *scratch;
  const void *bias;
  int64_t weight_size, input_stride, output_stride;
  layout at;
  atomic_bool not_finite;
} winograd;

static band find_band(const winograd *w, int64_t index) {
  int64_t in_image = lg_ceil_div(w->down, w->largest.rows);
  band b = {.image = index / in_image * w->largest.images,
            .first = index % in_image * w->largest.rows};
  b.images = lg_imin(w->largest.images, w->batch - b.image);
  b.rows = lg_imin(w->largest.rows, w->down - b.first);
  return b;
}

// The rows of each image that a band's tiles of `size` cover.
typedef struct rows {
  int64_t first, count;
} rows;

static rows rows_of(const images *s, band b, int64_t top, int size) {
  int64_t first = lg_imax(0, 2 * b.first - top);
  return (rows){first, lg_imin(s->height, 2 * (b.first + b.rows - 1) + size - top) - first};
}

// So that the points of a tile do not compete for one cache set.
static int64_t point_stride(const images *s) { return CHUNK * s->lanes + 16; }

static void lay_out(winograd *w) {
  layout *at = &w->at;
  band b = w->largest;
  at->discarded = w->source.lanes + PANEL;
  at->source = at->discarded + PANEL;
  at->target = at->source + b.images * (2 * b.rows + 2) * w->source.width * w->source.lanes;
  at->inputs = at->target + b.images * 2 * b.rows * w->target.width * w->target.lanes;
  at->outputs = at->inputs + POINTS * point_stride(&w->source);
  at->weights = at->outputs + POINTS * point_stride(&w->target);
  at->size = at->weights + POINTS * (w->source.channels * w->target.lanes + 16);
}

static images images_of(const lg_array *a, int64_t groups, int64_t most_lanes) {
  int64_t channels = a->shape[1] / groups;
  return (images){a->data, channels, LG_SIZE(a, -2), LG_SIZE(a, -1),
                  lg_imin(most_lanes, lg_ceil_div(channels, 16) * 16)};
}

static bool describe(winograd *w, const lg_launch *launch) {
  const lg_convolution_params *params = launch->params;
  const lg_window *window = &params->window;
  if (window->rank != 2) return false;
  for (int axis = 1; axis < LG_AXES; axis++) {
    if (window->taps[axis] != 3 || window->stride[axis] != 1 || window->dilation[axis] != 1 ||
        window->padding[axis] > 2)
      return false;
  }
  bool correlates = w->role == LG_CORRELATE, transposes = w->role == LG_TRANSPOSE;
  const lg_array *weight = correlates ? launch->outputs[0] : launch->inputs[1];
  w->batch = launch->inputs[0]->shape[0], w->groups = params->groups;
  w->source = images_of(launch->inputs[0], w->groups, INT64_MAX);
  w->target = images_of(correlates ? launch->inputs[1] : launch->outputs[0], w->groups, PANEL);
  w->top = transposes ? 2 - window->padding[1] : window->padding[1];
  w->left = transposes ? 2 - window->padding[2] : window->padding[2];
  w->down = lg_ceil_div(w->target.height, 2), w->across = lg_ceil_div(w->target.width, 2);
  // Below these sizes the transforms cost more than they save.
  int64_t tiles = w->down * w->across;
  if (lg_imin(w->source.channels, w->target.channels) < 16 || w->batch * tiles < 48 ||
      lg_imin(w->target.height, w->target.width) < 2)
    return false;

  w->weight = weight->data, w->weight_size = lg_array_size(weight);
  w->bias = launch->input_count > 2 ? launch->inputs[2]->data : NULL;
  w->input_stride = transposes ? weight->shape[1] * TAPS : TAPS;
  w->output_stride = transposes ? TAPS : weight->shape[1] * TAPS;
  w->largest.images = lg_imax(1, CHUNK / tiles);
  w->largest.rows = lg_ceil_div(w->down, lg_ceil_div(w->down, lg_imax(2, 2 * CHUNK / w->across)));
  w->bands = lg_ceil_div(w->batch, w->largest.images) * lg_ceil_div(w->down, w->largest.rows);
  w->panels = lg_ceil_div(w->target.channels, PANEL);
  int64_t parts =
      correlates ? lg_imax(WEIGHT_TASKS, w->bands / 256) / (w->groups * w->panels) : w->bands;
  w->parts = lg_imax(1, lg_imin(parts, w->bands));
  lay_out(w);
  return true;
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/winograd.inc"
#include "each_type.h"

bool lg_winograd(const lg_launch *launch, lg_convolution_role role, bool *done) {
  winograd w = {.role = role};
  if (!describe(&w, launch)) return true;
  lg_dtype dtype = launch->inputs[0]->dtype;
  lg_workspace work = {.device = launch->device};
  w.scratch = lg_workspace_take(&work, lg_threads(), w.at.size, dtype);
  if (role == LG_CORRELATE)
    w.partial_weights = lg_workspace_take(&work, w.parts - 1, w.weight_size, dtype);
  if (!work.failed) (dtype == LG_FLOAT32 ? run_f32 : run_f64)(&w);
  *done = !w.not_finite;
  return lg_workspace_release(&work);
}
