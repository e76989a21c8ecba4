// The arguments of matmul.cu.
#pragma once

#include "cuda/shared.h"

enum { LG_MATMUL_TILE = 16 };

typedef struct lg_matmul_args {
  const void *a, *b;
  void *c;
  int dtype;
  lg_i64 m, n, k;
  lg_i64 a_strides[2], b_strides[2];
  lg_walk batch;  // of c, a and b
} lg_matmul_args;
