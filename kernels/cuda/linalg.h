// The arguments of the kernels of linalg.cu and factors.cu.
#pragma once

#include "cuda/shared.h"

// The address of each matrix of a batch, which is how NVIDIA's batched routines take one.
typedef struct matrix_addresses_args {
  char **addresses;
  char *first;
  lg_i64 element_size;
  lg_walk batch;
} matrix_addresses_args;

typedef struct determinants_args {
  const void *factors;
  const int *pivots;
  void *values, *signs;
  lg_i64 count, n;
  int as_log, wide;
} determinants_args;

// Matrices that lie end to end, and a mark for each.
typedef struct screen_args {
  void *data;
  int *marks;
  lg_i64 count, size;  // `size` elements in each, or for "spoil" 4-byte words
  int wide;
} screen_args;

// For factors.cu. `a` is overwritten, and `square` is an {n, n} for each matrix: r, or working
// memory.
enum { LG_MAX_FACTORED_COLUMNS = 256 };
typedef struct factors_args {
  void *a, *square, *u, *s, *vt;
  int *statuses;
  int m, n;
} factors_args;
