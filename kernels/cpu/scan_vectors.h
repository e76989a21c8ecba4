// A scan of adjacent float32 elements, which reads memory in order. Each vector is scanned in
// registers (Hillis and Steele, 1986) and then combined with the carry. It works in float64, whose
// range holds the product of a vector's factors.
#pragma once

#include "vector.h"

enum { WIDE_LANES = LG_VECTOR_BYTES / sizeof(double) };
typedef float narrow_vector __attribute__((vector_size(LG_VECTOR_BYTES / 2)));

// Each lane takes the one `distance` below it, or `fill`.
LG_INLINE lg_vector_f64 move_lanes(lg_vector_f64 value, int distance, double fill) {
  lg_lane_numbers_f64 from = lg_count_lanes_f64() - distance;
  return lg_shuffle_f64(value, lg_splat_f64(fill), from & (2 * WIDE_LANES - 1));
}

// y = factor * y + term, where either may be absent, over whole vectors. `way` is 1 or -1. `state`
// holds the carry, and the product of the factors.
LG_INLINE void scan_vectors(float *y, const float *factors, const float *terms, bool multiplies,
                            bool adds, int way, int64_t count, double state[2]) {
  lg_vector_f64 carry = lg_splat_f64(state[0]), gain = lg_splat_f64(state[1]);
  lg_lane_numbers_f64 last = (lg_lane_numbers_f64){0} + (way > 0 ? WIDE_LANES - 1 : 0);
  for (int64_t i = way > 0 ? 0 : 1 - WIDE_LANES; count > 0; count--, i += way * WIDE_LANES) {
    lg_vector_f64 a = multiplies ? lg_load_f32_as_f64(factors + i) : lg_splat_f64(1);
    lg_vector_f64 b = adds ? lg_load_f32_as_f64(terms + i) : lg_splat_f64(-0.0);
    LG_UNROLL for (int level = 0; level < __builtin_ctz(WIDE_LANES); level++) {
      if (adds) b = lg_multiply_add_f64(a, move_lanes(b, way * (1 << level), -0.0), b);
      if (multiplies) a *= move_lanes(a, way * (1 << level), 1);
    }
    narrow_vector result = __builtin_convertvector(lg_multiply_add_f64(a, carry, b), narrow_vector);
    memcpy(y + i, &result, sizeof result);
    if (multiplies) a = lg_shuffle_f64(a, a, last), gain *= a;
    carry = lg_multiply_add_f64(a, carry, lg_shuffle_f64(b, b, last));
  }
  state[0] = carry[0], state[1] = gain[0];
}
