// The kernels of backend/linalg_primitives.h, on cuSOLVER and cuBLAS. A batch of small matrices
// goes to a batched routine, NVIDIA's or factors.cu's, and any other goes a matrix at a time.
#include "cuda/linalg.h"

#include <cusolverDn.h>
#include <limits.h>
#include <stdlib.h>

#include "backend/cuda/blas.h"
#include "backend/devices.h"
#include "backend/linalg_primitives.h"

// The batched Jacobi routines take no more than 32 rows or columns.
enum { BATCHED_SIZE = 256, JACOBI_SIZE = 32 };
// Batched routines fail on long batches, whose grids or working memory overflow, and before CUDA
// 12.1 on many right-hand sides.
enum { LONGEST_SLICE = 1 << 14, BATCHED_COLUMNS = 1 << 16 };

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
LG_CUDA_LIBRARY(solver, SOLVER_FUNCTIONS, "cuSOLVER", "cusolver", "11", "12")
LG_CUDA_LIBRARY(blas, BLAS_FUNCTIONS, "cuBLAS", "cublas", "12", "13")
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

static bool succeeded(lg_device *device, const char *call, cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) return lg_cuda_fail_memory(device);
  return status == CUSOLVER_STATUS_SUCCESS || lg_fail("cuSOLVER error %d in %s", (int)status, call);
}

