// Vectors as wide as the instruction set allows, for the few loops that compilers do not vectorise.
// All that differs between instruction sets is in isa/.
#pragma once

#include "tile.h"

#define LG_QUOTE_NOW(text) #text
#define LG_QUOTE(text) LG_QUOTE_NOW(text)
// clang-format off
#include LG_QUOTE(cpu/isa/LG_ISA.h)  // NOLINT(bugprone-macro-parentheses)
// clang-format on

// AddressSanitizer does not see masked loads and stores, so its build goes without them.
#ifdef __SANITIZE_ADDRESS__
#undef LG_ISA_LOAD_PART
#undef LG_ISA_STORE_PART
#endif

// In a template: the vector of T, and how many elements it holds.
#define LG_VECTOR TYPED(lg_vector)
#define LG_LANES ((int)(LG_VECTOR_BYTES / sizeof(T)))
enum { LG_F32_LANES = LG_VECTOR_BYTES / sizeof(float) };

typedef int32_t lg_lane_number_f32;
typedef int64_t lg_lane_number_f64;

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/vector.inc"
#include "each_type.h"

// Loads and stores that convert. Each touches as many elements as its vector has lanes.

LG_INLINE lg_vector_f64 lg_load_f32_as_f64(const float *from) {
#ifdef LG_ISA_LOAD_F32_AS_F64
  return LG_ISA_LOAD_F32_AS_F64(from);
#else
  float __attribute__((vector_size(LG_VECTOR_BYTES / 2))) value;
  memcpy(&value, from, sizeof value);
  return __builtin_convertvector(value, lg_vector_f64);
#endif
}

LG_INLINE lg_vector_f32 lg_load_f16(const lg_f16 *from) {
#ifdef LG_ISA_LOAD_F16
  return LG_ISA_LOAD_F16(from);
#else
  float values[LG_F32_LANES];
  LG_SIMD for (int i = 0; i < LG_F32_LANES; i++) values[i] = lg_f16_to_f32(from[i]);
  return lg_load_f32(values);
#endif
}

LG_INLINE void lg_store_f16(lg_f16 *to, lg_vector_f32 value) {
#ifdef LG_ISA_STORE_F16
  LG_ISA_STORE_F16(to, value);
#else
  LG_SIMD for (int i = 0; i < LG_F32_LANES; i++) to[i] = lg_f32_to_f16(value[i]);
#endif
}
