// What the methods of convolution share. Images are NHWC, and vectors run across channels, so no
// stride or size of image wastes any of them.
#pragma once

#include "epilogue.h"

// Which kernel of nn_primitives.h a launch is for.
typedef enum lg_convolution_role { LG_CONVOLVE, LG_TRANSPOSE, LG_CORRELATE } lg_convolution_role;

// One side's images.
typedef struct lg_images {
  void *data;
  const int64_t *sizes;
  int64_t channels, pitch;  // of one group, and of all
} lg_images;

// The source is read through windows, to give the target. For the weight's gradient, both are read.
typedef struct lg_convolution {
  lg_convolution_role role;
  const lg_window *window;
  lg_device *device;
  lg_dtype dtype;  // float32 or float64
  int64_t batch, groups;
  lg_images source, target;
  void *weight;
  // In the weight: between groups, and between the source's and the target's channels in one.
  int64_t group_stride, input_stride, output_stride;
  const void *bias;
  lg_epilogue epilogue;
  lg_packed_weight *kept;  // NULL, or one for each of LG_PACKINGS
} lg_convolution;

#define lg_convolve_by_gemm LG_ISA_NAME(lg_convolve_by_gemm)
bool lg_convolve_by_gemm(const lg_convolution *c);
// Each group has one channel on both sides.
#define lg_convolve_depthwise LG_ISA_NAME(lg_convolve_depthwise)
bool lg_convolve_depthwise(const lg_convolution *c);
// `done` stays false if the sizes do not suit, or if a result is not finite, since the transforms
// turn infinities into NaN.
#define lg_convolve_by_winograd LG_ISA_NAME(lg_convolve_by_winograd)
bool lg_convolve_by_winograd(const lg_convolution *c, bool *done);

// ---- Phases
//
// A phase is a part of the target in which every position has the same taps. A convolution is one
// phase, and its transpose has one for each remainder by the stride.

// Position p is at target_first + p * target_step. Its tap t is first_tap + t * tap_step of the
// weight, and reads the source at p * source_step + first_reach + t * reach_step.
typedef struct lg_phase_axis {
  int64_t count, target_first, target_step, source_step;
  int64_t taps, first_tap, tap_step, first_reach, reach_step;
} lg_phase_axis;

typedef struct lg_phase {
  lg_phase_axis axes[LG_AXES];
  int64_t rows, taps;  // over all the axes, and for rows over the batch too
} lg_phase;

// False past the last.
#define lg_find_phase LG_ISA_NAME(lg_find_phase)
bool lg_find_phase(const lg_convolution *c, int64_t index, lg_phase *phase);

typedef struct lg_tap {
  int64_t index;  // in a filter
  int64_t reach[LG_AXES];
} lg_tap;

#define lg_find_tap LG_ISA_NAME(lg_find_tap)
lg_tap lg_find_tap(const lg_convolution *c, const lg_phase *phase, int64_t index);

// One of a phase's rows.
typedef struct lg_cursor {
  int64_t image, at[LG_AXES];
} lg_cursor;

LG_INLINE lg_cursor lg_cursor_at(const lg_phase *phase, int64_t row) {
  lg_cursor cursor;
  for (int axis = LG_AXES - 1; axis >= 0; row /= phase->axes[axis--].count)
    cursor.at[axis] = row % phase->axes[axis].count;
  cursor.image = row;
  return cursor;
}

LG_INLINE void lg_advance(const lg_phase *phase, lg_cursor *cursor) {
  LG_UNROLL for (int axis = LG_AXES - 1; axis >= 0; axis--) {
    if (++cursor->at[axis] < phase->axes[axis].count) return;
    cursor->at[axis] = 0;
  }
  cursor->image++;
}

LG_INLINE int64_t lg_pixel(const int64_t *sizes, int64_t image, const int64_t *at) {
  return ((image * sizes[0] + at[0]) * sizes[1] + at[1]) * sizes[2] + at[2];
}

// The pixel that a tap with no reach would read, in images of `sizes`.
LG_INLINE int64_t lg_source_pixel(const lg_phase *phase, const int64_t *sizes,
                                  const lg_cursor *row) {
  int64_t at[LG_AXES];
  LG_UNROLL for (int i = 0; i < LG_AXES; i++) at[i] = row->at[i] * phase->axes[i].source_step;
  return lg_pixel(sizes, row->image, at);
}

LG_INLINE int64_t lg_target_pixel(const lg_phase *phase, const int64_t *sizes,
                                  const lg_cursor *row) {
  int64_t at[LG_AXES];
  LG_UNROLL for (int i = 0; i < LG_AXES; i++) {
    at[i] = phase->axes[i].target_first + row->at[i] * phase->axes[i].target_step;
  }
  return lg_pixel(sizes, row->image, at);
}
