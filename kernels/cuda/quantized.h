// The arguments of quantized.cu.
#pragma once

#include "cuda/shared.h"

// A thread takes a run of this many weights, which lie in one block of 32.
enum { LG_QUANTIZED_RUN = 8 };

typedef struct lg_quantized_args {
  const void *x, *values, *scales;
  void *out;
  lg_i64 runs;  // in all for "dequantize"; for "quantized_linear", in a row of the weights
  lg_i64 n, k;
} lg_quantized_args;
