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

// Stops the compiler from regrouping a long sum of integers into more terms than it has registers.
#ifdef LG_ISA_VECTOR_REGISTER
#define LG_KEEP_IN_REGISTER(vector) __asm__("" : "+" LG_ISA_VECTOR_REGISTER(vector))
#else
#define LG_KEEP_IN_REGISTER(vector)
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

typedef lg_lane_numbers_f32 lg_vector_i32;
typedef lg_u32 lg_vector_u32 __attribute__((vector_size(LG_VECTOR_BYTES)));
typedef lg_i16 lg_vector_i16 __attribute__((vector_size(LG_VECTOR_BYTES)));
typedef lg_u16 lg_vector_u16 __attribute__((vector_size(LG_VECTOR_BYTES)));

// Each lane gets the dot product of the two pairs of int16 that lie in it.
LG_INLINE lg_vector_i32 lg_multiply_pairs(lg_vector_i16 a, lg_vector_i16 b) {
#ifdef LG_ISA_MULTIPLY_PAIRS
  return (lg_vector_i32)LG_ISA_MULTIPLY_PAIRS(a, b);
#else
  lg_vector_i32 a_low = (lg_vector_i32)((lg_vector_u32)a << 16) >> 16;
  lg_vector_i32 b_low = (lg_vector_i32)((lg_vector_u32)b << 16) >> 16;
  return a_low * b_low + ((lg_vector_i32)a >> 16) * ((lg_vector_i32)b >> 16);
#endif
}

// ---- Instructions that only some processors of a set have. Ask before each use.

// A vector of the 32 bits at `from`, which no arithmetic touches.
LG_INLINE lg_vector_u32 lg_splat_word(const void *from) {
  lg_u32 word;
  memcpy(&word, from, sizeof word);
  return (lg_vector_u32){0} + word;
}

// sums + lg_multiply_pairs(a, b), as one instruction.
#ifdef LG_ISA_ADD_PAIRS
#define lg_has_added_pairs LG_ISA_HAS_ADD_PAIRS
#else
#define lg_has_added_pairs() false
#endif
LG_INLINE lg_vector_i32 lg_add_pairs(lg_vector_i32 sums, lg_vector_i16 a, lg_vector_i16 b) {
#ifdef LG_ISA_ADD_PAIRS
  LG_ISA_ADD_PAIRS(sums, a, b);
  return sums;
#else
  return sums + lg_multiply_pairs(a, b);
#endif
}

// The same for pairs of bfloat16, summed in float32. Subnormal numbers may count as 0.
#ifdef LG_ISA_ADD_BF16_PAIRS
#define LG_MAY_HAVE_BF16_PAIRS true
#define lg_has_bf16_pairs LG_ISA_HAS_BF16_PAIRS
#define lg_add_bf16_pairs(sums, a, b)   \
  ({                                    \
    lg_vector_f32 added = (sums);       \
    LG_ISA_ADD_BF16_PAIRS(added, a, b); \
    added;                              \
  })
#else
#define LG_MAY_HAVE_BF16_PAIRS false
#define lg_has_bf16_pairs() false
#define lg_add_bf16_pairs(sums, a, b) (sums)
#endif

// ---- Loads and stores that convert. Each touches as many elements as its vector has lanes.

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

LG_INLINE lg_vector_f32 lg_load_bf16(const lg_bf16 *from) {
#ifdef LG_ISA_LOAD_BF16
  return LG_ISA_LOAD_BF16(from);
#else
  lg_u16 __attribute__((vector_size(LG_VECTOR_BYTES / 2))) halves;
  memcpy(&halves, from, sizeof halves);
  return (lg_vector_f32)(__builtin_convertvector(halves, lg_vector_u32) << 16);
#endif
}

LG_INLINE void lg_store_f16(lg_f16 *to, lg_vector_f32 value) {
#ifdef LG_ISA_STORE_F16
  LG_ISA_STORE_F16(to, value);
#else
  LG_SIMD for (int i = 0; i < LG_F32_LANES; i++) to[i] = lg_f32_to_f16(value[i]);
#endif
}
