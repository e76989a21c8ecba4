// Any processor, through the compiler's own vectors. Each header in this folder is named as its
// entry in the Makefile's ISAS, and states the four sizes below. It may also define any of the
// LG_ISA_ operations that vector.inc, vector.h and stream.c ask for, which otherwise use portable
// code.
#pragma once

#define LG_VECTOR_BYTES 16
// The matrix product's register tiles. One of LG_PANEL_VECTORS vectors (4 at most) has 6 rows, and
// one of at most half that width has LG_NARROW_TILE_ROWS. One of dot products is LG_DOT_ROWS x 4.
#define LG_PANEL_VECTORS 2
#define LG_NARROW_TILE_ROWS 8
#define LG_DOT_ROWS 2

// Every x86-64 has these.
#ifdef __SSE2__
#include <emmintrin.h>
#define LG_ISA_VECTOR_REGISTER "x"
#define LG_ISA_MULTIPLY_PAIRS(a, b) _mm_madd_epi16((__m128i)(a), (__m128i)(b))
#define LG_ISA_STREAM _mm_stream_ps
#define LG_ISA_STREAM_WORD _mm_stream_si32
#define LG_ISA_END_STREAMS _mm_sfence
#endif
