// A scan of adjacent float32 elements, which reads memory in order. Recursive doubling (Kogge and
// Stone, 1973) composes each step with those before it until it spans a vector, so each lane
// follows from the same lane of the vector before. It works in float64, whose range holds the
// product of a vector's factors.
#pragma once

#include "vector.h"

enum { WIDE_LANES = LG_VECTOR_BYTES / sizeof(double), LEVELS = __builtin_ctz(WIDE_LANES) };
enum { LINE_STEPS = 64 / sizeof(float), STEPS_AHEAD = 512 };
typedef float narrow_vector __attribute__((vector_size(LG_VECTOR_BYTES / 2)));

// Each lane takes the one `distance` below it, from `before` where `value` has none. `before` then
// becomes `value`.
LG_INLINE lg_vector_f64 delay_lanes(lg_vector_f64 value, lg_vector_f64 *before, int distance) {
  lg_lane_numbers_f64 from = lg_count_lanes_f64() - distance;
  lg_vector_f64 delayed = lg_shuffle_f64(value, *before, from & (2 * WIDE_LANES - 1));
  *before = value;
  return delayed;
}

// y = factor * y + term, where either may be absent.
typedef struct vector_scan {
  float *y;  // NULL for a summary, which finds the gain instead
  const float *factors, *terms;
  const float *also_read;  // what the caller will read next, in step with `y`
  bool multiplies, adds;
  int way;  // 1 or -1
} vector_scan;

typedef struct vector_state {
  lg_vector_f64 carry, gain, a_before[LEVELS], b_before[LEVELS];
} vector_state;

LG_INLINE void scan_vector(vector_scan s, int64_t step, vector_state *v) {
  int64_t i = s.way > 0 ? step : 1 - WIDE_LANES - step;
  lg_vector_f64 a = s.multiplies ? lg_load_f32_as_f64(s.factors + i) : lg_splat_f64(1);
  lg_vector_f64 b = s.adds ? lg_load_f32_as_f64(s.terms + i) : lg_splat_f64(-0.0);
  LG_UNROLL for (int level = 0; level < LEVELS; level++) {
    int distance = s.way * (1 << level);
    if (s.adds) b = lg_multiply_add_f64(a, delay_lanes(b, &v->b_before[level], distance), b);
    if (s.multiplies) a *= delay_lanes(a, &v->a_before[level], distance);
  }
  v->carry = s.multiplies && s.adds ? lg_multiply_add_f64(a, v->carry, b) : a * v->carry + b;
  narrow_vector result = __builtin_convertvector(v->carry, narrow_vector);
  if (s.y) memcpy(s.y + i, &result, sizeof result);
  if (!s.y) v->gain *= a;
}

// The summary of a sum or of a product, whose steps can be taken in any order.
LG_INLINE bool reduce_vectors(vector_scan s, int64_t count, double *total) {
  enum { PARTS = LINE_STEPS / WIDE_LANES };
  const float *x = (s.adds ? s.terms : s.factors) + (s.way > 0 ? 0 : 1 - count);
  lg_vector_f64 parts[PARTS];
  LG_UNROLL for (int k = 0; k < PARTS; k++) parts[k] = lg_splat_f64(s.adds ? -0.0 : 1);
  for (; count > 0; count -= LINE_STEPS, x += LINE_STEPS) {
    __builtin_prefetch(x + (ptrdiff_t)s.way * 2 * STEPS_AHEAD, 0, 2);
    LG_UNROLL for (int64_t k = 0; k < PARTS; k++) {
      lg_vector_f64 value = lg_load_f32_as_f64(x + k * WIDE_LANES);
      parts[k] = s.adds ? parts[k] + value : parts[k] * value;
    }
  }
  for (int i = 0; i < LINE_STEPS; i++) {
    double part = parts[i / WIDE_LANES][i % WIDE_LANES];
    *total = s.adds ? *total + part : *total * part;
  }
  return isfinite(*total);
}

// `count` is a multiple of WIDE_LANES. `state` holds the carry, and the gain: the product of the
// factors. False if a value is not finite.
LG_INLINE bool scan_vectors(vector_scan s, int64_t count, double state[2]) {
  if (!s.y && s.adds != s.multiplies && count % LINE_STEPS == 0)
    return reduce_vectors(s, count, state);
  vector_state v = {.carry = lg_splat_f64(state[0]), .gain = lg_splat_f64(state[1])};
  LG_UNROLL for (int level = 0; level < LEVELS; level++) {
    v.a_before[level] = lg_splat_f64(1), v.b_before[level] = lg_splat_f64(-0.0);
  }
  int64_t step = 0;
  for (; step + LINE_STEPS <= count; step += LINE_STEPS) {
    if (s.multiplies) __builtin_prefetch(s.factors + s.way * (step + STEPS_AHEAD), 0, 2);
    if (s.adds) __builtin_prefetch(s.terms + s.way * (step + STEPS_AHEAD), 0, 2);
    if (s.also_read) __builtin_prefetch(s.also_read + s.way * (step + STEPS_AHEAD), 0, 2);
    LG_UNROLL for (int i = 0; i < LINE_STEPS; i += WIDE_LANES) scan_vector(s, step + i, &v);
  }
  for (; step < count; step += WIDE_LANES) scan_vector(s, step, &v);
  int last = s.way > 0 ? WIDE_LANES - 1 : 0;
  state[0] = v.carry[last], state[1] = v.gain[last];
  return isfinite(lg_sum_lanes_f64(v.carry));
}
