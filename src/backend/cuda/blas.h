// What the users of cuBLAS and cuBLASLt share.
#pragma once

#include "backend/cuda/gpu.h"

// What NVIDIA recommends from the H100 on. With our own, cuBLAS never allocates during a capture.
enum { LG_BLAS_WORKSPACE = 32 << 20 };
void *lg_blas_workspace(lg_device *device);

bool lg_blas_succeeded(lg_device *device, const char *call, cublasStatus_t status);

typedef struct lg_blas_types {
  cudaDataType_t data, scale;
  cublasComputeType_t compute;
  const void *zero, *one;
} lg_blas_types;
// Fails unless cuBLAS has the dtype.
bool lg_blas_check_dtype(lg_dtype dtype);
lg_blas_types lg_blas_types_of(lg_dtype dtype);

// cuBLAS is column-major, so it sees each of our matrices transposed, and is asked for b^T a^T.
typedef struct lg_blas_matrix {
  cublasOperation_t operation;
  int64_t leading;
} lg_blas_matrix;
lg_blas_matrix lg_blas_matrix_of(const lg_array *a);

// c = a b, or c += a b, for floats, with the contract of "matmul".
bool lg_blas_multiply(const lg_array *a, const lg_array *b, const lg_array *c, bool adds);
bool lg_blas_wants_padding(const lg_array *a, const lg_array *b, const lg_array *c);
bool lg_blas_multiply_padded(const lg_array *a, const lg_array *b, const lg_array *c, bool adds);
