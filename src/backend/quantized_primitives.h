// The contracts of the kernels for quantized weights, under the rules of primitives.h. Operands are
// row-major.
//
// A row of weights is cut into blocks of LG_QUANTIZED_BLOCK, and a weight is a signed integer times
// its block's scale. `values` is int8, or uint8 with two 4-bit integers in each byte, the first in
// the low half. `scales` is {..., blocks}, in any float dtype that computes as float32.
//
// "dequantize": inputs the values and the scales; outputs the weights {..., 32 * blocks}, each
//   found in float32.
// "quantized_linear": inputs x {m, k}, in such a dtype too, and the values and scales of n rows of
//   ceil(k / 32) blocks; outputs x times their transpose, {m, n}. k is not 0. A kernel may round x
//   to 16-bit integers with a scale for each block; a row that is not finite may give NaN.
#pragma once

#include "backend/primitives.h"

enum { LG_QUANTIZED_BLOCK = 32 };

static inline int lg_quantized_bits(lg_dtype of_values) { return of_values == LG_INT8 ? 8 : 4; }

typedef struct lg_dequantize_params {
  lg_dtype dtype;  // of the result
} lg_dequantize_params;
