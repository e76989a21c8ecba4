// Counter-based random numbers: Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). A draw's key,
// scrambled, gives a stream of 32-bit words, four to a block, and each element reads its own part
// of it.
#ifndef LG_RANDOM_H
#define LG_RANDOM_H

#include "scalar.h"

typedef struct lg_random_block {
  lg_u32 words[4];
} lg_random_block;

LG_INLINE lg_random_block lg_philox(lg_u64 key, lg_u64 counter) {
  lg_u32 key0 = (lg_u32)key, key1 = (lg_u32)(key >> 32);
  lg_u32 w0 = (lg_u32)counter, w1 = (lg_u32)(counter >> 32), w2 = 0, w3 = 0;
  for (int pass = 0; pass < 10; pass++) {
    lg_u64 first = (lg_u64)w0 * 0xD2511F53U, second = (lg_u64)w2 * 0xCD9E8D57U;
    w0 = (lg_u32)(second >> 32) ^ w1 ^ key0;
    w1 = (lg_u32)second;
    w2 = (lg_u32)(first >> 32) ^ w3 ^ key1;
    w3 = (lg_u32)first;
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  }
  lg_random_block block = {{w0, w1, w2, w3}};
  return block;
}

// ---- From words to values

// In [0, 1), and exact in a type with `precision` bits: 24 for float32, 11 and 8 for the halves.
LG_INLINE float lg_uniform_of_word(lg_u32 word, int precision) {
  return (float)(lg_i32)(word >> (32 - precision)) * (1.0F / (float)(1 << precision));
}

LG_INLINE double lg_uniform_of_words(const lg_u32 *words) {
  return (lg_i32)(words[0] >> 6) * 0x1p-26 + (lg_i32)(words[1] >> 5) * 0x1p-53;
}

// The Box-Muller transform: two words, or four, give two normal values.
LG_INLINE void lg_normal_pair_f32(const lg_u32 *words, float *pair) {
  float radius = sqrtf(-2 * lg_logf(((float)(lg_i32)(words[0] >> 1) + 0.5F) * 0x1p-31F));
  float angle = (float)(lg_i32)(words[1] << 2) * (3.14159265F * 0x1p-33F);
  pair[0] = radius * lg_turned_sinef(angle, (words[1] >> 30) + 1);
  pair[1] = radius * lg_turned_sinef(angle, words[1] >> 30);
}

LG_INLINE void lg_normal_pair_f64(const lg_u32 *words, double *pair) {
  double radius = sqrt(-2 * lg_log(1 - lg_uniform_of_words(words)));
  double angle = (lg_uniform_of_words(words + 2) - 0.5) * LG_HALF_PI_HIGH_f64;
  pair[0] = radius * lg_turned_sine(angle, words[2] + 1);
  pair[1] = radius * lg_turned_sine(angle, words[2]);
}

// Scales a whole block, read as a fraction, so that even the widest range has no visible bias.
LG_INLINE lg_i64 lg_integer_of_words(const lg_u32 *words, lg_i64 low, lg_i64 high) {
  lg_u64 span = (lg_u64)high - (lg_u64)low + 1;
  if (span == 0) return (lg_i64)((lg_u64)words[3] << 32 | words[2]);
  lg_u64 span_low = (lg_u32)span, span_high = span >> 32, carry = 0;
  for (int i = 0; i < 4; i++) {
    carry = words[i] * span_high + (carry >> 32) + ((words[i] * span_low + (lg_u32)carry) >> 32);
  }
  return (lg_i64)((lg_u64)low + carry);
}

// ---- The element at a row-major position, from 0

LG_INLINE float lg_uniform_f32(lg_u64 key, lg_u64 position, int precision) {
  return lg_uniform_of_word(lg_philox(key, position / 4).words[position % 4], precision);
}

LG_INLINE double lg_uniform_f64(lg_u64 key, lg_u64 position) {
  lg_random_block block = lg_philox(key, position / 2);
  return lg_uniform_of_words(block.words + position % 2 * 2);
}

LG_INLINE float lg_normal_f32(lg_u64 key, lg_u64 position) {
  lg_random_block block = lg_philox(key, position / 4);
  float pair[2];
  lg_normal_pair_f32(block.words + (position & 2), pair);
  return pair[position % 2];
}

LG_INLINE double lg_normal_f64(lg_u64 key, lg_u64 position) {
  lg_random_block block = lg_philox(key, position / 2);
  double pair[2];
  lg_normal_pair_f64(block.words, pair);
  return pair[position % 2];
}

LG_INLINE lg_i64 lg_random_integer(lg_u64 key, lg_u64 position, lg_i64 low, lg_i64 high) {
  lg_random_block block = lg_philox(key, position);
  return lg_integer_of_words(block.words, low, high);
}

// ---- Attention's dropout, which each pass decides again for every pair of a query and a key.
// Philox would cost as much as the attention, so this is two rounds of MurmurHash3's finaliser.

LG_INLINE lg_u32 lg_mix_bits(lg_u32 x) {
  x = (x ^ x >> 16) * 0x85EBCA6BU;
  x = (x ^ x >> 13) * 0xC2B2AE35U;
  return x ^ x >> 16;
}

LG_INLINE lg_u32 lg_dropout_row(lg_u64 seed, lg_u32 query) {
  return lg_mix_bits((lg_u32)seed + query * 0x9E3779B9U) ^ (lg_u32)(seed >> 32);
}

LG_INLINE int lg_dropout_keeps(lg_u32 row, lg_u32 key, float probability) {
  return lg_uniform_of_word(lg_mix_bits(row ^ key * 0xBB67AE85U), 24) >= probability;
}

LG_INLINE double lg_dropout_factor(double probability) {
  return probability < 1 ? 1 / (1 - probability) : 0;
}

#endif
