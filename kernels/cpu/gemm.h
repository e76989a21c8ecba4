// The matrix product (GEMM) on raw pointers, for matmul, convolution, attention and the LSTM.
#pragma once

#include "vector.h"

// c = a * b, where a is m x k, b is k x n and c is m x n; any size may be 0. The rows of b and c
// lie `ld` elements apart, and a transposed b is stored as its transpose. c overlaps neither.
// Element (i, j) of a lies at the sum of an offset for row i and one for column j. The offsets may
// be listed, so a may be every window of an image (an implicit GEMM).
typedef struct lg_gemm {
  lg_dtype dtype;    // LG_FLOAT32 or LG_FLOAT64
  lg_dtype b_dtype;  // b may be a half type beside float32; any other value stands for `dtype`
  bool transpose_b;
  bool accumulate;  // add to c, which is otherwise never read
  bool in_pairs;    // see lg_has_bf16_pairs: each float32 of a and b is two bfloat16, along k
  int64_t m, n, k;
  const void *a, *b;
  void *c;
  int64_t a_row_stride, a_column_stride, ldb, ldc;
  const int64_t *a_rows, *a_columns;  // both, or neither for multiples of the strides
  const void *bias;  // NULL, or n adjacent elements added to each row; not with `accumulate`
} lg_gemm;

LG_INLINE bool lg_is_half(lg_dtype dtype) { return dtype == LG_FLOAT16 || dtype == LG_BFLOAT16; }

// None can fail. The first stays on this thread, so a parallel task may call it.
#define lg_gemm_serial LG_ISA_NAME(lg_gemm_serial)
void lg_gemm_serial(const lg_gemm *product);
#define lg_gemm_parallel LG_ISA_NAME(lg_gemm_parallel)
void lg_gemm_parallel(const lg_gemm *product);

// As lg_gemm_parallel, and to the same bits, followed by an epilogue. c is row-major. `kept` is
// NULL, or keeps b packed. It fails only if that takes more memory than there is.
struct lg_epilogue;
struct lg_packed_weight;
#define lg_gemm_fused LG_ISA_NAME(lg_gemm_fused)
bool lg_gemm_fused(const lg_gemm *product, const struct lg_epilogue *epilogue,
                   struct lg_packed_weight *kept, lg_device *device);

// On this thread, for a b that the caller has packed: it is not transposed, and each row can be
// read to the end of its last vector. Rows of LG_PANEL_VECTORS vectors are best. Its dtype is that
// of the name.
#define lg_gemm_packed_f32 LG_ISA_NAME(lg_gemm_packed_f32)
#define lg_gemm_packed_f64 LG_ISA_NAME(lg_gemm_packed_f64)
void lg_gemm_packed_f32(const lg_gemm *g);
void lg_gemm_packed_f64(const lg_gemm *g);
