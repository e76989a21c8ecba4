// Checks that ops share.
#include <inttypes.h>

#include "ops/ops.h"

bool lg_resolve_dim(const lg_tensor *x, int64_t *dim) {
  if (!lg_check_tensor(x)) return false;
  int ndim = x->ndim ? x->ndim : 1;
  if (*dim == 0 || *dim > ndim || *dim < -ndim)
    return lg_fail("dimension %" PRId64 " is out of range for shape %s%s", *dim, LG_SHAPE_TEXT(x),
                   *dim ? "" : ": counting starts at 1");
  if (*dim > 0) *dim -= ndim + 1;
  return true;
}

bool lg_resolve_real_dim(const lg_tensor *x, int64_t *dim) {
  return lg_resolve_dim(x, dim) && (x->ndim > 0 || lg_fail("a 0-d tensor has no dimensions"));
}

bool lg_resolve_position(int64_t *position, int64_t size) {
  if (*position == 0 || *position > size || *position < -size)
    return lg_fail_position("index", *position, size);
  *position += *position > 0 ? -1 : size;
  return true;
}

bool lg_check_float(const lg_tensor *x) {
  return lg_check_tensor(x) &&
         (lg_is_float(x->dtype) ||
          lg_fail("expected a floating-point tensor, got %s", lg_dtype_name(x->dtype)));
}

bool lg_check_inexact(const lg_tensor *x) {
  return lg_check_tensor(x) && (lg_is_complex(x->dtype) || lg_check_float(x));
}

bool lg_check_same_dtype(const lg_tensor *a, const lg_tensor *b) {
  return lg_check_tensor(a) && lg_check_tensor(b) &&
         (a->dtype == b->dtype || lg_fail("the dtypes differ: %s and %s", lg_dtype_name(a->dtype),
                                          lg_dtype_name(b->dtype)));
}

bool lg_check_bias(const lg_operand *bias, int64_t size) {
  if (!bias) return false;
  if (lg_is_number(bias)) return lg_number_value(bias) == 0 || lg_fail("a bias is a tensor, or 0");
  return (bias->ndim == 1 && bias->shape[0] == size) ||
         lg_fail("the bias needs shape {%" PRId64 "}, not %s", size, LG_SHAPE_TEXT(bias));
}

static bool infer_nothing(lg_call *call) { return call; }

static const char *label_of_check(const void *params) {
  return ((const lg_check_params *)params)->caller;
}

static lg_op check_op = {.name = "check",
                         .label = label_of_check,
                         .params_size = sizeof(lg_check_params),
                         .flags = LG_OP_EFFECT,
                         .infer = infer_nothing,
                         .accepts = lg_accepts_row_major};

bool lg_check_none(lg_tensor *faults, const char *caller, const char *message) {
  lg_check_params params = {caller, message};
  return lg_apply(&check_op, &params, &faults, 1, NULL, 0);
}

bool lg_resolve_dims(const lg_tensor *x, const int64_t *dims, int count, lg_dims *set) {
  *set = 0;
  for (int i = 0; i < count; i++) {
    int64_t dim = dims[i];
    if (!lg_resolve_dim(x, &dim)) return false;
    if (*set & lg_dim_bit(dim)) return lg_fail("dimension %" PRId64 " is listed twice", dims[i]);
    *set |= lg_dim_bit(dim);
  }
  return true;
}

bool lg_infer_resized(const lg_call *call, int output, const lg_tensor *x, int64_t dim,
                      int64_t size) {
  lg_array resized = x->array;
  LG_SIZE(&resized, dim) = size;
  return lg_infer(call, output, x->dtype, resized.shape, resized.ndim);
}
