// The contracts of the kernels that sample images, under the rules of primitives.h. All are needed,
// and their parameters are an lg_sampler. Floats are all float32 or all float64, and row-major.
//
// "sample": inputs images {..., z, y, x, channels} and points {..., count, rank}; output the values
//   {..., count, channels}. z is left out at rank 2. With one batch dimension, the images may have
//   any strides. A coordinate that is NaN gives NaN.
// "splat", its transpose: inputs such values and the points; output the images.
// "sample_slopes": inputs the images, the points and values; output like the points: the derivative
//   by each coordinate of the dot product of a point's sample and its values.
//
// A box is its image's number from 1, and x1, y1, x2, y2. One whose number is out of range, or
// that has a coordinate past 2^24 pixels, is empty.
// "roi_align": inputs images {..., images, y, x, channels} and boxes {..., count, 5}; output the
//   values {..., count, bins y, bins x, channels}.
// "roi_splat", its transpose: inputs such values and the boxes; output the images.
// "roi_argmax": the inputs of "roi_align". Outputs the int64 position from 1 in {images, y, x} of
//   each value's maximum, and the bool {..., count, bins y, bins x, 1} that a bin has any pixel.
//
// "nms": inputs boxes {..., 4, count} in falling order of score, and their int64 groups {...,
//   count}. The bool output {..., count} is false where an earlier box of the group that is kept
//   overlaps by more than the parameter, one double.
#pragma once

#include "backend/primitives.h"
#include "sampling.h"

static inline lg_sampling_args lg_describe_sampling(const lg_launch *launch, const lg_array *images,
                                                    const lg_array *values) {
  const lg_sampler *s = launch->params;
  const lg_array *points = launch->inputs[1];
  lg_sampling_args args = {.sampler = *s,
                           .images = images->data,
                           .values = values->data,
                           .points = points->data,
                           .channels = LG_SIZE(images, -1),
                           .batches = lg_count_elements(points->shape, points->ndim - 2),
                           .places = LG_SIZE(points, -2) * s->bins[0] * s->bins[1]};
  lg_array laid_out = *images;
  if (lg_is_row_major(images)) lg_set_row_major(&laid_out);
  for (int axis = 0; axis < s->rank; axis++) args.strides[axis] = LG_STRIDE(&laid_out, -2 - axis);
  args.channel_stride = LG_STRIDE(&laid_out, -1);
  args.batch_stride = LG_STRIDE(&laid_out, -2 - s->rank);
  return args;
}
