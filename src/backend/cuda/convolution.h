// What the two ways of convolving share.
#pragma once

#include "backend/cuda/launch.h"
#include "backend/nn_primitives.h"

// One of the three convolution kernels: `result` is one of the other three arrays.
typedef struct lg_convolution_job {
  const lg_convolution_params *params;
  const lg_array *x, *weight, *y, *result;
} lg_convolution_job;

// False on a failure. Leaves `*done` false if cuDNN is not installed, or does not take this case.
bool lg_cudnn_convolve(lg_device *device, const lg_convolution_job *convolution, bool *done);
