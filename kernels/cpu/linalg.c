// The kernels of backend/linalg_primitives.h, on LAPACK. Threads share out the matrices of a batch.
#include <limits.h>

#include "backend/cpu/lapack.h"
#include "backend/devices.h"
#include "backend/linalg_primitives.h"
#include "determinant.h"
#include "lanes.h"

// Below this many multiplications, OpenBLAS's own threads cost more than they give.
#define WORK_FOR_THREADS 1e9

typedef struct job job;
typedef void (*matrix_task)(const job *j, int64_t index, char *scratch);

struct job {
  const lg_launch *launch;
  const lg_lapack *lapack;
  lg_array matrices;  // the copy of an input that LAPACK overwrites
  lg_dtype dtype;
  int m, n;     // of `matrices`
  double work;  // multiplications for one matrix
  int work_size, integer_count;
  int callers;  // each takes a share of the batch
  matrix_task task;
  lg_shares scratch;
};

static void *matrix_at(const job *j, int64_t index) {
  return lg_element(j->matrices.data, j->dtype, index * j->m * j->n);
}

static double read_real(const job *j, const void *data, int64_t i) {
  return j->dtype == LG_FLOAT64 ? ((const double *)data)[i] : ((const float *)data)[i];
}

static void write_real(const job *j, void *to, double value) {
  lg_convert(to, j->dtype, 1, &value, LG_FLOAT64, 1, 1);
}

// Copies an input to `data`, by columns.
static bool begin(job *j, const lg_launch *launch, int input, void *data) {
  *j = (job){.launch = launch, .matrices = lg_by_columns(*launch->inputs[input])};
  j->matrices.data = data, j->dtype = j->matrices.dtype;
  j->m = (int)LG_SIZE(&j->matrices, -2), j->n = (int)LG_SIZE(&j->matrices, -1);
  j->work = (double)j->m * j->n * (input == 0 ? j->n : j->m);
  return j->work == 0 || lg_copy_array(&j->matrices, launch->inputs[input]);
}

static void run_shares(void *state, int64_t begin, int64_t end, int thread) {
  const job *j = state;
  int64_t count = lg_count_matrices(&j->matrices);
  for (int64_t index = count * begin / j->callers; index < count * end / j->callers; index++)
    j->task(j, index, lg_share(&j->scratch, thread));
}

// The scratch space holds `work_size` reals, and then `integer_count` ints.
static bool run(job *j, matrix_task task, double work_size, int64_t integer_count) {
  if (work_size > INT_MAX) return lg_fail("a %d x %d matrix is too large for LAPACK", j->m, j->n);
  j->task = task, j->work_size = (int)work_size, j->integer_count = (int)integer_count;
  size_t bytes = j->work_size * lg_dtype_size(j->dtype) + integer_count * sizeof(int);
  int64_t count = lg_count_matrices(&j->matrices), cost = (int64_t)j->m * j->m * j->n + 1000;
  j->callers = lg_parallel_parts(count, cost);
  j->lapack = lg_begin_lapack(j->dtype, &j->callers, count == 1 && j->work >= WORK_FOR_THREADS);
  if (!j->lapack) return false;
  bool done = lg_parallel_with_scratch(j->launch->device, &j->scratch, bytes, j->callers, INT_MAX,
                                       run_shares, j);
  lg_end_lapack(j->callers);
  return done;
}

static void factorise(const job *j, int64_t index, char *scratch) {
  (void)scratch;
  void *a = matrix_at(j, index);
  int *pivots = lg_result_at(j->launch, 1, index, j->n), info;
  if (j->n) j->lapack->getrf(&j->n, &j->n, a, &j->n, pivots, &info);
  lg_determinant d = {0.5, 1};
  for (int64_t i = 0; i < j->n; i++)
    lg_add_pivot(&d, read_real(j, a, i * j->n + i), pivots[i] != i + 1);
  bool as_log = ((const lg_lu_params *)j->launch->params)->log;
  write_real(j, lg_result_at(j->launch, 2, index, 1), lg_determinant_value(d, as_log));
  write_real(j, lg_result_at(j->launch, 3, index, 1), lg_determinant_sign(d));
}

LG_CPU_KERNEL(lu) {
  job j;
  return begin(&j, launch, 0, launch->outputs[0]->data) && run(&j, factorise, 0, 0);
}

static void solve_by_factors(const job *j, int64_t index, char *scratch) {
  (void)scratch;
  const lg_solve_params *params = j->launch->params;
  int info;
  j->lapack->getrs(params->transposed ? "T" : "N", &j->m, &j->n,
                   lg_matrix_at(j->launch->inputs[2], index), &j->m,
                   lg_matrix_at(j->launch->inputs[3], index), matrix_at(j, index), &j->m, &info, 1);
}

LG_CPU_KERNEL(lu_solve) {
  job j;
  return begin(&j, launch, 1, launch->outputs[0]->data) && run(&j, solve_by_factors, 0, 0);
}

