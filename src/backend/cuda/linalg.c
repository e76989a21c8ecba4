// The kernels of backend/linalg_primitives.h, on cuSOLVER and cuBLAS. A batch of small matrices
// goes to a batched routine where there is one, and any other goes a matrix at a time.
#include "cuda/linalg.h"

#include <cusolverDn.h>
#include <limits.h>

#include "backend/cuda/launch.h"
#include "backend/devices.h"
#include "backend/linalg_primitives.h"

// The batched Jacobi routines take no more than 32 rows or columns.
enum { BATCHED_SIZE = 256, JACOBI_SIZE = 32 };

// clang-format off
#define REAL(X, name) X(cusolverDnS##name) X(cusolverDnD##name)
#define SIZED(X, name) REAL(X, name) REAL(X, name##_bufferSize)
#define SOLVER_FUNCTIONS(X)                                                                    \
  X(cusolverDnCreate) X(cusolverDnSetStream) X(cusolverDnCreateSyevjInfo)                      \
  X(cusolverDnCreateGesvdjInfo) SIZED(X, getrf) REAL(X, getrs) SIZED(X, potrf)                 \
  REAL(X, potrfBatched) SIZED(X, geqrf) SIZED(X, orgqr) SIZED(X, gesvd) SIZED(X, gesvdjBatched) \
  SIZED(X, syevd) SIZED(X, syevjBatched)
#define BLAS_FUNCTIONS(X)                                                                 \
  X(cublasSgetrfBatched) X(cublasDgetrfBatched) X(cublasSgetrsBatched) X(cublasDgetrsBatched) \
  X(cublasStrsmBatched) X(cublasDtrsmBatched) X(cublasStrsm_v2) X(cublasDtrsm_v2)
LG_CUDA_LIBRARY(solver, SOLVER_FUNCTIONS, "cuSOLVER", "libcusolver.so.11", "libcusolver.so.12")
LG_CUDA_LIBRARY(blas, BLAS_FUNCTIONS, "cuBLAS", "libcublas.so.12", "libcublas.so.13")
// clang-format on

typedef struct job {
  const lg_launch *launch;
  lg_device *device;
  cusolverDnHandle_t solver;
  cublasHandle_t blas;
  lg_array matrices;  // the copy of an input that the routines overwrite
  bool wide;
  int m, n, count;
  int work_size;
  void *work;
} job;

static bool succeeded(int status, const char *routine) {
  return status == 0 || lg_fail("NVIDIA's %s failed with status %d", routine, status);
}

