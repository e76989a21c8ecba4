// What the ops of lg.linalg share. A matrix is the last two dimensions of a tensor.
#pragma once

#include "backend/linalg_primitives.h"
#include "core/error.h"
#include "ops/ops.h"

// A user's matrix, checked, and in float32 if it has a half type.
lg_tensor *lg_take_matrix(lg_tensor *a, bool square);
// A result in the dtype of the user's `a`.
lg_tensor *lg_give_back(lg_tensor *result, const lg_tensor *a);

// Fails if any of `faults` is not 0. Eagerly it waits for a GPU, so that the error is the call's
// own.
bool lg_check_status(lg_tensor *faults, const char *caller, const char *message);

// An output with the dtype and batch sizes of input 0, and `ndim` further sizes.
bool lg_infer_per_matrix(const lg_call *call, int output, int ndim, int64_t rows, int64_t columns);
bool lg_infer_status(const lg_call *call, int output);
// Outputs with as many dimensions as input 0 are stored by columns.
void lg_lay_out_by_columns(const lg_call *call);

// Each element's column less its row, for masks.
lg_tensor *lg_diagonal_offsets(const lg_tensor *like, int64_t n);
lg_tensor *lg_eye(const lg_tensor *like, int64_t n);
lg_tensor *lg_triangle(lg_tensor *a, bool upper, bool with_diagonal);

typedef enum lg_lu_output {
  LG_FACTORS,
  LG_PIVOTS,
  LG_DETERMINANT,
  LG_SIGN,
  LG_LU_OUTPUTS
} lg_lu_output;
bool lg_lu(lg_tensor *a, bool log, lg_tensor *outputs[LG_LU_OUTPUTS]);
// These leave a singular matrix to give infinities. `lu` is the outputs of lg_lu.
lg_tensor *lg_lu_solve(lg_tensor *a, lg_tensor *const *lu, lg_tensor *b, bool transposed);
lg_tensor *lg_substitute(lg_tensor *a, lg_tensor *b, lg_solve_params params);
// u, s, v^T and the status, of a matrix that is not wide.
bool lg_svd_of_tall(lg_tensor *a, lg_tensor *outputs[4]);