static void substitute(const job *j, int64_t index, char *one) {
  lg_solve_params p = lg_triangle_by_columns(j->launch);
  write_real(j, one, 1);
  j->lapack->trsm("L", p.upper ? "U" : "L", p.transposed ? "T" : "N", p.unit_diagonal ? "U" : "N",
                  &j->m, &j->n, one, lg_matrix_at(j->launch->inputs[0], index), &j->m,
                  matrix_at(j, index), &j->m, 1, 1, 1, 1);
}

LG_CPU_KERNEL(solve_triangular) {
  job j;
  return begin(&j, launch, 1, launch->outputs[0]->data) && run(&j, substitute, 1, 0);
}

static void take_root(const job *j, int64_t index, char *scratch) {
  (void)scratch;
  int *status = lg_result_at(j->launch, 1, index, 1);
  *status = 0;
  if (j->n == 0) return;
  j->lapack->potrf("L", &j->n, matrix_at(j, index), &j->n, status, 1);
}

LG_CPU_KERNEL(cholesky) {
  job j;
  return begin(&j, launch, 0, launch->outputs[0]->data) && run(&j, take_root, 0, 0);
}

// Room for each column, or row, to be worked on in blocks.
enum { BLOCK = 64 };

static void orthogonalise(const job *j, int64_t index, char *tau) {
  void *a = matrix_at(j, index), *work = lg_element(tau, j->dtype, j->n);
  int work_size = j->work_size - j->n, info;
  j->lapack->geqrf(&j->m, &j->n, a, &j->m, tau, work, &work_size, &info);
  lg_copy_tile(
      (lg_tile){lg_result_at(j->launch, 1, index, (int64_t)j->n * j->n), j->dtype, j->n, 1},
      (lg_tile){a, j->dtype, j->m, 1}, j->n, j->n);
  j->lapack->orgqr(&j->m, &j->n, &j->n, a, &j->m, tau, work, &work_size, &info);
}

LG_CPU_KERNEL(qr) {
  job j;
  return begin(&j, launch, 0, launch->outputs[0]->data) &&
         run(&j, orthogonalise, (BLOCK + 1.0) * j.n, 0);
}

// LAPACK's iterative routines print, or never end, on a matrix that is not finite, so such a matrix
// gets NaN results without a call. Returns the address of its status, which is the last output, or
// NULL if there is nothing more to do.
static int *screen(const job *j, int64_t index) {
  int last = j->launch->output_count - 1, *status = lg_result_at(j->launch, last, index, 1),
      spoilt = 0;
  const void *a = matrix_at(j, index);
  for (int64_t i = 0; i < (int64_t)j->m * j->n; i++) spoilt |= !isfinite(read_real(j, a, i));
  *status = spoilt;
  for (int i = 0; spoilt && i < last; i++) {
    int64_t size = lg_array_size(j->launch->outputs[i]) / lg_count_matrices(&j->matrices);
    memset(lg_result_at(j->launch, i, index, size), 0xff, size * lg_dtype_size(j->dtype));
  }
  return spoilt || j->n == 0 ? NULL : status;
}

static void find_singular_values(const job *j, int64_t index, char *work) {
  int *status = screen(j, index);
  if (!status) return;
  int64_t n = j->n;
  j->lapack->gesdd(
      "S", &j->m, &j->n, matrix_at(j, index), &j->m, lg_result_at(j->launch, 1, index, n),
      lg_result_at(j->launch, 0, index, j->m * n), &j->m, lg_result_at(j->launch, 2, index, n * n),
      &j->n, work, &j->work_size, lg_element(work, j->dtype, j->work_size), status, 1);
}

LG_CPU_KERNEL(svd) {
  const lg_array *a = launch->inputs[0];
  size_t bytes = lg_array_size(a) * lg_dtype_size(a->dtype) + 1;
  void *copy = lg_allocate(launch->device, bytes);
  if (!copy) return false;
  job j;
  double n = (double)LG_SIZE(a, -1);
  bool done = begin(&j, launch, 0, copy) &&
              run(&j, find_singular_values, (4 * n + 7 + 3 * BLOCK) * n + j.m, (int64_t)8 * j.n);
  lg_deallocate(launch->device, copy, bytes);
  return done;
}

static void find_eigenvalues(const job *j, int64_t index, char *work) {
  int *status = screen(j, index);
  if (!status) return;
  j->lapack->syevd("V", "L", &j->n, matrix_at(j, index), &j->n,
                   lg_result_at(j->launch, 0, index, j->n), work, &j->work_size,
                   lg_element(work, j->dtype, j->work_size), &j->integer_count, status, 1, 1);
}

LG_CPU_KERNEL(eigh) {
  job j;
  return begin(&j, launch, 0, launch->outputs[1]->data) &&
         run(&j, find_eigenvalues, (2.0 * j.n + 6 + BLOCK) * j.n + 2 * BLOCK * BLOCK,
             3 + (int64_t)5 * j.n);
}
