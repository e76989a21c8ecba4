// A linear layer, whose bias cuBLASLt adds as it stores the product.
#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/blas.h"
#include "backend/devices.h"

// clang-format off
#define FUNCTIONS(X)                                                                           \
  X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute)   \
  X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy) X(cublasLtMatmul)               \
  X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy)                         \
  X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulAlgoGetHeuristic)
// clang-format on
LG_CUDA_LIBRARY(lt, FUNCTIONS, "cuBLASLt", "cublasLt", "12", "13")

#define LT(name, ...) lg_blas_succeeded(device, #name, lt.name(__VA_ARGS__))
#define SET(kind, object, name, type, value)                                             \
  LT(cublasLtMatmul##kind##SetAttribute, object, CUBLASLT_MATMUL_##name, &(type){value}, \
     sizeof(type))

enum { WEIGHT, INPUT, OUTPUT, MATRICES, PLAN_COUNT = 128 };

// As cuBLAS sees it. It has no padding, so that it compares as bytes.
typedef struct problem {
  int64_t m, n, k, dtype, compute;
  int64_t operations[2], leading[MATRICES], alignments[MATRICES];
} problem;

// Choosing an algorithm costs more than a small product, so each device keeps its latest choices.
typedef struct plan {
  problem problem;
  cublasLtMatmulDesc_t description;
  cublasLtMatrixLayout_t layouts[MATRICES];
  cublasLtMatmulHeuristicResult_t choice;
  int choice_count;
} plan;

static void clear_plan(plan *p) {
  if (p->description) lt.cublasLtMatmulDescDestroy(p->description);
  for (int i = 0; i < MATRICES; i++) {
    if (p->layouts[i]) lt.cublasLtMatrixLayoutDestroy(p->layouts[i]);
  }
  *p = (plan){0};
}

static bool describe(lg_device *device, const problem *q, const void *bias, plan *p) {
  lg_blas_types types = lg_blas_types_of(q->dtype);
  const int64_t shapes[MATRICES][2] = {{q->m, q->k}, {q->k, q->n}, {q->m, q->n}};
  for (int i = 0; i < MATRICES; i++) {
    bool transposed = i != OUTPUT && q->operations[i] == CUBLAS_OP_T;
    if (!LT(cublasLtMatrixLayoutCreate, &p->layouts[i], types.data, shapes[i][transposed],
            shapes[i][!transposed], q->leading[i])) {
      return false;
    }
  }
  return LT(cublasLtMatmulDescCreate, &p->description, types.compute, types.scale) &&
         SET(Desc, p->description, DESC_TRANSA, int32_t, q->operations[WEIGHT]) &&
         SET(Desc, p->description, DESC_TRANSB, int32_t, q->operations[INPUT]) &&
         SET(Desc, p->description, DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS) &&
         SET(Desc, p->description, DESC_BIAS_POINTER, const void *, bias);
}

