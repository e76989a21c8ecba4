// The contract of the kernel that prepares pictures for a network, which only the CPU has.
#pragma once

#include "backend/primitives.h"

// "resize_image": the input is height x width x at most 4 channels, in uint8 or float32, and each
// of its rows is dense. The output is channels x height x width. uint8 is rounded only at the end.
typedef enum lg_image_filter { LG_NEAREST, LG_BILINEAR, LG_BICUBIC } lg_image_filter;
typedef struct lg_resize_image_params {
  int64_t height, width;
  int64_t filter;
} lg_resize_image_params;
