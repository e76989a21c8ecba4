// Depthwise convolution, in which each channel has a filter of its own. A tile is a few pixels, and
// goes through all their channels. One that meets the padding reads it from a row of zeros, through
// an indirection buffer (Dukhan, 2019), so the images are never copied.
#include "convolution.h"

enum {
  PIXELS = 4,       // of a tile
  VECTORS = 2,      // of channels at a time
  PART_ROWS = 256,  // at least, in a part of the weight's gradient
  MAX_PARTS = 64,
  BATCH_PHASES = 4,        // of a transpose, that take turns on a band
  BAND_BYTES = 64 * 1024,  // of the target
};

typedef struct depthwise {
  const lg_convolution *c;
  lg_phase phase;
  int64_t channels, width;      // the second is in whole vectors
  const void *weights, *zeros;  // a row of `width` for each tap, and one
  lg_tap *taps;
  int64_t *reaches, *weight_rows;  // of each tap, in elements
  // The positions, along each axis, all of whose taps are inside the source.
  int64_t first_inside[LG_AXES], inside_count[LG_AXES];
  const void **pointers;  // for each thread, tap and pixel
  int64_t parts;
  void *sums;
} depthwise;

// Each phase writes some pixels of every line, so they go through the images together.
typedef struct phases {
  depthwise each[BATCH_PHASES];
  int64_t count, bands;
} phases;

static void list_taps(depthwise *d) {
  const lg_images *source = &d->c->source;
  for (int64_t i = 0; i < d->phase.taps; i++) {
    d->taps[i] = lg_find_tap(d->c, &d->phase, i);
    d->reaches[i] = lg_pixel(source->sizes, 0, d->taps[i].reach) * d->channels;
    d->weight_rows[i] = d->taps[i].index * d->width;
  }
  for (int axis = 0; axis < LG_AXES; axis++) {
    const lg_phase_axis *p = &d->phase.axes[axis];
    int64_t last_reach = p->first_reach + (p->taps - 1) * p->reach_step;
    int64_t before = -lg_imin(p->first_reach, last_reach);
    int64_t room = source->sizes[axis] - lg_imax(p->first_reach, last_reach);
    d->first_inside[axis] = lg_ceil_div(before, p->source_step);
    d->inside_count[axis] = lg_imax(0, lg_ceil_div(room, p->source_step) - d->first_inside[axis]);
  }
}

typedef struct tile {
  bool is_inside;
  int64_t sources[PIXELS], targets[PIXELS];  // in elements; -1 for a target past the last
} tile;

LG_INLINE bool is_inside(const depthwise *d, const lg_cursor *row) {
  bool inside = true;
  LG_UNROLL for (int i = 0; i < LG_AXES; i++) {
    inside &= (uint64_t)(row->at[i] - d->first_inside[i]) < (uint64_t)d->inside_count[i];
  }
  return inside;
}

LG_INLINE bool reaches_image(const depthwise *d, const lg_cursor *row, const lg_tap *tap) {
  bool inside = true;
  LG_UNROLL for (int i = 0; i < LG_AXES; i++) {
    int64_t at = row->at[i] * d->phase.axes[i].source_step + tap->reach[i];
    inside &= (uint64_t)at < (uint64_t)d->c->source.sizes[i];
  }
  return inside;
}

// Takes up to PIXELS of `left` rows. Unless they are all inside, it lists what each tap reads.
LG_INLINE tile next_tile(const depthwise *d, lg_cursor *row, int64_t left, size_t size,
                         const void **pointers) {
  const lg_convolution *c = d->c;
  tile t;
  lg_cursor rows[PIXELS];
  bool inside[PIXELS];
  t.is_inside = left >= PIXELS;
  LG_UNROLL for (int p = 0; p < PIXELS; p++) {
    rows[p] = *row;
    t.is_inside &= inside[p] = is_inside(d, row);
    t.sources[p] = lg_source_pixel(&d->phase, c->source.sizes, row) * d->channels;
    t.targets[p] = p < left ? lg_target_pixel(&d->phase, c->target.sizes, row) * d->channels : -1;
    lg_advance(&d->phase, row);
  }
  for (int p = 0; !t.is_inside && p < PIXELS; p++) {
    for (int64_t i = 0; i < d->phase.taps; i++) {
      bool reads = p < left && (inside[p] || reaches_image(d, &rows[p], &d->taps[i]));
      pointers[i * PIXELS + p] =
          reads ? (const char *)c->source.data + (t.sources[p] + d->reaches[i]) * size : d->zeros;
    }
  }
  return t;
}

// A page apart, or each thread's prefetcher would keep taking the other's lines.
static int64_t pointers_per_thread(const depthwise *d) {
  return lg_volume(d->c->window->taps) * PIXELS + 512;
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/depthwise.inc"
#include "each_type.h"

bool lg_convolve_depthwise(const lg_convolution *c) {
  depthwise d = {.c = c, .channels = c->groups};
  lg_workspace work = {.device = c->device};
  int64_t taps = lg_volume(c->window->taps);
  d.taps = lg_workspace_take(&work, taps, sizeof(lg_tap), LG_UINT8);
  d.reaches = lg_workspace_take(&work, 1, taps, LG_INT64);
  d.weight_rows = lg_workspace_take(&work, 1, taps, LG_INT64);
  d.pointers = lg_workspace_take(&work, lg_threads(), pointers_per_thread(&d), LG_INT64);
  (c->dtype == LG_FLOAT32 ? run_f32 : run_f64)(&d, &work);
  return lg_workspace_release(&work);
}
