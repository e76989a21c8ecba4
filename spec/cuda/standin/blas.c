#include <stdlib.h>

#include "gemm.h"
#include "scalar/bits.h"

double standin_load(const void *data, cudaDataType type, int64_t at, bool tf32) {
  if (type == CUDA_R_16F) return lg_f16_to_f32(((const lg_f16 *)data)[at]);
  if (type == CUDA_R_16BF) return lg_bf16_to_f32(((const lg_bf16 *)data)[at]);
  if (type == CUDA_R_64F) return ((const double *)data)[at];
  // TF32 keeps 10 bits of the fraction.
  return lg_f32_from_bits(((const lg_u32 *)data)[at] & (tf32 ? ~0x1fffU : ~0U));
}

void standin_store(void *data, cudaDataType type, int64_t at, double value) {
  if (type == CUDA_R_16F) ((lg_f16 *)data)[at] = lg_f32_to_f16((float)value);
  if (type == CUDA_R_16BF) ((lg_bf16 *)data)[at] = lg_f32_to_bf16((float)value);
  if (type == CUDA_R_32F) ((float *)data)[at] = (float)value;
  if (type == CUDA_R_64F) ((double *)data)[at] = value;
}

static double *unpack(const standin_gemm *g, const standin_matrix *x, int64_t batch, int64_t rows,
                      int64_t columns) {
  double *plain = malloc(rows * columns * sizeof *plain + 1);
  for (int64_t j = 0; j < columns; j++) {
    for (int64_t i = 0; i < rows; i++) {
      int64_t at = x->transposed ? j + i * x->leading : i + j * x->leading;
      bool tf32 = g->compute == CUBLAS_COMPUTE_32F_FAST_TF32;
      plain[i + j * rows] = standin_load(x->data, x->type, batch * x->batch_stride + at, tf32);
    }
  }
  return plain;
}

__attribute__((no_sanitize("address", "alignment"), optimize("O3"))) static void multiply(
    double *restrict column, const double *a, const double *b, int64_t m, int64_t k) {
  for (int64_t i = 0; i < m; i++) column[i] = 0;
  for (int64_t p = 0; p < k; p++) {
    for (int64_t i = 0; i < m; i++) column[i] += a[i + p * m] * b[p];
  }
}

static void run_gemm(void *data) {
  const standin_gemm *g = data;
  double *column = malloc(g->m * sizeof *column + 1);
  for (int64_t batch = 0; batch < g->count; batch++) {
    double *a = unpack(g, &g->a, batch, g->m, g->k), *b = unpack(g, &g->b, batch, g->k, g->n);
    for (int64_t j = 0; j < g->n; j++) {
      multiply(column, a, b + j * g->k, g->m, g->k);
      for (int64_t i = 0; i < g->m; i++) {
        int64_t at = batch * g->c.batch_stride + i + j * g->c.leading;
        double value = g->alpha * column[i];
        if (g->beta != 0) value += g->beta * standin_load(g->c.data, g->c.type, at, false);
        if (g->bias) value += standin_load(g->bias, g->c.type, i, false);
        standin_store((void *)g->c.data, g->c.type, at, value);
      }
    }
    free(a);
    free(b);
  }
  free(column);
}

static bool is_valid(const standin_matrix *x, int64_t rows, int64_t columns) {
  return x->leading >= 1 && x->leading >= (x->transposed ? columns : rows) && x->batch_stride >= 0;
}

cublasStatus_t standin_queue_gemm(CUstream stream, standin_gemm gemm, const void *alpha,
                                  const void *beta) {
  cudaDataType type = gemm.c.type;
  bool is_double = gemm.compute == CUBLAS_COMPUTE_64F;
  if (gemm.m < 0 || gemm.n < 0 || gemm.k < 0 || !is_valid(&gemm.a, gemm.m, gemm.k) ||
      !is_valid(&gemm.b, gemm.k, gemm.n) || !is_valid(&gemm.c, gemm.m, gemm.n)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (gemm.a.type != gemm.b.type ||
      (type != gemm.a.type && (type != CUDA_R_32F || gemm.a.type == CUDA_R_64F)) ||
      is_double != (type == CUDA_R_64F) ||
      (gemm.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && gemm.a.type != CUDA_R_32F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  gemm.alpha = standin_load(alpha, is_double ? CUDA_R_64F : CUDA_R_32F, 0, false);
  gemm.beta = standin_load(beta, is_double ? CUDA_R_64F : CUDA_R_32F, 0, false);
  standin_note("gemm", "m = %ld, n = %ld, k = %ld", gemm.m, gemm.n, gemm.k);
  return standin_enqueue(stream, run_gemm, &gemm, sizeof gemm) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                               : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  if (!standin_context || !standin_may_wait()) return CUBLAS_STATUS_NOT_INITIALIZED;
  // After a crash, its first allocation is what fails.
  if (standin_state()) return CUBLAS_STATUS_ALLOC_FAILED;
  *handle = calloc(1, sizeof **handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = (struct cublasContext){.stream = stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
  handle->has_workspace = bytes > 0;
  return (uintptr_t)workspace % 256 ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  bool is_plain = (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_DEFAULT_MATH;
  return handle && is_plain ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const void *alpha, const void *A, cudaDataType Atype, int64_t lda, long long strideA,
    const void *B, cudaDataType Btype, int64_t ldb, long long strideB, const void *beta, void *C,
    cudaDataType Ctype, int64_t ldc, long long strideC, int64_t batchCount,
    cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  if (!handle->has_workspace) standin_abort("cuBLAS would allocate a workspace of its own");
  if (algo != CUBLAS_GEMM_DEFAULT) return CUBLAS_STATUS_NOT_SUPPORTED;
  standin_gemm gemm = {{A, Atype, lda, strideA, transa != CUBLAS_OP_N},
                       {B, Btype, ldb, strideB, transb != CUBLAS_OP_N},
                       {C, Ctype, ldc, strideC, false},
                       m,
                       n,
                       k,
                       batchCount,
                       .compute = computeType};
  return standin_queue_gemm(handle->stream, gemm, alpha, beta);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t transa,
                               cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                               const void *alpha, const void *A, cudaDataType Atype, int64_t lda,
                               const void *B, cudaDataType Btype, int64_t ldb, const void *beta,
                               void *C, cudaDataType Ctype, int64_t ldc,
                               cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                       Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType, algo);
}
