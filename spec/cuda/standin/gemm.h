// The plain matrix product behind the stand-in's cuBLAS and cuBLASLt. It is column-major.
#pragma once

#include <cublas_v2.h>

#include "standin.h"

struct cublasContext {
  CUstream stream;
  bool has_workspace;
};

double standin_load(const void *data, cudaDataType type, int64_t at, bool tf32);
void standin_store(void *data, cudaDataType type, int64_t at, double value);

typedef struct standin_matrix {
  const void *data;
  cudaDataType type;
  int64_t leading, batch_stride;
  bool transposed;
} standin_matrix;

// c = alpha a b + beta c + bias, with one bias for each row.
typedef struct standin_gemm {
  standin_matrix a, b, c;
  int64_t m, n, k, count;
  cublasComputeType_t compute;
  const void *bias;
  double alpha, beta;
} standin_gemm;

// Checks what cuBLAS documents of the arguments. The scalars have the compute type.
cublasStatus_t standin_queue_gemm(CUstream stream, standin_gemm gemm, const void *alpha,
                                  const void *beta);
