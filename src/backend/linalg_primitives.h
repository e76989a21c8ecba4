// The contracts of the kernels behind lg.linalg, with the conventions of primitives.h.
//
// Matrices are float32 or float64, with fewer than 2^31 elements each, and all operands have the
// same batch sizes. Unless stated, each output matrix is stored by columns, as LAPACK's are. A
// `status` is an int32 for each matrix, which is 0 where all went well.
#pragma once

#include "backend/primitives.h"

// "lu": input {n, n}, where n may be 0. The first two outputs are for "lu_solve" alone: row-major
// {n, n} and int32 {1, n} that hold what getrf leaves in memory. The third is the determinant, or
// the logarithm of its magnitude, and the fourth its sign.
typedef struct lg_lu_params {
  int64_t log;
} lg_lu_params;

// "solve_triangular": inputs a {n, n}, dense by rows or by columns, and b {n, k}.
// "lu_solve": inputs a, which is not read, b, and the first two outputs of a's "lu", dense by rows.
// Both give the x for which a x = b, or a^T x = b. Batch strides are free.
typedef struct lg_solve_params {
  int16_t transposed, upper, unit_diagonal, unused;
} lg_solve_params;

// These take no parameters.
// "cholesky": input symmetric {n, n}. Outputs the factor, with anything above it, and a status.
// "qr": input {m, n} with m >= n. Outputs q {m, n}, and r {n, n} with anything below it.
// "svd": input {m, n} with m >= n. Outputs u {m, n}, s {n} descending, v^T {n, n} and a status.
// "eigh": input symmetric {n, n}. Outputs values {n} ascending, vectors {n, n} and a status.

static inline int64_t lg_count_matrices(const lg_array *a) {
  return lg_count_elements(a->shape, a->ndim - 2);
}

static inline void *lg_matrix_at(const lg_array *a, int64_t index) {
  int64_t offset = 0;
  for (int d = a->ndim - 3; d >= 0; index /= a->shape[d--]) {
    offset += index % a->shape[d] * a->strides[d];
  }
  return a->data + offset * (int64_t)lg_dtype_size(a->dtype);
}

// What an output holds for one matrix, when that is `size` elements.
static inline void *lg_result_at(const lg_launch *launch, int output, int64_t index, int64_t size) {
  const lg_array *a = launch->outputs[output];
  return a->data + index * size * (int64_t)lg_dtype_size(a->dtype);
}

// The same shape and memory, with each matrix stored by columns and the matrices end to end.
static inline lg_array lg_by_columns(lg_array a) {
  lg_set_row_major(&a);
  LG_STRIDE(&a, -2) = 1;
  LG_STRIDE(&a, -1) = LG_SIZE(&a, -2);
  return a;
}

// How LAPACK, which reads by columns, is to take the first input of "solve_triangular".
static inline lg_solve_params lg_triangle_by_columns(const lg_launch *launch) {
  lg_solve_params params = *(const lg_solve_params *)launch->params;
  if (LG_STRIDE(launch->inputs[0], -2) != 1) params.upper ^= 1, params.transposed ^= 1;
  return params;
}
