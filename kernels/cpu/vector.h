// Vectors as wide as the instruction set allows, for the few loops that compilers do not vectorise.
#pragma once

#include "tile.h"

#if defined(__AVX512F__)
#define LG_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define LG_VECTOR_BYTES 32
#else
#define LG_VECTOR_BYTES 16
#endif

#if LG_VECTOR_BYTES > 16
#include <immintrin.h>
#endif

// In a template: the vector of T, and how many elements it holds.
#define LG_VECTOR TYPED(lg_vector)
#define LG_LANES ((int)(LG_VECTOR_BYTES / sizeof(T)))

typedef int32_t lg_lane_number_f32;
typedef int64_t lg_lane_number_f64;
#define LG_INTRINSIC_f32(name) name##_ps
#define LG_INTRINSIC_f64(name) name##_pd

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/vector.inc"
#include "each_type.h"
