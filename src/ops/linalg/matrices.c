#include "ops/linalg/matrices.h"

#include <string.h>

lg_tensor *lg_take_matrix(lg_tensor *a, bool square) {
  if (!lg_check_float(a)) return NULL;
  if (a->ndim < 2 || (square && LG_SIZE(a, -1) != LG_SIZE(a, -2))) {
    return LG_FAIL_NULL("needs a %smatrix, or a batch of them, not shape %s",
                        square ? "square " : "", LG_SHAPE_TEXT(a));
  }
  if ((double)LG_SIZE(a, -1) * (double)LG_SIZE(a, -2) > INT32_MAX) {
    return LG_FAIL_NULL("a matrix must have fewer than 2^31 elements, unlike shape %s",
                        LG_SHAPE_TEXT(a));
  }
  return lg_widen(a);
}

lg_tensor *lg_give_back(lg_tensor *result, const lg_tensor *a) { return lg_cast(result, a->dtype); }

bool lg_infer_per_matrix(const lg_call *call, int output, int ndim, int64_t rows, int64_t columns) {
  const lg_tensor *a = call->inputs[0];
  int64_t shape[LG_MAX_DIMS];
  memcpy(shape, a->shape, sizeof shape);
  shape[a->ndim - 2] = rows, shape[a->ndim - 1] = columns;
  return lg_infer(call, output, a->dtype, shape, a->ndim - 2 + ndim);
}

bool lg_infer_status(const lg_call *call, int output) {
  return lg_infer(call, output, LG_INT32, call->inputs[0]->shape, call->inputs[0]->ndim - 2);
}

void lg_lay_out_by_columns(const lg_call *call) {
  for (int i = 0; i < call->output_count; i++) {
    lg_tensor *output = call->outputs[i];
    if (output->ndim == call->inputs[0]->ndim) output->array = lg_by_columns(output->array);
  }
}

lg_tensor *lg_diagonal_offsets(const lg_tensor *like, int64_t n) {
  if (!like) return NULL;
  lg_tensor *positions = lg_cast(lg_iota(n, like->device), like->dtype);
  return LG_MAP("column row", "column - row", positions, lg_unsqueeze(positions, -1));
}

lg_tensor *lg_eye(const lg_tensor *like, int64_t n) {
  return LG_MAP("offset", "where(offset == 0, 1, offset - offset)", lg_diagonal_offsets(like, n));
}

lg_tensor *lg_triangle(lg_tensor *a, bool upper, bool with_diagonal) {
  if (!a) return NULL;
  return LG_MAP("a offset side least", "where(offset * side >= least, a, 0)", a,
                lg_diagonal_offsets(a, LG_SIZE(a, -1)), lg_integer(upper ? 1 : -1),
                lg_integer(!with_diagonal));
}

bool lg_check_status(lg_tensor *faults, const char *caller, const char *message) {
  return lg_check_none(lg_cast(faults, LG_BOOL), caller, message) &&
         (lg_current_context()->tracer || lg_synchronize(faults->device));
}
