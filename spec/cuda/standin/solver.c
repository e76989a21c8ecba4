// cuSOLVER, and cuBLAS's solvers, by LAPACK. They run at once, since the real ones may wait too.
#include <cusolverDn.h>
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gemm.h"

// Every Fortran argument is an address. None of these routines reads the lengths of its texts.
typedef void (*routine)(const void *first, ...);

static routine find(const char *name) {
  routine found = (routine)dlsym(dlopen("libopenblas.so.0", RTLD_NOW), name);
  if (!found) standin_abort("OpenBLAS has no %s", name);
  return found;
}

static int begin(CUstream stream) {
  standin_lock();
  if (cuStreamSynchronize(stream)) standin_abort("a solver ran on a stream that cannot wait");
  standin_expose_memory(true);
  return 0;
}

static void end(const int *unused) {
  standin_expose_memory(false);
  standin_unlock(unused);
}

#define RUNNING                                 \
  standin_note(__func__, "library = 'solver'"); \
  if (standin_is_bookkeeping()) return 0;       \
  __attribute__((cleanup(end))) int running_ = begin(handle->stream)

struct cusolverDnContext {
  CUstream stream;
};

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle) {
  if (!standin_context || !standin_may_wait()) return CUSOLVER_STATUS_NOT_INITIALIZED;
  *handle = calloc(1, sizeof **handle);
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreateSyevjInfo(syevjInfo_t *info) { return !(*info = malloc(1)); }
cusolverStatus_t cusolverDnCreateGesvdjInfo(gesvdjInfo_t *info) { return !(*info = malloc(1)); }

// The real routines' limits vary, and are undocumented. These are the lowest that users report.
enum { JACOBI_SIZE = 32, LONGEST_BATCH = 32000 };

// Enough for each routine here, on matrices of up to m rows.
static int ask(int *lwork, int m) {
  *lwork = 8 * m + 8;
  return 0;
}

static const char *side_of(cublasFillMode_t uplo) {
  return uplo == CUBLAS_FILL_MODE_LOWER ? "L" : "U";
}
static const char *job_of(cusolverEigMode_t jobz) {
  return jobz == CUSOLVER_EIG_MODE_VECTOR ? "V" : "N";
}
static const char *turn_of(cublasOperation_t trans) { return trans == CUBLAS_OP_N ? "N" : "T"; }

// The signatures are NVIDIA's.
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define T float
#define SOLVER(name) cusolverStatus_t cusolverDnS##name
#define BLAS(name) cublasStatus_t cublasS##name
#define LAPACK(name) find("s" #name "_")
#include "solver.inc"

#define T double
#define SOLVER(name) cusolverStatus_t cusolverDnD##name
#define BLAS(name) cublasStatus_t cublasD##name
#define LAPACK(name) find("d" #name "_")
#include "solver.inc"

#if CUSOLVER_VERSION >= 11701
cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t *params) {
  return !(*params = malloc(1));
}

cusolverStatus_t cusolverDnXsyevBatched_bufferSize(
    cusolverDnHandle_t handle, cusolverDnParams_t params, cusolverEigMode_t jobz,
    cublasFillMode_t uplo, int64_t n, cudaDataType dataTypeA, const void *A, int64_t lda,
    cudaDataType dataTypeW, const void *W, cudaDataType computeType,
    size_t *workspaceInBytesOnDevice, size_t *workspaceInBytesOnHost, int64_t batchSize) {
  *workspaceInBytesOnDevice = 8 * n * sizeof(double), *workspaceInBytesOnHost = 8;
  return n * lda * batchSize > INT32_MAX || batchSize > LONGEST_BATCH
             ? CUSOLVER_STATUS_INVALID_VALUE
             : 0;
}

cusolverStatus_t cusolverDnXsyevBatched(cusolverDnHandle_t handle, cusolverDnParams_t params,
                                        cusolverEigMode_t jobz, cublasFillMode_t uplo, int64_t n,
                                        cudaDataType dataTypeA, void *A, int64_t lda,
                                        cudaDataType dataTypeW, void *W, cudaDataType computeType,
                                        void *bufferOnDevice, size_t workspaceInBytesOnDevice,
                                        void *bufferOnHost, size_t workspaceInBytesOnHost,
                                        int *info, int64_t batchSize) {
  if (dataTypeW != dataTypeA || computeType != dataTypeA) return CUSOLVER_STATUS_INVALID_VALUE;
  RUNNING;
  memset(bufferOnHost, 0, workspaceInBytesOnHost);
  size_t size = dataTypeA == CUDA_R_64F ? 8 : 4;
  int order = (int)n, leading = (int)lda, words = (int)(workspaceInBytesOnDevice / size);
  for (int64_t i = 0; i < batchSize; i++) {
    find(size == 8 ? "dsyev_" : "ssyev_")(
        job_of(jobz), side_of(uplo), &order, (char *)A + i * lda * n * size, &leading,
        (char *)W + i * n * size, bufferOnDevice, &words, info + i);
  }
  return 0;
}
#endif
