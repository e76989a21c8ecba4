// Kernels over one row-major array: positions, random numbers of DTYPE, and checks.
#include "cuda/generate.h"

#ifdef DTYPE
// The elements that one block of the generator gives.
enum { COUNT = DTYPE == LG_INT64 ? 1 : DTYPE == LG_FLOAT64 ? 2 : 4 };

LG_INLINE void convert(const lg_generate_args &args, const lg_u32 *words, lg_i64 *values) {
  values[0] = lg_integer_of_words(words, args.low, args.high);
}

LG_INLINE void convert(const lg_generate_args &args, const lg_u32 *words, double *values) {
  if (args.normal) return lg_normal_pair_f64(words, values);
  LG_UNROLL for (int j = 0; j < 2; j++) values[j] = lg_uniform_of_words(words + 2 * j);
}

LG_INLINE void convert(const lg_generate_args &args, const lg_u32 *words, float *values) {
  const int precision = lg_element<DTYPE>::digits;
  if (args.normal) {
    LG_UNROLL for (int j = 0; j < 4; j += 2) lg_normal_pair_f32(words + j, values + j);
  } else {
    LG_UNROLL for (int j = 0; j < 4; j++) values[j] = lg_uniform_of_word(words[j], precision);
  }
}

LG_ENTRY(draw, lg_generate_args, LG_BLOCK) {
  const lg_u64 key = lg_scramble(args.key_on_device ? *args.key_on_device : args.key);
  for (lg_i64 i = lg_thread(); i * COUNT < args.count; i += lg_threads()) {
    const lg_random_block block = lg_philox(key, i);
    lg_computed<DTYPE> values[COUNT];
    convert(args, block.words, values);
    if (args.packed) {
      lg_store_pack<DTYPE, COUNT>(args.data, i * COUNT, values);
      continue;
    }
    LG_UNROLL for (int j = 0; j < COUNT; j++) {
      if (i * COUNT + j < args.count) lg_store<DTYPE>(args.data, i * COUNT + j, values[j]);
    }
  }
}

#else
LG_ENTRY(iota, lg_generate_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) ((lg_i64 *)args.data)[i] = i + 1;
}

LG_ENTRY(check, lg_generate_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    if (lg_load<LG_BOOL>(args.data, i)) lg_raise(args.reporter);
  }
}
#endif
