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
#define LG_KEEP_IN_REGISTER(vector) __asm__ volatile("" : "+" LG_ISA_VECTOR_REGISTER(vector))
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
typedef lg_i8 lg_vector_i8 __attribute__((vector_size(LG_VECTOR_BYTES)));
typedef lg_u8 lg_vector_u8 __attribute__((vector_size(LG_VECTOR_BYTES)));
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

// A vector of the 32 bits at `from`, which no arithmetic touches. An argument named `splat` is one.
LG_INLINE lg_vector_u32 lg_splat_word(const void *from) {
  lg_u32 word;
  memcpy(&word, from, sizeof word);
  return (lg_vector_u32){0} + word;
}

// For pairs that will meet many splats: the order that lg_add_arranged_pairs wants.
LG_INLINE lg_vector_i16 lg_arrange_pairs(lg_vector_i16 a) {
#ifdef LG_ISA_ARRANGE_PAIRS
  return (lg_vector_i16)LG_ISA_ARRANGE_PAIRS(a);
#else
  return a;
#endif
}

LG_INLINE lg_vector_i32 lg_add_arranged_pairs(lg_vector_i32 sums, lg_vector_i16 a,
                                              lg_vector_u32 splat) {
#ifdef LG_ISA_ARRANGE_PAIRS
  LG_ISA_ADD_ARRANGED_PAIRS(sums, a, splat);
  return sums;
#else
  return sums + lg_multiply_pairs((lg_vector_i16)splat, a);
#endif
}

// ---- Instructions that only some processors of a set have. Ask before each use.

// lg_add_arranged_pairs, as one instruction.
#ifdef LG_ISA_ADD_PAIRS
#define lg_has_added_pairs LG_ISA_HAS_ADD_PAIRS
#else
#define lg_has_added_pairs() false
#endif
LG_INLINE lg_vector_i32 lg_add_pairs(lg_vector_i32 sums, lg_vector_i16 a, lg_vector_u32 splat) {
#ifdef LG_ISA_ADD_PAIRS
  LG_ISA_ADD_PAIRS(sums, splat, a);
  return sums;
#else
  return lg_add_arranged_pairs(sums, a, splat);
#endif
}

// Each lane of `sums` gains the dot product of the two sets of four int8 that lie in it.
#ifdef LG_ISA_ADD_QUADS
#define LG_MAY_HAVE_QUADS true
#define lg_has_quads LG_ISA_HAS_QUADS
#else
#define LG_MAY_HAVE_QUADS false
#define lg_has_quads() false
#define LG_ISA_ADD_QUADS(sums, a, b) (void)(a), (void)(b)
#define LG_ISA_ADD_SPLAT_QUADS LG_ISA_ADD_QUADS
#endif
LG_INLINE lg_vector_i32 lg_add_quads(lg_vector_i32 sums, lg_vector_i16 a, lg_vector_i16 b) {
  LG_ISA_ADD_QUADS(sums, a, b);
  return sums;
}

LG_INLINE lg_vector_i32 lg_add_splat_quads(lg_vector_i32 sums, lg_vector_i16 a,
                                           lg_vector_u32 splat) {
  LG_ISA_ADD_SPLAT_QUADS(sums, a, splat);
  return sums;
}

// As lg_add_pairs, for pairs of bfloat16 that are summed in float32. Subnormal numbers may count as
// 0, and a sum may round to either neighbour.
#ifdef LG_ISA_ADD_BF16_PAIRS
#define LG_MAY_HAVE_BF16_PAIRS true
#define lg_has_bf16_pairs LG_ISA_HAS_BF16_PAIRS
#define lg_add_bf16_pairs(sums, splat, b)   \
  ({                                        \
    lg_vector_f32 added = (sums);           \
    LG_ISA_ADD_BF16_PAIRS(added, splat, b); \
    added;                                  \
  })
#else
#define LG_MAY_HAVE_BF16_PAIRS false
#define lg_has_bf16_pairs() false
#define lg_add_bf16_pairs(sums, splat, b) (sums)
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
