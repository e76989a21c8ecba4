// Convolution as a product that gathers windows straight from a padded copy of the images. Vectors
// run across the result's channels, so no stride or size of image wastes any of them.
#include "nn.h"
#include "winograd.h"

// Positions multiplied at a time: a whole number of register tiles and of vectors.
enum { BLOCK_ROWS = 240, WEIGHT_BLOCK = 80 };
// The sum for the weight is cut into at least this many tasks, whatever the number of threads.
enum { WEIGHT_TASKS = 8 };

// Images {count, channels, sizes} within a border of zeros.
typedef struct images {
  const void *original;
  void *data;
  int64_t count, channels, plane, sizes[LG_AXES], before[LG_AXES], padded[LG_AXES];
} images;

// Along one axis, the part of the work in which every position has the same taps. A convolution is
// one phase; its transpose has one for each remainder by the stride.
typedef struct phase {
  int64_t count, target_first, target_step, source_step;
  int64_t taps, first_tap, tap_step, first_reach, reach_step;
} phase;

typedef struct convolution {
  images source;
  phase phases[LG_AXES];
  int64_t groups, inputs, outputs;  // channels in one group of the source and of the target
  const void *weight, *bias;
  int64_t input_stride, output_stride;  // in the weight, between those channels
  void *target;
  int64_t target_plane;
  // The product has a row for each position and a step of depth for each input channel and tap.
  int64_t positions, depth, width, panels, parts;
  int64_t *source_positions, *target_positions, *source_steps, *weight_steps;
  void *buffers, *sums;
} convolution;

static int64_t flatten(const int64_t *sizes, int64_t first, int64_t second, int64_t third) {
  return (first * sizes[1] + second) * sizes[2] + third;
}

// Describes a source whose positions from `lowest` to `highest` are read.
static void reach(images *source, int axis, int64_t size, int64_t lowest, int64_t highest) {
  source->sizes[axis] = size;
  source->before[axis] = lg_imax(0, -lowest);
  source->padded[axis] = source->before[axis] + lg_imax(size, highest + 1);
}

static void describe_forward(convolution *c, const lg_window *w) {
  for (int axis = 0; axis < LG_AXES; axis++) {
    int64_t span = (w->grid[axis] - 1) * w->stride[axis] + (w->taps[axis] - 1) * w->dilation[axis];
    reach(&c->source, axis, w->image[axis], -w->padding[axis], span - w->padding[axis]);
    c->phases[axis] = (phase){.count = w->grid[axis],
                              .target_step = 1,
                              .source_step = w->stride[axis],
                              .taps = w->taps[axis],
                              .tap_step = 1,
                              .first_reach = -w->padding[axis],
                              .reach_step = w->dilation[axis]};
  }
}

static void describe_transposed(convolution *c, const lg_window *w) {
  for (int axis = 0; axis < LG_AXES; axis++) {
    int64_t lowest = w->padding[axis] - (w->taps[axis] - 1) * w->dilation[axis];
    int64_t highest = w->image[axis] - 1 + w->padding[axis];
    reach(&c->source, axis, w->grid[axis], lowest / w->stride[axis], highest / w->stride[axis]);
  }
}

static phase transposed_phase(const lg_window *w, int axis, int64_t remainder) {
  int64_t stride = w->stride[axis];
  phase p = {.count = lg_ceil_div(w->image[axis] - remainder, stride),
             .target_first = remainder,
             .target_step = stride,
             .source_step = 1};
  for (int64_t tap = 0; tap < w->taps[axis]; tap++) {
    int64_t distance = remainder + w->padding[axis] - tap * w->dilation[axis];
    if (distance % stride) continue;
    if (p.taps == 0) p.first_tap = tap, p.first_reach = distance / stride;
    if (p.taps == 1)
      p.tap_step = tap - p.first_tap, p.reach_step = distance / stride - p.first_reach;
    p.taps++;
  }
  return p;
}

static void list_offsets(convolution *c, const int64_t *target_sizes, const int64_t *all_taps) {
  const phase *p = c->phases;
  const images *source = &c->source;
  int64_t counts[LG_AXES] = {p[0].count, p[1].count, p[2].count}, from[LG_AXES], to[LG_AXES];
  int64_t taps[LG_AXES] = {p[0].taps, p[1].taps, p[2].taps};
  c->positions = c->depth = 0;
  LG_EACH_POSITION(at, counts) {
    for (int axis = 0; axis < LG_AXES; axis++) {
      from[axis] = at[axis] * p[axis].source_step;
      to[axis] = p[axis].target_first + at[axis] * p[axis].target_step;
    }
    c->source_positions[c->positions] = flatten(source->padded, from[0], from[1], from[2]);
    c->target_positions[c->positions++] = flatten(target_sizes, to[0], to[1], to[2]);
  }
  LG_EACH_POSITION(at, taps) {
    for (int axis = 0; axis < LG_AXES; axis++) {
      from[axis] = source->before[axis] + p[axis].first_reach + at[axis] * p[axis].reach_step;
      to[axis] = p[axis].first_tap + at[axis] * p[axis].tap_step;
    }
    c->source_steps[c->depth] = flatten(source->padded, from[0], from[1], from[2]);
    c->weight_steps[c->depth++] = flatten(all_taps, to[0], to[1], to[2]);
  }
  int64_t each = c->depth;
  for (; c->depth < each * c->inputs; c->depth++) {
    c->source_steps[c->depth] = c->source_steps[c->depth - each] + source->plane;
    c->weight_steps[c->depth] = c->weight_steps[c->depth - each] + c->input_stride;
  }
}

// Rows run through the positions of one image after another. This is a stretch within one image.
typedef struct stretch {
  int64_t done, image, position, length;
} stretch;

#define EACH_STRETCH(s, c, first, rows)                                        \
  for (stretch s = {0, (first) / (c)->positions, (first) % (c)->positions, 0}; \
       (s.length = lg_imin((rows)-s.done, (c)->positions - s.position)) > 0;   \
       s.done += s.length, s.image++, s.position = 0)

static void list_rows(const convolution *c, int64_t group, int64_t first, int64_t rows,
                      int64_t *offsets) {
  EACH_STRETCH(s, c, first, rows) {
    int64_t start = (s.image * c->source.channels + group * c->inputs) * c->source.plane;
    for (int64_t i = 0; i < s.length; i++) {
      offsets[s.done + i] = start + c->source_positions[s.position + i];
    }
  }
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/convolution.inc"
#include "each_type.h"

LG_CPU_KERNEL(convolution) { return LG_RUN_IN_FLOATS(convolve); }
LG_CPU_KERNEL(convolution_transpose) { return LG_RUN_IN_FLOATS(convolve_transposed); }
LG_CPU_KERNEL(convolution_weight) { return LG_RUN_IN_FLOATS(correlate); }
