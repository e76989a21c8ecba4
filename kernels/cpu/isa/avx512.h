// AVX-512 F, DQ, BW and VL: 32 registers of 64 bytes. baseline.h explains these names.
#pragma once

#include <immintrin.h>

#define LG_VECTOR_BYTES 64
#define LG_PANEL_VECTORS 4
#define LG_NARROW_TILE_ROWS 10
#define LG_DOT_ROWS 4

#define LG_INTRINSIC_f32(name) _mm512_##name##_ps
#define LG_INTRINSIC_f64(name) _mm512_##name##_pd

#define LG_ISA_MULTIPLY_ADD(a, b, c) TYPED(LG_INTRINSIC)(fmadd)(a, b, c)
#define LG_ISA_LOAD_PART(from, count) TYPED(LG_INTRINSIC)(maskz_loadu)((1U << (count)) - 1, from)
#define LG_ISA_STORE_PART(to, value, count) \
  TYPED(LG_INTRINSIC)(mask_storeu)(to, (1U << (count)) - 1, value)

#define LG_ISA_LOAD_F32_AS_F64(from) _mm512_cvtps_pd(_mm256_loadu_ps(from))
#define LG_ISA_LOAD_F16(from) _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(from)))
#define LG_ISA_LOAD_BF16(from) \
  (__m512) _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(from))), 16)
#define LG_ISA_STORE_F16(to, value) \
  _mm256_storeu_si256((void *)(to), _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))

#define LG_ISA_MULTIPLY_PAIRS(a, b) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))

// VNNI and BF16, in assembly so that the rest of this build runs without them.
#ifdef __AVX512F__
#define LG_ISA_HAS_ADD_PAIRS() __builtin_cpu_supports("avx512vnni")
#define LG_ISA_ADD_PAIRS(sums, a, b) __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#define LG_ISA_HAS_BF16_PAIRS() __builtin_cpu_supports("avx512bf16")
#define LG_ISA_ADD_BF16_PAIRS(sums, a, b) \
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#define LG_ISA_VECTOR_REGISTER "v"
#endif

#define LG_ISA_STREAM _mm512_stream_ps
#define LG_ISA_STREAM_WORD _mm_stream_si32
#define LG_ISA_END_STREAMS _mm_sfence
