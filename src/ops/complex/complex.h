// Complex numbers, as pairs of real ones. Ops reach these when they meet a complex dtype.
#pragma once

#include "ops/ops.h"

extern lg_op lg_view_as_real_op, lg_view_as_complex_op;

bool lg_any_complex(lg_operand *const *operands, int count);
// Runs a call whose op takes no complex dtype on the real and the imaginary parts, if it is linear.
bool lg_apply_to_parts(lg_call *call);

// As lg_map_as, and lg_row_major_copy.
lg_tensor *lg_complex_map(const lg_map_params *params, lg_operand *const *inputs);
lg_tensor *lg_complex_copy(lg_tensor *z);
// The vjp or the jvp of such a map, by one input.
lg_tensor *lg_complex_partial(const lg_rule *rule, int input, lg_tensor *seed, bool is_tangent);

// The real formula for `formula`. `complex` and `conjugates` have a bit for each input and then the
// result, and each that is complex becomes two. A derivative may use a few ops that users may not.
const lg_formula *lg_lower_formula(const lg_formula *formula, uint32_t complex, uint32_t conjugates,
                                   bool is_derivative);
// The formula of one of the results of `formula`, with the same inputs.
const lg_formula *lg_one_result(const lg_formula *formula, int result);
// Whether an op may give a complex result for real arguments, as the square root does.
bool lg_leaves_reals(int op);

// As lg_reduce with LG_PROD, lg_cumprod and lg_linear_scan. The tensors have one shape and dtype.
lg_tensor *lg_complex_product(lg_tensor *z, lg_dims dims);
lg_tensor *lg_complex_cumprod(lg_tensor *z, int64_t dim);
lg_tensor *lg_complex_linear_scan(lg_tensor *a, lg_tensor *b, int64_t dim, bool reverse);
