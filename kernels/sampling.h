// Reading NHWC images between their pixels and within boxes. This is both C and CUDA C++.
// backend/sampling_primitives.h has the kernels' contracts.
#ifndef LG_SAMPLING_H
#define LG_SAMPLING_H

#include "scalar.h"

enum { LG_SAMPLED_AXES = 3 };
// A mode reads 1 << mode pixels along each axis.
enum { LG_NEAREST, LG_LINEAR, LG_CUBIC };
enum { LG_PAD_ZEROS, LG_PAD_BORDER, LG_PAD_REFLECTION };
// A coordinate counts pixels from 0, or else -1 and 1 are the image's edges or its outermost
// pixels.
enum { LG_IN_PIXELS, LG_TO_EDGES, LG_TO_CORNERS };

// Lists run from the image's last axis to its first: x, y, z.
typedef struct lg_sampler {
  lg_i64 sizes[LG_SAMPLED_AXES];
  int rank, mode, padding, units;
  int orders[LG_SAMPLED_AXES];  // how many times to differentiate by each coordinate
  // For boxes: the samples along each side of a bin, or 0 for one a pixel.
  int ratio;
  lg_i64 bins[2], images;
  double scale, shift;  // a coordinate in pixels is scale * the box's - shift
  double least_side;
} lg_sampler;

// A place is a point, or one bin of a box. It has a value in each channel.
typedef struct lg_sampling_args {
  lg_sampler sampler;
  void *images, *values, *slopes;
  const void *points;
  unsigned char *filled;
  lg_i64 channels, batches, places;  // the places of one batch
  lg_i64 batch_stride, strides[LG_SAMPLED_AXES], channel_stride;
} lg_sampling_args;

// What is done with each pixel that a place reads, and its weight.
enum { LG_GATHER, LG_SPLAT, LG_DOT };

#ifdef LG_STRIP
#define LG_FLOATS_ONLY
#define LG_TEMPLATE "sampling_typed.h"
#include "each_type.h"
#endif

#endif
