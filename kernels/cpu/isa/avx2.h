// AVX2 with FMA and F16C: 16 registers of 32 bytes. baseline.h explains these names.
#pragma once

#include <immintrin.h>

#define LG_VECTOR_BYTES 32
#define LG_PANEL_VECTORS 2
#define LG_NARROW_TILE_ROWS 8
#define LG_DOT_ROWS 2

#define LG_INTRINSIC_f32(name) _mm256_##name##_ps
#define LG_INTRINSIC_f64(name) _mm256_##name##_pd

#define LG_ISA_MULTIPLY_ADD(a, b, c) TYPED(LG_INTRINSIC)(fmadd)(a, b, c)
// There is a masked store too, but on AMD it is slower than the portable code.
#define LG_ISA_LOAD_PART(from, count) \
  TYPED(LG_INTRINSIC)(maskload)(from, (__m256i)(TYPED(lg_count_lanes)() < (count)))

#define LG_ISA_LOAD_F32_AS_F64(from) _mm256_cvtps_pd(_mm_loadu_ps(from))
#define LG_ISA_LOAD_F16(from) _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from)))
#define LG_ISA_LOAD_BF16(from) \
  (__m256) _mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(from))), 16)
#define LG_ISA_STORE_F16(to, value) \
  _mm_storeu_si128((void *)(to), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))

#define LG_ISA_VECTOR_REGISTER "x"
#define LG_ISA_MULTIPLY_PAIRS(a, b) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))

#define LG_ISA_STREAM _mm256_stream_ps
#define LG_ISA_STREAM_WORD _mm_stream_si32
#define LG_ISA_END_STREAMS _mm_sfence