// Calls the version of a routine for the job's dtype.
#define SOLVER(j, name, ...)                                                \
  succeeded((j)->wide ? solver.cusolverDnD##name((j)->solver, __VA_ARGS__)  \
                      : solver.cusolverDnS##name((j)->solver, __VA_ARGS__), \
            #name)
#define BLAS(j, name, ...)                                          \
  succeeded((j)->wide ? blas.cublasD##name((j)->blas, __VA_ARGS__)  \
                      : blas.cublasS##name((j)->blas, __VA_ARGS__), \
            #name)
// Gives the job the working memory that a routine asks for.
#define RESERVE(j, name, ...) (SOLVER(j, name##_bufferSize, __VA_ARGS__) && reserve(j))

static void *reals(const job *j, int64_t count) {
  return lg_cuda_scratch(j->device, (count + 1) * lg_dtype_size(j->matrices.dtype));
}

static bool reserve(job *j) {
  j->work = reals(j, j->work_size);
  return j->work;
}

static cusolverDnHandle_t find_solver(lg_device *device) {
  void **slot = lg_cuda_slot(device, &solver_library);
  if (!slot || (!*slot && !succeeded(solver.cusolverDnCreate((cusolverDnHandle_t *)slot),
                                     "cusolverDnCreate"))) {
    return NULL;
  }
  int status = solver.cusolverDnSetStream(*slot, lg_cuda_card_of(device)->stream);
  return succeeded(status, "cusolverDnSetStream") ? *slot : NULL;
}

// Copies an input to `data`, by columns. With no `data`, it goes to scratch memory.
static bool begin(job *j, const lg_launch *launch, int input, void *data) {
  const lg_array *a = launch->inputs[input];
  *j = (job){.launch = launch,
             .device = launch->device,
             .matrices = lg_by_columns(*a),
             .wide = a->dtype == LG_FLOAT64,
             .m = (int)LG_SIZE(a, -2),
             .n = (int)LG_SIZE(a, -1)};
  if (lg_count_matrices(a) > INT_MAX) return lg_fail("a batch must have fewer than 2^31 matrices");
  j->count = (int)lg_count_matrices(a);
  // cuSOLVER's routines may wait for the device.
  if (!lg_cuda_refuse_recording(j->device) || !lg_cuda_load(&solver_library) ||
      !lg_cuda_load(&blas_library)) {
    return false;
  }
  j->solver = find_solver(j->device), j->blas = lg_cuda_blas(j->device);
  if (!j->solver || !j->blas) return false;
  if (j->n == 0) return true;
  j->matrices.data = data ? data : reals(j, lg_array_size(a));
  return j->matrices.data && lg_copy_array(&j->matrices, a);
}

static bool is_batched(const job *j, int size) { return j->count > 1 && j->m <= size; }
static void *matrix(const job *j, int index) { return lg_matrix_at(&j->matrices, index); }
static int *statuses(const job *j) { return lg_cuda_scratch(j->device, j->count * sizeof(int)); }

static bool clear_statuses(const job *j) {
  const lg_array *status = j->launch->outputs[j->launch->output_count - 1];
  return lg_cuda_zero(j->device, status->data, j->count * sizeof(int));
}

// A list, on the device, of where each matrix starts.
static void *addresses(const job *j, const lg_array *a) {
  matrix_addresses_args args = {.first = a->data, .element_size = (lg_i64)lg_dtype_size(a->dtype)};
  args.addresses = (char **)lg_cuda_scratch(j->device, j->count * sizeof(char *));
  lg_cuda_walk(&args.batch, &a, 1, lg_dim_bit(-1) | lg_dim_bit(-2));
  bool listed =
      args.addresses &&
      lg_cuda_launch(j->device, &(lg_cuda_build){"linalg.cu", "matrix_addresses", "", {0}},
                     lg_cuda_grid_for(j->count), &args);
  return listed ? (void *)args.addresses : NULL;
}

static bool factorise(job *j) {
  int n = j->n, *info = statuses(j);
  if (!info) return false;
  if (is_batched(j, BATCHED_SIZE)) {
    void *a = addresses(j, &j->matrices);
    return a && BLAS(j, getrfBatched, n, a, n, lg_result_at(j->launch, 1, 0, n), info, j->count);
  }
  bool ok = RESERVE(j, getrf, n, n, matrix(j, 0), n, &j->work_size);
  for (int i = 0; ok && i < j->count; i++) {
    ok = SOLVER(j, getrf, n, n, matrix(j, i), n, j->work, lg_result_at(j->launch, 1, i, n), info);
  }
  return ok;
}

LG_CUDA_KERNEL(lu) {
  const lg_array *const *out = launch->outputs;
  job j;
  if (!begin(&j, launch, 0, out[0]->data) || (j.n > 0 && !factorise(&j))) return false;
  determinants_args args = {.factors = out[0]->data,
                            .pivots = (const int *)out[1]->data,
                            .values = out[2]->data,
                            .signs = out[3]->data,
                            .count = j.count,
                            .n = j.n,
                            .as_log = (int)((const lg_lu_params *)launch->params)->log,
                            .wide = j.wide};
  return lg_cuda_launch(j.device, &(lg_cuda_build){"linalg.cu", "determinants", "", {0}},
                        lg_cuda_grid_for(j.count), &args);
}

LG_CUDA_KERNEL(lu_solve) {
  const lg_solve_params *params = launch->params;
  const lg_array *factors = launch->inputs[2], *pivots = launch->inputs[3];
  cublasOperation_t operation = params->transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  job j;
  if (!begin(&j, launch, 1, launch->outputs[0]->data)) return false;
  if (is_batched(&j, BATCHED_SIZE)) {
    // This routine takes the pivots end to end, and its `info` on the host.
    lg_array dense;
    int info = 0;
    void *a = addresses(&j, factors), *b = addresses(&j, &j.matrices);
    return a && b && lg_cuda_scratch_array(&dense, pivots, LG_INT32) &&
           lg_copy_array(&dense, pivots) &&
           BLAS(&j, getrsBatched, operation, j.m, j.n, a, j.m, (const int *)dense.data, b, j.m,
                &info, j.count);
  }
  int *info = statuses(&j);
  bool ok = info;
  for (int i = 0; ok && i < j.count; i++) {
    ok = SOLVER(&j, getrs, operation, j.m, j.n, lg_matrix_at(factors, i), j.m,
                lg_matrix_at(pivots, i), matrix(&j, i), j.m, info);
  }
  return ok;
}

LG_CUDA_KERNEL(solve_triangular) {
  lg_solve_params params = lg_triangle_by_columns(launch);
  cublasFillMode_t triangle = params.upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
  cublasOperation_t operation = params.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  cublasDiagType_t diagonal = params.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  job j;
  if (!begin(&j, launch, 1, launch->outputs[0]->data)) return false;
  const void *one = j.wide ? (void *)&(double){1} : &(float){1};
  if (is_batched(&j, BATCHED_SIZE)) {
    void *a = addresses(&j, launch->inputs[0]), *b = addresses(&j, &j.matrices);
    return a && b &&
           BLAS(&j, trsmBatched, CUBLAS_SIDE_LEFT, triangle, operation, diagonal, j.m, j.n, one, a,
                j.m, b, j.m, j.count);
  }
  bool ok = true;
  for (int i = 0; ok && i < j.count; i++) {
    ok = BLAS(&j, trsm_v2, CUBLAS_SIDE_LEFT, triangle, operation, diagonal, j.m, j.n, one,
              lg_matrix_at(launch->inputs[0], i), j.m, matrix(&j, i), j.m);
  }
  return ok;
}

LG_CUDA_KERNEL(cholesky) {
  job j;
  if (!begin(&j, launch, 0, launch->outputs[0]->data)) return false;
  if (j.n == 0) return clear_statuses(&j);
  int *info = lg_result_at(launch, 1, 0, 1);
  if (is_batched(&j, BATCHED_SIZE)) {
    void *a = addresses(&j, &j.matrices);
    return a && SOLVER(&j, potrfBatched, CUBLAS_FILL_MODE_LOWER, j.n, a, j.n, info, j.count);
  }
  bool ok = RESERVE(&j, potrf, CUBLAS_FILL_MODE_LOWER, j.n, matrix(&j, 0), j.n, &j.work_size);
  for (int i = 0; ok && i < j.count; i++) {
    ok = SOLVER(&j, potrf, CUBLAS_FILL_MODE_LOWER, j.n, matrix(&j, i), j.n, j.work, j.work_size,
                info + i);
  }
  return ok;
}

LG_CUDA_KERNEL(qr) {
  job j;
  if (!begin(&j, launch, 0, launch->outputs[0]->data)) return false;
  int m = j.m, n = j.n, *info = statuses(&j);
  size_t tau_bytes = n * lg_dtype_size(j.matrices.dtype);
  char *tau = reals(&j, (int64_t)j.count * n);
  bool ok = info && tau && RESERVE(&j, geqrf, m, n, matrix(&j, 0), m, &j.work_size);
  for (int i = 0; ok && i < j.count; i++) {
    ok = SOLVER(&j, geqrf, m, n, matrix(&j, i), m, (void *)(tau + i * tau_bytes), j.work,
                j.work_size, info);
  }
  lg_array top = j.matrices;
  LG_SIZE(&top, -2) = n;
  ok = ok && lg_copy_array(launch->outputs[1], &top) &&
       RESERVE(&j, orgqr, m, n, n, matrix(&j, 0), m, (void *)tau, &j.work_size);
  for (int i = 0; ok && i < j.count; i++) {
    ok = SOLVER(&j, orgqr, m, n, n, matrix(&j, i), m, (void *)(tau + i * tau_bytes), j.work,
                j.work_size, info);
  }
  return ok;
}

// This routine gives all m columns of u, and v in place of its transpose.
static bool svd_by_jacobi(job *j) {
  void **settings = lg_cuda_slot(j->device, &solver.cusolverDnCreateGesvdjInfo);
  if (!settings ||
      (!*settings &&
       !succeeded(solver.cusolverDnCreateGesvdjInfo((gesvdjInfo_t *)settings), "gesvdjInfo"))) {
    return false;
  }
  const lg_array *const *out = j->launch->outputs;
  lg_array u = j->matrices, vt = *out[2];
  int m = j->m, n = j->n;
  LG_SIZE(&u, -1) = m;
  u = lg_by_columns(u);
  lg_set_row_major(&vt);
  void *a = matrix(j, 0), *s = out[1]->data, *left = reals(j, lg_array_size(&u)),
       *right = reals(j, lg_array_size(&vt));
  u.data = left, vt.data = right, LG_SIZE(&u, -1) = n;
  return left && right &&
         RESERVE(j, gesvdjBatched, CUSOLVER_EIG_MODE_VECTOR, m, n, a, m, s, left, m, right, n,
                 &j->work_size, *settings, j->count) &&
         SOLVER(j, gesvdjBatched, CUSOLVER_EIG_MODE_VECTOR, m, n, a, m, s, left, m, right, n,
                j->work, j->work_size, (int *)out[3]->data, *settings, j->count) &&
         lg_copy_array(out[0], &u) && lg_copy_array(out[2], &vt);
}

LG_CUDA_KERNEL(svd) {
  job j;
  if (!begin(&j, launch, 0, NULL)) return false;
  if (j.n == 0) return clear_statuses(&j);
  if (is_batched(&j, JACOBI_SIZE)) return svd_by_jacobi(&j);
  bool ok = RESERVE(&j, gesvd, j.m, j.n, &j.work_size);
  for (int i = 0; ok && i < j.count; i++) {
    ok = SOLVER(&j, gesvd, 'S', 'S', j.m, j.n, matrix(&j, i), j.m, lg_result_at(launch, 1, i, j.n),
                lg_matrix_at(launch->outputs[0], i), j.m, lg_matrix_at(launch->outputs[2], i), j.n,
                j.work, j.work_size, NULL, lg_result_at(launch, 3, i, 1));
  }
  return ok;
}

static bool eigh_by_jacobi(job *j) {
  void **settings = lg_cuda_slot(j->device, &solver.cusolverDnCreateSyevjInfo);
  if (!settings ||
      (!*settings &&
       !succeeded(solver.cusolverDnCreateSyevjInfo((syevjInfo_t *)settings), "syevjInfo"))) {
    return false;
  }
  void *a = matrix(j, 0), *values = j->launch->outputs[0]->data;
  return RESERVE(j, syevjBatched, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, j->n, a, j->n,
                 values, &j->work_size, *settings, j->count) &&
         SOLVER(j, syevjBatched, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, j->n, a, j->n,
                values, j->work, j->work_size, lg_result_at(j->launch, 2, 0, 1), *settings,
                j->count);
}

LG_CUDA_KERNEL(eigh) {
  job j;
  if (!begin(&j, launch, 0, launch->outputs[1]->data)) return false;
  if (j.n == 0) return clear_statuses(&j);
  if (is_batched(&j, JACOBI_SIZE)) return eigh_by_jacobi(&j);
  bool ok = RESERVE(&j, syevd, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, j.n, matrix(&j, 0),
                    j.n, lg_result_at(launch, 0, 0, j.n), &j.work_size);
  for (int i = 0; ok && i < j.count; i++) {
    ok =
        SOLVER(&j, syevd, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, j.n, matrix(&j, i), j.n,
               lg_result_at(launch, 0, i, j.n), j.work, j.work_size, lg_result_at(launch, 2, i, 1));
  }
  return ok;
}
