// Atomic sums in each compute type.
#pragma once

LG_INLINE void lg_atomic_add(lg_i64 *sum, lg_i64 x) { atomicAdd((lg_u64 *)sum, (lg_u64)x); }
LG_INLINE void lg_atomic_add(double *sum, double x) { atomicAdd(sum, x); }

// The GPU's float32 atomicAdd flushes subnormals to zero, which matters only for a tiny term.
LG_INLINE void lg_atomic_add(float *sum, float x) {
  if (!(fabsf(x) < 0x1p-100F)) {
    atomicAdd(sum, x);
  } else if (x != 0) {
    lg_u32 seen = 0, expected;
    do {
      expected = seen;
      seen = atomicCAS((lg_u32 *)sum, expected, lg_f32_bits(lg_f32_from_bits(expected) + x));
    } while (seen != expected);
  }
}
