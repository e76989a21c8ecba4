// The AVX-512 operations that kernels/cpu/isa/avx512.h uses, in portable C, from Intel's
// descriptions. `make test-emulated` builds the AVX-512 kernels with these.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "scalar.h"

// NOLINTBEGIN
typedef float __m512 __attribute__((vector_size(64)));
typedef double __m512d __attribute__((vector_size(64)));
typedef int32_t __m512i __attribute__((vector_size(64)));
typedef float __m256 __attribute__((vector_size(32)));
typedef uint16_t __m256i __attribute__((vector_size(32)));
typedef int16_t emulated_i16 __attribute__((vector_size(64)));

#define EMULATED static inline __attribute__((always_inline))
// The vector whose lane i is the expression.
#define BY_LANE(Vector, ...)                                                                \
  ({                                                                                        \
    Vector lanes;                                                                           \
    for (unsigned i = 0; i < sizeof lanes / sizeof lanes[0]; i++) lanes[i] = (__VA_ARGS__); \
    lanes;                                                                                  \
  })

// Not inlined, which keeps the build short.
#define FOR_FLOATS(suffix, Vector, T, fma)                                                        \
  static __attribute__((noinline, unused))                                                        \
  Vector _mm512_fmadd_##suffix(Vector a, Vector b, Vector c) {                                    \
    return BY_LANE(Vector, fma(a[i], b[i], c[i]));                                                \
  }                                                                                               \
  static __attribute__((noinline, unused))                                                        \
  Vector _mm512_maskz_loadu_##suffix(unsigned mask, const T *from) {                              \
    return BY_LANE(Vector, mask >> i & 1 ? from[i] : 0);                                          \
  }                                                                                               \
  static __attribute__((noinline, unused)) void _mm512_mask_storeu_##suffix(T *to, unsigned mask, \
                                                                            Vector a) {           \
    for (unsigned i = 0; i < sizeof a / sizeof(T); i++) {                                         \
      if (mask >> i & 1) to[i] = a[i];                                                            \
    }                                                                                             \
  }
FOR_FLOATS(ps, __m512, float, fmaf)
FOR_FLOATS(pd, __m512d, double, fma)

#define _mm256_loadu_ps(from) BY_LANE(__m256, (from)[i])
EMULATED __m256i _mm256_loadu_si256(const void *from) {
  __m256i a;
  return memcpy(&a, from, sizeof a), a;
}
EMULATED void _mm256_storeu_si256(void *to, __m256i a) { memcpy(to, &a, sizeof a); }

#define _mm512_cvtps_pd(a) __builtin_convertvector(a, __m512d)
#define _mm512_cvtepu16_epi32(a) __builtin_convertvector(a, __m512i)
#define _mm512_slli_epi32(a, bits) ((a) << (bits))
#define _MM_FROUND_TO_NEAREST_INT 0
EMULATED __m512 _mm512_cvtph_ps(__m256i a) { return BY_LANE(__m512, lg_f16_to_f32(a[i])); }
EMULATED __m256i _mm512_cvtps_ph(__m512 a, int rounding) {
  (void)rounding;
  return BY_LANE(__m256i, lg_f32_to_f16(a[i]));
}

static __attribute__((noinline, unused)) __m512i _mm512_madd_epi16(__m512i a, __m512i b) {
  emulated_i16 x = (emulated_i16)a, y = (emulated_i16)b;
  return BY_LANE(__m512i, (int32_t)((int64_t)x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1]));
}

// The real one faults on an address that is not a multiple of 64.
EMULATED void _mm512_stream_ps(float *to, __m512 a) {
  if ((uintptr_t)to % 64) __builtin_trap();
  memcpy(to, &a, sizeof a);
}
#define _mm_stream_si32(to, word) (*(to) = (word))
#define _mm_sfence() __atomic_thread_fence(__ATOMIC_SEQ_CST)

EMULATED float emulated_flush(float a) { return fabsf(a) < 0x1p-126F ? copysignf(0, a) : a; }
EMULATED float emulated_add_bf16(float sum, uint32_t a, uint32_t b) {
  float x = emulated_flush(lg_f32_from_bits(a << 16)),
        y = emulated_flush(lg_f32_from_bits(b << 16));
  return emulated_flush(fmaf(x, y, emulated_flush(sum)));
}
// The high halves are added first.
static __attribute__((noinline, unused)) __m512 emulated_dpbf16(__m512 sums, __m512i a, __m512i b) {
  return BY_LANE(__m512,
                 emulated_add_bf16(emulated_add_bf16(sums[i], a[i] >> 16, b[i] >> 16), a[i], b[i]));
}

#define LG_ISA_HAS_ADD_PAIRS() true
#define LG_ISA_ADD_PAIRS(sums, a, b) (sums += _mm512_madd_epi16((__m512i)(a), (__m512i)(b)))
#define LG_ISA_HAS_BF16_PAIRS() true
#define LG_ISA_ADD_BF16_PAIRS(sums, a, b) (sums = emulated_dpbf16(sums, (__m512i)(a), (__m512i)(b)))
// NOLINTEND
