// The arguments of sparse.cu. backend/sparse_primitives.h describes the arrays.
#pragma once

#include "cuda/shared.h"

typedef struct lg_sparse_args {
  const lg_i64 *rows, *columns;
  const void *left, *right;
  void *result;
  lg_i64 count, row_count, column_count, width;
  int samples;  // whether it is "sampled_matmul"
  lg_reporter reporter;
} lg_sparse_args;
