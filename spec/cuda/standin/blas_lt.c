// cuBLASLt. It finds no algorithm for float64, and refuses its own for float16, so that the ways
// round those are run too.
#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

#include "gemm.h"

typedef struct description {
  cublasComputeType_t compute;
  int32_t transa, transb;
  uint32_t epilogue;
  const void *bias;
} description;

typedef struct layout {
  cudaDataType type;
  int64_t rows, columns, leading;
} layout;

typedef struct preference {
  uint64_t workspace;
  uint32_t alignments[4], schemes;
} preference;

static cublasStatus_t create(void *handle, const void *contents, size_t bytes) {
  *(void **)handle = memcpy(malloc(bytes), contents, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

#define DESTROY(Name)                                             \
  cublasStatus_t cublasLt##Name##Destroy(cublasLt##Name##_t it) { \
    free(it);                                                     \
    return CUBLAS_STATUS_SUCCESS;                                 \
  }
DESTROY(MatmulDesc)
DESTROY(MatrixLayout)
DESTROY(MatmulPreference)

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  if (scaleType != (computeType == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F))
    return CUBLAS_STATUS_INVALID_VALUE;
  return create(matmulDesc, &(description){.compute = computeType}, sizeof(description));
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return create(matLayout, &(layout){type, (int64_t)rows, (int64_t)cols, ld}, sizeof(layout));
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
  return create(pref, &(preference){.alignments = {256, 256, 256, 256}}, sizeof(preference));
}

#define ATTRIBUTE(name, field)                                            \
  case CUBLASLT_MATMUL_##name:                                            \
    if (sizeInBytes != sizeof(field)) return CUBLAS_STATUS_INVALID_VALUE; \
    memcpy(&(field), buf, sizeInBytes);                                   \
    return CUBLAS_STATUS_SUCCESS

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
  description *d = (description *)matmulDesc;
  switch (attr) {
    ATTRIBUTE(DESC_TRANSA, d->transa);
    ATTRIBUTE(DESC_TRANSB, d->transb);
    ATTRIBUTE(DESC_EPILOGUE, d->epilogue);
    ATTRIBUTE(DESC_BIAS_POINTER, d->bias);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
  preference *p = (preference *)pref;
  switch (attr) {
    ATTRIBUTE(PREF_MAX_WORKSPACE_BYTES, p->workspace);
    ATTRIBUTE(PREF_REDUCTION_SCHEME_MASK, p->schemes);
    ATTRIBUTE(PREF_MIN_ALIGNMENT_A_BYTES, p->alignments[0]);
    ATTRIBUTE(PREF_MIN_ALIGNMENT_B_BYTES, p->alignments[1]);
    ATTRIBUTE(PREF_MIN_ALIGNMENT_C_BYTES, p->alignments[2]);
    ATTRIBUTE(PREF_MIN_ALIGNMENT_D_BYTES, p->alignments[3]);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

// The algorithm needs all that the preference allowed it.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t wish, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
  if (!lightHandle || !Adesc || !Bdesc || !Cdesc || !Ddesc || requestedAlgoCount < 1)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (((description *)operationDesc)->compute == CUBLAS_COMPUTE_64F)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  memcpy(&heuristicResultsArray->algo, wish, sizeof(preference));
  *returnAlgoCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  const description *d = (description *)computeDesc;
  const layout *a = (layout *)Adesc, *b = (layout *)Bdesc, *c = (layout *)Cdesc;
  const preference *needs = (const preference *)algo;
  const void *const pointers[] = {A, B, C, D};
  for (int i = 0; i < 4; i++) {
    if ((uintptr_t)pointers[i] % needs->alignments[i]) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (c->type == CUDA_R_16F) return CUBLAS_STATUS_NOT_SUPPORTED;
  int64_t k = d->transa ? a->rows : a->columns;
  if (!lightHandle || C != D || Cdesc != Ddesc || (uintptr_t)workspace % 256 ||
      workspaceSizeInBytes < needs->workspace || c->rows != (d->transa ? a->columns : a->rows) ||
      k != (d->transb ? b->columns : b->rows) || c->columns != (d->transb ? b->rows : b->columns) ||
      d->epilogue != CUBLASLT_EPILOGUE_BIAS) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  standin_gemm gemm = {{A, a->type, a->leading, 0, d->transa},
                       {B, b->type, b->leading, 0, d->transb},
                       {D, c->type, c->leading, 0, false},
                       c->rows,
                       c->columns,
                       k,
                       1,
                       d->compute,
                       .bias = d->bias};
  return standin_queue_gemm(stream, gemm, alpha, beta);
}
