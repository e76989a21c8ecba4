// What ops and rules are written with, besides binding.h. Dimensions here are negative, so these
// and the public functions take the same ones. All pass a NULL tensor through.
#pragma once

#include "complex_numbers.h"
#include "core/views.h"
#include "ops/op.h"

// ---- Arguments

// Turns a user's dimension into a negative one. A 0-d tensor counts as having one dimension.
bool lg_resolve_dim(const lg_tensor *x, int64_t *dim);
// The same, but a 0-d tensor has none.
bool lg_resolve_real_dim(const lg_tensor *x, int64_t *dim);
// A list of them, with none twice.
bool lg_resolve_dims(const lg_tensor *x, const int64_t *dims, int count, lg_dims *set);
// Turns a user's position into one that counts from 0.
bool lg_resolve_position(int64_t *position, int64_t size);
bool lg_check_float(const lg_tensor *x);
bool lg_check_inexact(const lg_tensor *x);
bool lg_check_same_dtype(const lg_tensor *a, const lg_tensor *b);
// A vector of `size` elements, or the number 0 for none.
bool lg_check_bias(const lg_operand *bias, int64_t size);

// ---- Elementwise

// Parsed once, as by lg_formula_parse.
#define LG_FORMULA(name, inputs, text)            \
  __extension__({                                 \
    static _Atomic(const lg_formula *) parsed;    \
    lg_formula_once(&parsed, name, inputs, text); \
  })
const lg_formula *lg_formula_once(_Atomic(const lg_formula *) *parsed, const char *name,
                                  const char *inputs, const char *text);
const lg_formula *lg_scalar_formula(lg_scalar_op_id op);
// One fused, differentiable pass: LG_MAP("g y", "g * y * (1 - y)", g, y).
#define LG_MAP(inputs, text, ...) lg_map(LG_FORMULA(NULL, inputs, text), LG_LIST(__VA_ARGS__))

// lg_map with no promotion: it calculates as `dtype` does.
lg_tensor *lg_map_as(const lg_formula *formula, lg_dtype dtype, lg_dtype result_dtype,
                     lg_device *device, lg_operand *const *inputs, int count);
lg_tensor *lg_row_major_copy(lg_tensor *x);
lg_tensor *lg_plus(lg_operand *a, lg_operand *b);
// Unlike other functions, this takes a NULL `sum` as zero, and not as a failure.
lg_tensor *lg_accumulate(lg_tensor *sum, lg_tensor *term);
// The dtype that elementwise ops give these operands.
lg_dtype lg_promote_operands(lg_operand *const *operands, int count);
// The parameters of a map: the dtypes and device that `formula` takes from its inputs.
bool lg_plan_map(const lg_formula *formula, lg_operand *const *inputs, int count,
                 lg_map_params *params);
// Half types as float32, for a composite to calculate in.
lg_tensor *lg_widen(lg_tensor *x);

// ---- Shapes

// One element, expanded.
lg_tensor *lg_constant(const lg_type *type, double value);
lg_tensor *lg_broadcast_to(lg_tensor *x, const int64_t *shape, int ndim);
// A new first dimension, expanded to `size`.
lg_tensor *lg_repeat_in_front(lg_tensor *x, int64_t size);
// Undoes broadcasting.
lg_tensor *lg_sum_to(lg_tensor *x, const int64_t *shape, int ndim);
// These, lg_broadcast_to and lg_sum_to give `x` itself if it has that shape already.
lg_tensor *lg_reshape_to(lg_tensor *x, const int64_t *shape, int ndim);
lg_tensor *lg_at_least_1d(lg_tensor *x);
// Gives the last `replaced` dimensions the new `shape`.
lg_tensor *lg_reshape_last(lg_tensor *x, int replaced, const int64_t *shape, int ndim);
// Joins the dimensions from `first` to `last` into one.
lg_tensor *lg_flatten_dims(lg_tensor *x, int64_t first, int64_t last);
// Removes a dimension of size 1.
lg_tensor *lg_squeeze(lg_tensor *x, int64_t dim);
lg_tensor *lg_move_dim(lg_tensor *x, int64_t dim, int64_t to);
static inline lg_tensor *lg_transposed(lg_tensor *x) { return lg_transpose(x, -1, -2); }
// `length` positions from `start`, which counts from 0.
lg_tensor *lg_take_range(lg_tensor *x, int64_t dim, int64_t start, int64_t length, int64_t step);
// The transpose of lg_take_range: `x` spread among zeros, `size` in all.
lg_tensor *lg_unslice(lg_tensor *x, int64_t dim, int64_t size, int64_t start, int64_t step);
// Moves each element one place on, or back, and puts `fill` in the gap.
lg_tensor *lg_shift(lg_tensor *x, int64_t dim, bool backwards, double fill);
// 1, 2, ..., length along `dim`, with dimensions of size 1 after it.
lg_tensor *lg_iota_along(int64_t dim, int64_t length, lg_device *device);

// The parameters of views, which have no kernel to state them. A permutation's dimension -1 - i is
// its input's sources[i], and those further in front stay.
typedef struct lg_permute_params {
  int8_t sources[LG_MAX_DIMS];
} lg_permute_params;
extern lg_op lg_permute_op;
// Every piece has this length, but the last, which has what is left. Pieces of length 1 may drop
// the dimension.
typedef struct lg_split_params {
  int64_t dim, length, drops;
} lg_split_params;

// ---- Primitives that rules share

// Keeps the reduced dimensions, with size 1.
lg_tensor *lg_reduce(lg_tensor *x, lg_dims dims, lg_reduction reduction);
// For each element, the product of those before it. A zero among them wins over an overflow.
lg_tensor *lg_products_before(lg_tensor *x, int64_t dim, bool reverse);
// `index` is int64, with the sizes of `x` outside `dim`. `caller` names the op in a late error.
lg_tensor *lg_gather_for(const char *caller, lg_tensor *x, int64_t dim, lg_tensor *index);

// The vjp of a scatter, or of its write in place.
void lg_scatter_gradient(const lg_rule *rule, lg_tensor **gradients);

// lg_index_select by a vector of int64 positions, and the write of such a result.
lg_tensor *lg_take_positions(const char *caller, lg_tensor *x, int64_t dim, lg_tensor *positions);
bool lg_put_positions(lg_tensor *target, int64_t dim, lg_tensor *positions, lg_tensor *source);

typedef struct lg_watch_params {
  char name[64];
} lg_watch_params;
extern lg_op lg_watch_op;

// The parameters that a user would know. Dimensions count from 1, in a tensor of `ndim`.
struct lg_options;
void lg_list_options(const lg_op *op, const void *params, int ndim, struct lg_options *options);

// Takes `count` draws, and gives the key of the first as a tensor, which lg_key_op makes.
lg_tensor *lg_take_keys(uint64_t count, lg_device *device);
extern lg_op lg_key_op;
static inline lg_map_params lg_key_params(lg_device *device) {
  return (lg_map_params){&lg_identity, device, LG_INT64, LG_INT64};
}

// All three run the "map" kernel. The second gives a row-major result; the third writes.
extern lg_op lg_map_op, lg_contiguous_op, lg_write_op;
// A plain write puts its last input into one target, so it is linear. Only those have rules. The
// second function does any other by calculating the value, and then copying it.
bool lg_is_plain_write(const lg_call *call);
bool lg_write_by_copy(const lg_call *call);
// Aligns mapped and unmapped inputs that broadcast to a result of `ndim` dimensions for each
// example.
bool lg_align_batch(const lg_batch *batch, int ndim);
