// The matrix product on raw pointers, for matmul, convolution and attention.
#pragma once

#include "cpu.h"

// c = a * b, where a is m x k, b is k x n and c is m x n; any size may be 0. Each is stored by rows
// that lie `ld` elements apart, and a transposed one is stored as its transpose. c overlaps
// neither.
typedef struct lg_gemm {
  lg_dtype dtype;  // LG_FLOAT32 or LG_FLOAT64
  bool transpose_a, transpose_b;
  bool accumulate;  // add to c, which is otherwise never read
  int64_t m, n, k;
  const void *a, *b;
  void *c;
  int64_t lda, ldb, ldc;
  const void *bias;  // NULL, or n adjacent elements added to each row; not with `accumulate`
} lg_gemm;

// Neither can fail. The first stays on this thread, so a parallel task may call it.
#define lg_gemm_serial LG_ISA_NAME(lg_gemm_serial)
void lg_gemm_serial(const lg_gemm *product);
#define lg_gemm_parallel LG_ISA_NAME(lg_gemm_parallel)
void lg_gemm_parallel(const lg_gemm *product);
