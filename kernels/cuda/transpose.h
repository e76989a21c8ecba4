// The arguments of transpose.cu.
#pragma once

#include "cuda/shared.h"

enum { LG_TRANSPOSE_TILE = 64 };

typedef struct lg_transpose_args {
  const void *input;
  void *output;
  lg_i64 rows, columns;
} lg_transpose_args;
