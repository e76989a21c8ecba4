// cuFFT's batches of one-dimensional transforms, by the definition. It does all that the manual
// allows: a transform to real numbers spoils its input, and gives NaN unless that is Hermitian.
#include <complex.h>
#include <cufft.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gemm.h"

enum { MAX_PLANS = 256, WORK_BYTES = 64 };

typedef struct plan {
  bool exists, allocates;
  cufftType type;
  long long length, batch;
  CUstream stream;
  void *work;
} plan;
static plan plans[MAX_PLANS];

cufftResult cufftCreate(cufftHandle *handle) {
  STANDIN_LOCKED;
  for (*handle = 0; *handle < MAX_PLANS; ++*handle) {
    if (plans[*handle].exists) continue;
    plans[*handle] = (plan){.exists = true, .allocates = true};
    return CUFFT_SUCCESS;
  }
  return CUFFT_ALLOC_FAILED;
}

cufftResult cufftDestroy(cufftHandle handle) {
  plans[handle] = (plan){0};
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocates) {
  plans[handle].allocates = allocates;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
  plans[handle].stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle handle, void *work) {
  plans[handle].work = work;
  return CUFFT_SUCCESS;
}

// NOLINTBEGIN(readability-non-const-parameter): the signature is NVIDIA's
cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long *n, long long *inembed,
                                long long istride, long long idist, long long *onembed,
                                long long ostride, long long odist, cufftType type, long long batch,
                                size_t *workSize) {
  // NOLINTEND(readability-non-const-parameter)
  (void)istride, (void)idist, (void)ostride, (void)odist;
  if (standin_state() || !standin_may_wait()) return CUFFT_INTERNAL_ERROR;
  if (rank != 1 || inembed || onembed) return CUFFT_NOT_IMPLEMENTED;
  if (*n < 1 || batch < 1) return CUFFT_INVALID_SIZE;
  if (plans[handle].allocates) standin_abort("cuFFT would allocate a work area of its own");
  plans[handle].type = type, plans[handle].length = *n, plans[handle].batch = batch;
  *workSize = WORK_BYTES;
  return CUFFT_SUCCESS;
}

typedef struct execution {
  cufftHandle handle;
  plan plan;
  cudaDataType part;
  bool from_real, to_real;
  int direction;
  void *input, *output;
} execution;

static double complex point(const execution *e, int64_t row, int64_t j) {
  int64_t n = e->plan.length, size = e->to_real ? n / 2 + 1 : n;
  if (e->from_real) return standin_load(e->input, e->part, row * n + j, false);
  if (j >= size) return conj(point(e, row, n - j));
  double real = standin_load(e->input, e->part, 2 * (row * size + j), false);
  double imag = standin_load(e->input, e->part, 2 * (row * size + j) + 1, false);
  return e->to_real && 2 * j % n == 0 && imag != 0 ? NAN : CMPLX(real, imag);
}

static void run(void *data) {
  const execution *e = data;
  int64_t n = e->plan.length, half = n / 2 + 1, size = e->from_real ? half : n;
  if (plans[e->handle].length != n) standin_abort("a cuFFT plan was destroyed while in use");
  memset(e->plan.work, 0xff, WORK_BYTES);
  for (int64_t at = 0; at < e->plan.batch * size; at++) {
    double complex sum = 0;
    for (int64_t j = 0; j < n; j++) {
      double turns = (double)(j * (at % size) % n) / (double)n;
      sum += point(e, at / size, j) * cexp(CMPLX(0, 2 * M_PI * e->direction * turns));
    }
    standin_store(e->output, e->part, e->to_real ? at : 2 * at, creal(sum));
    if (!e->to_real) standin_store(e->output, e->part, 2 * at + 1, cimag(sum));
  }
  for (int64_t at = 0; e->to_real && at < 2 * e->plan.batch * half; at++)
    standin_store(e->input, e->part, at, NAN);
}

static cufftResult queue(cufftHandle handle, cufftType type, void *input, void *output,
                         int direction) {
  bool is_double = type == CUFFT_Z2Z || type == CUFFT_D2Z || type == CUFFT_Z2D;
  execution e = {handle,
                 plans[handle],
                 is_double ? CUDA_R_64F : CUDA_R_32F,
                 type == CUFFT_R2C || type == CUFFT_D2Z,
                 type == CUFFT_C2R || type == CUFFT_Z2D,
                 direction,
                 input,
                 output};
  if (!e.plan.exists || e.plan.type != type) return CUFFT_INVALID_PLAN;
  if (!e.plan.work) return CUFFT_NO_WORKSPACE;
  if (((uintptr_t)input | (uintptr_t)output) % (is_double ? 16 : 8)) return CUFFT_INVALID_VALUE;
  return standin_enqueue(e.plan.stream, run, &e, sizeof e) ? CUFFT_EXEC_FAILED : CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle handle, cufftComplex *x, cufftComplex *y, int direction) {
  return queue(handle, CUFFT_C2C, x, y, direction);
}
cufftResult cufftExecZ2Z(cufftHandle handle, cufftDoubleComplex *x, cufftDoubleComplex *y,
                         int direction) {
  return queue(handle, CUFFT_Z2Z, x, y, direction);
}
cufftResult cufftExecR2C(cufftHandle handle, cufftReal *x, cufftComplex *y) {
  return queue(handle, CUFFT_R2C, x, y, CUFFT_FORWARD);
}
cufftResult cufftExecD2Z(cufftHandle handle, cufftDoubleReal *x, cufftDoubleComplex *y) {
  return queue(handle, CUFFT_D2Z, x, y, CUFFT_FORWARD);
}
cufftResult cufftExecC2R(cufftHandle handle, cufftComplex *x, cufftReal *y) {
  return queue(handle, CUFFT_C2R, x, y, CUFFT_INVERSE);
}
cufftResult cufftExecZ2D(cufftHandle handle, cufftDoubleComplex *x, cufftDoubleReal *y) {
  return queue(handle, CUFFT_Z2D, x, y, CUFFT_INVERSE);
}
