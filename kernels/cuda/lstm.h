// The arguments of lstm.cu, for one step. All is row-major but the seeds.
#pragma once

#include "cuda/shared.h"

typedef struct lg_lstm_args {
  lg_i64 count;  // batch * width
  lg_extent width;
  // In the compute type: the state {batch, width}, or its gradient, and the gates' side
  // {batch, 4 * width} of the recurrent product.
  void *h, *c, *product;
  // The step's parts of the op's arrays.
  void *added, *every_h, *every_c, *gates;
  // For the gradient, in which `added` is the result, and `every_h` is not used.
  const void *c_before, *seeds[2];
  lg_i64 seed_strides[2][2];
} lg_lstm_args;