// Calls the version of a routine for the job's dtype.
#define SOLVER(j, name, ...)                                               \
  succeeded((j)->device, #name,                                            \
            (j)->wide ? solver.cusolverDnD##name((j)->solver, __VA_ARGS__) \
                      : solver.cusolverDnS##name((j)->solver, __VA_ARGS__))
#define BLAS(j, name, ...)                                                 \
  lg_blas_succeeded((j)->device, #name,                                    \
                    (j)->wide ? blas.cublasD##name((j)->blas, __VA_ARGS__) \
                              : blas.cublasS##name((j)->blas, __VA_ARGS__))
// Gives the job the working memory that a routine asks for.
#define RESERVE(j, name, ...) (SOLVER(j, name##_bufferSize, __VA_ARGS__) && reserve(j))
// The object that a cusolverDnCreate function makes, once for each device.
#define KEPT(device, name) \
  keep(device, &solver.name, #name, (cusolverStatus_t(*)(void **))solver.name)

static void *reals(const job *j, int64_t count) {
  return lg_cuda_scratch(j->device, (count + 1) * lg_dtype_size(j->matrices.dtype));
}

static bool reserve(job *j) {
  j->work = reals(j, j->work_size);
  return j->work;
}

static void *keep(lg_device *device, const void *owner, const char *call,
                  cusolverStatus_t (*create)(void **)) {
  void **slot = lg_cuda_slot(device, owner);
  if (!*slot && !succeeded(device, call, create(slot))) *slot = NULL;
  return *slot;
}

static cusolverDnHandle_t find_solver(lg_device *device) {
  cusolverDnHandle_t handle = KEPT(device, cusolverDnCreate);
  void *stream = lg_cuda_card_of(device)->stream;
  return handle && succeeded(device, "SetStream", solver.cusolverDnSetStream(handle, stream))
             ? handle
             : NULL;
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

static bool is_batched(const job *j, int size) {
  return j->count > 1 && j->m <= size && j->n <= BATCHED_COLUMNS;
}

// How many matrices, from `first` on, go to one call of a batched routine.
static int slice(const job *j, int first) {
  return j->count - first < LONGEST_SLICE ? j->count - first : LONGEST_SLICE;
}
#define EACH_SLICE(j, i, ok) for (int i = 0; (ok) && i < (j)->count; i += slice(j, i))

static void *matrix(const job *j, int index) { return lg_matrix_at(&j->matrices, index); }
static int *statuses(const job *j) { return lg_cuda_scratch(j->device, j->count * sizeof(int)); }

static bool clear_statuses(const job *j) {
  const lg_array *status = j->launch->outputs[j->launch->output_count - 1];
  return lg_cuda_zero(j->device, status->data, j->count * sizeof(int));
}

static bool run(const job *j, const char *entry, int64_t count, const void *args) {
  return lg_cuda_launch(j->device, &(lg_cuda_build){.file = "linalg.cu", .entry = entry},
                        lg_cuda_grid_for(count), args);
}

// cuSOLVER's iterations may fail as a whole, or report nothing, on a matrix that is not finite. So
// they never see one, and as on the CPU it gets NaN for results, and a status.
static bool iterate(job *j, bool (*routine)(job *)) {
  if (j->n == 0) return clear_statuses(j);
  screen_args args = {j->matrices.data, statuses(j), j->count, (int64_t)j->m * j->n, j->wide};
  bool ok = args.marks && lg_cuda_zero(j->device, args.marks, j->count * sizeof(int)) &&
            run(j, "screen", args.count * args.size, &args) && routine(j);
  for (int i = 0; ok && i < j->launch->output_count; i++) {
    const lg_array *result = j->launch->outputs[i];
    int64_t words = lg_array_size(result) * (int64_t)(lg_dtype_size(result->dtype) / sizeof(int));
    args.data = result->data, args.size = words / j->count;
    ok = run(j, "spoil", words, &args);
  }
  return ok;
}

// A list, on the device, of where each matrix starts.
static char **addresses(const job *j, const lg_array *a) {
  matrix_addresses_args args = {.first = a->data, .element_size = (lg_i64)lg_dtype_size(a->dtype)};
  args.addresses = (char **)lg_cuda_scratch(j->device, j->count * sizeof(char *));
  lg_cuda_walk(&args.batch, &a, 1, lg_dim_bit(-1) | lg_dim_bit(-2));
  return args.addresses && run(j, "matrix_addresses", j->count, &args) ? args.addresses : NULL;
}

static bool factorise(job *j) {
  int n = j->n, *info = statuses(j);
  if (!info) return false;
  if (is_batched(j, BATCHED_SIZE)) {
    char **a = addresses(j, &j->matrices);
    bool ok = a;
    EACH_SLICE(j, i, ok) {
      ok = BLAS(j, getrfBatched, n, (void *)(a + i), n, lg_result_at(j->launch, 1, i, n), info,
                slice(j, i));
    }
    return ok;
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
  return run(&j, "determinants", j.count, &args);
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
    char **a = addresses(&j, factors), **b = addresses(&j, &j.matrices);
    bool ok =
        a && b && lg_cuda_scratch_array(&dense, pivots, LG_INT32) && lg_copy_array(&dense, pivots);
    EACH_SLICE(&j, i, ok) {
      ok = BLAS(&j, getrsBatched, operation, j.m, j.n, (void *)(a + i), j.m,
                lg_matrix_at(&dense, i), (void *)(b + i), j.m, &info, slice(&j, i));
    }
    return ok;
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
    char **a = addresses(&j, launch->inputs[0]), **b = addresses(&j, &j.matrices);
    bool ok = a && b;
    EACH_SLICE(&j, i, ok) {
      ok = BLAS(&j, trsmBatched, CUBLAS_SIDE_LEFT, triangle, operation, diagonal, j.m, j.n, one,
                (void *)(a + i), j.m, (void *)(b + i), j.m, slice(&j, i));
    }
    return ok;
  }
  bool ok = true;
  for (int i = 0; ok && i < j.count; i++) {
    ok = BLAS(&j, trsm_v2, CUBLAS_SIDE_LEFT, triangle, operation, diagonal, j.m, j.n, one,
              lg_matrix_at(launch->inputs[0], i), j.m, matrix(&j, i), j.m);
  }
  return ok;
}

static bool take_roots(job *j, int *info) {
  const cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
  int n = j->n;
  if (is_batched(j, BATCHED_SIZE)) {
    char **a = addresses(j, &j->matrices);
    bool ok = a;
    EACH_SLICE(j, i, ok) {
      ok = SOLVER(j, potrfBatched, lower, n, (void *)(a + i), n, info + i, slice(j, i));
    }
    return ok;
  }
  bool ok = RESERVE(j, potrf, lower, n, matrix(j, 0), n, &j->work_size);
  for (int i = 0; ok && i < j->count; i++) {
    ok = SOLVER(j, potrf, lower, n, matrix(j, i), n, j->work, j->work_size, info + i);
  }
  return ok;
}

LG_CUDA_KERNEL(cholesky) {
  job j;
  if (!begin(&j, launch, 0, launch->outputs[0]->data)) return false;
  if (j.n == 0) return clear_statuses(&j);
  screen_args args = {j.matrices.data, lg_result_at(launch, 1, 0, 1), j.count, (int64_t)j.n * j.n,
                      j.wide};
  return take_roots(&j, args.marks) && run(&j, "screen_factors", j.count, &args);
}

// factors.cu takes one processor for a matrix, and time in m n^2. cuSOLVER takes the whole card,
// but many launches for each.
static bool suits_blocks(const job *j) {
  enum { WORK_PER_CALL = 1 << 20 };
  int64_t processors = lg_cuda_card_of(j->device)->processors;
  int64_t side_by_side = j->count < processors ? j->count : processors;
  return j->count > 1 && j->n <= LG_MAX_FACTORED_COLUMNS &&
         (int64_t)j->m * j->n * j->n <= side_by_side * WORK_PER_CALL;
}

static bool run_blocks(const job *j, const char *entry, factors_args args) {
  args.a = j->matrices.data, args.m = j->m, args.n = j->n;
  int threads = j->n < 16 ? 32 : LG_BLOCK;
  return args.square &&
         lg_cuda_launch(j->device,
                        &(lg_cuda_build){"factors.cu", entry, "DTYPE", {j->matrices.dtype}},
                        (lg_cuda_grid){.blocks = j->count, .threads = threads}, &args);
}

LG_CUDA_KERNEL(qr) {
  job j;
  if (!begin(&j, launch, 0, launch->outputs[0]->data)) return false;
  if (suits_blocks(&j))
    return run_blocks(&j, "householder_qr", (factors_args){.square = launch->outputs[1]->data});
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
  gesvdjInfo_t settings = KEPT(j->device, cusolverDnCreateGesvdjInfo);
  const lg_array *const *out = j->launch->outputs;
  lg_array u = j->matrices, vt = *out[2];
  int m = j->m, n = j->n;
  LG_SIZE(&u, -1) = m;
  u = lg_by_columns(u);
  lg_set_row_major(&vt);
  void *left = reals(j, lg_array_size(&u)), *right = reals(j, lg_array_size(&vt));
  u.data = left, vt.data = right, LG_SIZE(&u, -1) = n;
  bool ok = settings && left && right &&
            RESERVE(j, gesvdjBatched, CUSOLVER_EIG_MODE_VECTOR, m, n, matrix(j, 0), m,
                    (void *)out[1]->data, left, m, right, n, &j->work_size, settings, slice(j, 0));
  EACH_SLICE(j, i, ok) {
    ok = SOLVER(j, gesvdjBatched, CUSOLVER_EIG_MODE_VECTOR, m, n, matrix(j, i), m,
                lg_result_at(j->launch, 1, i, n), lg_matrix_at(&u, i), m, lg_matrix_at(&vt, i), n,
                j->work, j->work_size, lg_result_at(j->launch, 3, i, 1), settings, slice(j, i));
  }
  return ok && lg_copy_array(out[0], &u) && lg_copy_array(out[2], &vt);
}

static bool svd_of_each(job *j) {
  const lg_launch *launch = j->launch;
  int m = j->m, n = j->n;
  bool ok = RESERVE(j, gesvd, m, n, &j->work_size);
  for (int i = 0; ok && i < j->count; i++) {
    ok = SOLVER(j, gesvd, 'S', 'S', m, n, matrix(j, i), m, lg_result_at(launch, 1, i, n),
                lg_matrix_at(launch->outputs[0], i), m, lg_matrix_at(launch->outputs[2], i), n,
                j->work, j->work_size, NULL, lg_result_at(launch, 3, i, 1));
  }
  return ok;
}

static bool svd_by_blocks(job *j) {
  const lg_array *const *out = j->launch->outputs;
  return run_blocks(j, "jacobi_svd",
                    (factors_args){.square = reals(j, lg_array_size(out[2])),
                                   .u = out[0]->data,
                                   .s = out[1]->data,
                                   .vt = out[2]->data,
                                   .statuses = (int *)out[3]->data});
}

LG_CUDA_KERNEL(svd) {
  job j;
  return begin(&j, launch, 0, NULL) && iterate(&j, is_batched(&j, JACOBI_SIZE) ? svd_by_jacobi
                                                   : suits_blocks(&j)          ? svd_by_blocks
                                                                               : svd_of_each);
}

// The arguments that each of these routines starts with.
#define EIGENPROBLEM(j, i)                                                        \
  CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, (j)->n, matrix(j, i), (j)->n, \
      lg_result_at((j)->launch, 0, i, (j)->n)

static bool eigh_by_jacobi(job *j) {
  syevjInfo_t settings = KEPT(j->device, cusolverDnCreateSyevjInfo);
  bool ok = settings &&
            RESERVE(j, syevjBatched, EIGENPROBLEM(j, 0), &j->work_size, settings, slice(j, 0));
  EACH_SLICE(j, i, ok) {
    ok = SOLVER(j, syevjBatched, EIGENPROBLEM(j, i), j->work, j->work_size,
                lg_result_at(j->launch, 2, i, 1), settings, slice(j, i));
  }
  return ok;
}

static bool eigh_of_each(job *j) {
  bool ok = RESERVE(j, syevd, EIGENPROBLEM(j, 0), &j->work_size);
  for (int i = 0; ok && i < j->count; i++) {
    ok = SOLVER(j, syevd, EIGENPROBLEM(j, i), j->work, j->work_size,
                lg_result_at(j->launch, 2, i, 1));
  }
  return ok;
}

// CUDA 12.6.2 brought a batched routine for any size.
#if CUSOLVER_VERSION >= 11701
#define LATER_FUNCTIONS(X) \
  X(cusolverDnCreateParams) X(cusolverDnXsyevBatched_bufferSize) X(cusolverDnXsyevBatched)
LG_CUDA_LIBRARY(later, LATER_FUNCTIONS, "cuSOLVER", "cusolver", "11", "12")

static bool eigh_of_slice(job *j, cusolverDnParams_t settings, int first, int count) {
  cudaDataType type = j->wide ? CUDA_R_64F : CUDA_R_32F;
  size_t bytes = 0, host_bytes = 0;
#define SYEV(name, ...)                                                                        \
  succeeded(                                                                                   \
      j->device, #name,                                                                        \
      later.cusolverDn##name(j->solver, settings, CUSOLVER_EIG_MODE_VECTOR,                    \
                             CUBLAS_FILL_MODE_LOWER, j->n, type, matrix(j, first), j->n, type, \
                             lg_result_at(j->launch, 0, first, j->n), type, __VA_ARGS__, count))
  if (!SYEV(XsyevBatched_bufferSize, &bytes, &host_bytes)) return false;
  void *work = lg_cuda_scratch(j->device, bytes), *host = work ? lg_malloc(host_bytes) : NULL;
  bool ok = host &&
            SYEV(XsyevBatched, work, bytes, host, host_bytes, lg_result_at(j->launch, 2, first, 1));
  if (host_bytes) lg_driver.cuStreamSynchronize(lg_cuda_card_of(j->device)->stream);
  free(host);
  return ok;
}

static bool eigh_of_large(job *j) {
  enum { SLICE_ELEMENTS = 1 << 23 };
  if (!is_batched(j, 2 * BATCHED_SIZE) || !lg_cuda_load(&later_library)) return eigh_of_each(j);
  cusolverDnParams_t settings = keep(j->device, &later, "cusolverDnCreateParams",
                                     (cusolverStatus_t(*)(void **))later.cusolverDnCreateParams);
  bool ok = settings;
  for (int i = 0, most = SLICE_ELEMENTS / (j->n * j->n); ok && i < j->count; i += most) {
    // Leaving gives back the slice's working memory.
    ok = lg_cuda_enter(j->device) &&
         eigh_of_slice(j, settings, i, j->count - i < most ? j->count - i : most);
    lg_cuda_leave(j->device, ok);
  }
  return ok;
}
#else
#define eigh_of_large eigh_of_each
#endif

LG_CUDA_KERNEL(eigh) {
  job j;
  return begin(&j, launch, 0, launch->outputs[1]->data) &&
         iterate(&j, is_batched(&j, JACOBI_SIZE) ? eigh_by_jacobi : eigh_of_large);
}
