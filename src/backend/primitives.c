// What the contracts of the core kernels share between devices.
#include "backend/primitives.h"

#include <inttypes.h>

#include "core/error.h"
#include "core/loop.h"

const lg_scalar_op lg_scalar_ops[LG_SCALAR_OP_COUNT] = {
#define LG_SCALAR_OP(name, inputs, kind, value, partials, help) \
  {#name, inputs, LG_KIND_##kind, partials},
#include "elementwise.def"
#undef LG_SCALAR_OP
};

static const lg_step only_input = {.op = LG_STEP_INPUT};
static _Atomic(const struct lg_partial *) identity_partials[1];
const lg_formula lg_identity = {.name = "copy",
                                .kind = LG_KIND_NUMBER,
                                .input_count = 1,
                                .step_count = 1,
                                .result_count = 1,
                                .slot_count = 1,
                                .steps = &only_input,
                                .partials = identity_partials};

bool lg_fail_position(const char *what, int64_t position, int64_t size) {
  return lg_fail("%s %" PRId64 " is out of range for size %" PRId64 "%s", what, position, size,
                 position == 0 ? ": counting starts at 1" : "");
}

bool lg_join_dims(const lg_array *x, const lg_index_params *params, lg_array *table,
                  lg_array *places) {
  *table = *x;
  if (!params->joined) return true;
  int first = x->ndim + params->dim - params->joined;
  *places = *x;
  places->ndim = params->joined + 1, table->ndim -= params->joined;
  for (int d = 0; d < places->ndim; d++)
    places->shape[d] = x->shape[first + d], places->strides[d] = x->strides[first + d];
  for (int d = params->dim + 1; d < 0; d++)
    LG_SIZE(table, d) = LG_SIZE(x, d), LG_STRIDE(table, d) = LG_STRIDE(x, d);
  lg_loop runs;
  lg_loop_init(&runs, (const lg_array *[]){places}, 1, 0, LG_LOGICAL_ORDER);
  table->shape[first] = runs.size;
  table->strides[first] = runs.ndim == 1 ? runs.strides[0][0] : 1;
  return runs.ndim == 1;
}

// Whether `lines` lines of `length` adjacent elements lie apart.
static bool is_lines(int64_t lines, int64_t line_stride, int64_t length, int64_t stride,
                     int64_t *leading) {
  int64_t least = length > 1 ? length : 1;
  bool is_empty = lines == 0 || length == 0;
  *leading = lines > 1 && !is_empty ? line_stride : least;
  return is_empty || ((length == 1 || stride == 1) && *leading >= least);
}

bool lg_is_matrix_layout(const lg_array *a, bool *column_major, int64_t *leading) {
  int64_t rows = LG_SIZE(a, -2), columns = LG_SIZE(a, -1);
  *column_major = !is_lines(rows, LG_STRIDE(a, -2), columns, LG_STRIDE(a, -1), leading);
  return !*column_major || is_lines(columns, LG_STRIDE(a, -1), rows, LG_STRIDE(a, -2), leading);
}
