// The arguments of windows.cu.
#pragma once

#include "cuda/shared.h"

typedef struct lg_windows_args {
  const void *input;
  void *output;
  int *positions;
  lg_i64 count;  // of the output's elements
  lg_extent image[3], grid[3], taps[3], stride[3];
  int padding[3], dilation[3];
  // For unfolded columns, which are {channels, taps, batch, grid}, and for a bias.
  lg_extent batch, channels;
  lg_extent pitch;  // between neighbouring positions of the output
  double scale;
} lg_windows_args;