static bool choose(lg_device *device, cublasLtHandle_t handle, const problem *q, plan *p) {
  cublasLtMatmulPreference_t wish;
  if (!LT(cublasLtMatmulPreferenceCreate, &wish)) return false;
  bool asked = SET(Preference, wish, PREF_MAX_WORKSPACE_BYTES, uint64_t, LG_BLAS_WORKSPACE) &&
               SET(Preference, wish, PREF_REDUCTION_SCHEME_MASK, uint32_t,
                   CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
               SET(Preference, wish, PREF_MIN_ALIGNMENT_A_BYTES, uint32_t, q->alignments[WEIGHT]) &&
               SET(Preference, wish, PREF_MIN_ALIGNMENT_B_BYTES, uint32_t, q->alignments[INPUT]) &&
               SET(Preference, wish, PREF_MIN_ALIGNMENT_C_BYTES, uint32_t, q->alignments[OUTPUT]) &&
               SET(Preference, wish, PREF_MIN_ALIGNMENT_D_BYTES, uint32_t, q->alignments[OUTPUT]);
  if (asked && lt.cublasLtMatmulAlgoGetHeuristic(handle, p->description, p->layouts[WEIGHT],
                                                 p->layouts[INPUT], p->layouts[OUTPUT],
                                                 p->layouts[OUTPUT], wish, 1, &p->choice,
                                                 &p->choice_count) != CUBLAS_STATUS_SUCCESS) {
    p->choice_count = 0;
  }
  lt.cublasLtMatmulPreferenceDestroy(wish);
  return asked;
}

static plan *find_plan(lg_device *device, cublasLtHandle_t handle, const problem *q,
                       const void *bias) {
  void **plans = lg_cuda_slot(device, &lt);
  if (!*plans && !(*plans = lg_calloc(PLAN_COUNT, sizeof(plan)))) return NULL;
  plan *p = (plan *)*plans + lg_cuda_hash(q, sizeof *q) % PLAN_COUNT;
  if (memcmp(&p->problem, q, sizeof *q) == 0) return p;
  clear_plan(p);
  if (!describe(device, q, bias, p) || !choose(device, handle, q, p)) return NULL;
  p->problem = *q;
  return p;
}

static int64_t alignment(const void *a, const void *b) {
  uintptr_t bits = (uintptr_t)a | (uintptr_t)b | 256;
  return (int64_t)(bits & -bits);
}

// Sets `done` unless cuBLASLt has no algorithm for it.
static bool multiply_with_bias(const lg_array *x, const lg_array *weight, const void *bias,
                               const lg_array *y, bool *done) {
  lg_device *device = y->device;
  // A cuBLAS handle holds a cuBLASLt one, and may stand for it.
  cublasLtHandle_t handle = (cublasLtHandle_t)lg_cuda_blas(device);
  if (!handle || !lg_cuda_load(&lt_library) || !lg_blas_check_dtype(y->dtype)) return false;
  lg_blas_types types = lg_blas_types_of(y->dtype);
  lg_blas_matrix left = lg_blas_matrix_of(weight), right = lg_blas_matrix_of(x);
  problem q = {y->shape[1],
               y->shape[0],
               x->shape[1],
               y->dtype,
               types.compute,
               {left.operation, right.operation},
               {left.leading, right.leading, y->shape[1]},
               {alignment(weight->data, NULL), alignment(x->data, NULL), alignment(y->data, bias)}};
  plan *p = find_plan(device, handle, &q, bias);
  if (!p || p->choice_count == 0) return p;
  if (!SET(Desc, p->description, DESC_BIAS_POINTER, const void *, bias)) return false;
  cublasStatus_t status =
      lt.cublasLtMatmul(handle, p->description, types.one, weight->data, p->layouts[WEIGHT],
                        x->data, p->layouts[INPUT], types.zero, y->data, p->layouts[OUTPUT],
                        y->data, p->layouts[OUTPUT], &p->choice.algo, lg_blas_workspace(device),
                        LG_BLAS_WORKSPACE, lg_cuda_card_of(device)->stream);
  // It may refuse the algorithm that it suggested.
  *done = status != CUBLAS_STATUS_NOT_SUPPORTED;
  if (!*done) p->choice_count = 0;
  return !*done || lg_blas_succeeded(device, "cublasLtMatmul", status);
}

LG_CUDA_KERNEL(linear) {
  const lg_array *x = launch->inputs[0], *bias = launch->inputs[2], *y = launch->outputs[0];
  if (x->shape[1] == 0) return lg_copy_array(y, bias);
  lg_array weight = *launch->inputs[1];
  for (int d = 0; d < 2; d++) {
    weight.shape[d] = launch->inputs[1]->shape[!d];
    weight.strides[d] = launch->inputs[1]->strides[!d];
  }
  bool done = false;
  if (bias->device && bias->ndim == 1 && bias->strides[0] == 1 && bias->dtype == y->dtype &&
      !lg_blas_wants_padding(x, &weight, y) &&
      !multiply_with_bias(x, &weight, bias->data, y, &done)) {
    return false;
  }
  bool adds = bias->device || lg_cuda_number_bits(bias, LG_FLOAT64) != 0;
  return done || ((!adds || lg_copy_array(y, bias)) && lg_blas_multiply(x, &weight, y, adds));
}
