// Loading and storing elements of any dtype, as the "map" kernel converts them.
#pragma once

// lg_stored<DTYPE> is an element in memory, and lg_computed<DTYPE> its compute type.
template <int DTYPE>
struct lg_element;

LG_INLINE lg_i64 lg_whole(lg_i64 x) { return x; }
LG_INLINE lg_i64 lg_whole(double x) { return lg_f64_to_i64(x); }

LG_INLINE lg_bf16 lg_round_to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  lg_bf16 half;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
#else
  return lg_f32_to_bf16(x);
#endif
}

// clang-format off
#define LG_EACH_ELEMENT(X)                                                   \
  X(LG_BOOL, lg_u8, lg_i64, x != 0, x != 0)                                  \
  X(LG_UINT8, lg_u8, lg_i64, x, lg_whole(x))                                 \
  X(LG_INT8, lg_i8, lg_i64, x, lg_whole(x))                                  \
  X(LG_INT16, lg_i16, lg_i64, x, lg_whole(x))                                \
  X(LG_INT32, lg_i32, lg_i64, x, lg_whole(x))                                \
  X(LG_INT64, lg_i64, lg_i64, x, lg_whole(x))                                \
  X(LG_FLOAT16, lg_f16, float, lg_f16_to_f32(x), lg_f32_to_f16((float)x))    \
  X(LG_BFLOAT16, lg_bf16, float, lg_bf16_to_f32(x), lg_round_to_bf16((float)x)) \
  X(LG_FLOAT32, float, float, x, x)                                          \
  X(LG_FLOAT64, double, double, x, x)
// clang-format on

#define LG_DEFINE_ELEMENT(DTYPE, Stored, Computed, widened, narrowed)    \
  template <>                                                            \
  struct lg_element<DTYPE> {                                             \
    typedef Stored stored;                                               \
    typedef Computed computed;                                           \
    LG_INLINE_METHOD static Computed widen(Stored x) { return widened; } \
    template <class T>                                                   \
    LG_INLINE_METHOD static Stored narrow(T x) {                         \
      return (Stored)(narrowed);                                         \
    }                                                                    \
  };
LG_EACH_ELEMENT(LG_DEFINE_ELEMENT)

template <int DTYPE>
using lg_stored = typename lg_element<DTYPE>::stored;
template <int DTYPE>
using lg_computed = typename lg_element<DTYPE>::computed;

template <int DTYPE>
LG_INLINE lg_computed<DTYPE> lg_load(const void *data, lg_i64 offset) {
  return lg_element<DTYPE>::widen(((const lg_stored<DTYPE> *)data)[offset]);
}

template <int DTYPE, class T>
LG_INLINE void lg_store(void *data, lg_i64 offset, T value) {
  ((lg_stored<DTYPE> *)data)[offset] = lg_element<DTYPE>::narrow(value);
}

// Between compute types.
template <class To, class From>
LG_INLINE To lg_convert(From x) {
  if constexpr ((To)0.5 == 0) {
    return lg_whole(x);
  } else {
    return (To)x;
  }
}

// ---- N adjacent elements in one access. Their address must be a multiple of their size, or of 16.

template <class Stored, int N>
struct alignas(sizeof(Stored) * N < 16 ? sizeof(Stored) * N : 16) lg_pack {
  Stored items[N];
};

template <int DTYPE, int N, class T>
LG_INLINE void lg_load_pack(const void *data, lg_i64 offset, T *values) {
  auto pack = *(const lg_pack<lg_stored<DTYPE>, N> *)((const lg_stored<DTYPE> *)data + offset);
  LG_UNROLL for (int i = 0; i < N; i++) {
    values[i] = lg_convert<T>(lg_element<DTYPE>::widen(pack.items[i]));
  }
}

template <int DTYPE, int N, class T>
LG_INLINE void lg_store_pack(void *data, lg_i64 offset, const T *values) {
  lg_pack<lg_stored<DTYPE>, N> pack;
  LG_UNROLL for (int i = 0; i < N; i++) pack.items[i] = lg_element<DTYPE>::narrow(values[i]);
  auto *to = (decltype(pack) *)((lg_stored<DTYPE> *)data + offset);
#ifdef __CUDA_ARCH__
  // The compiler splits a plain store that is in a loop.
  if constexpr (sizeof pack == 16) {
    uint4 words;
    memcpy(&words, &pack, sizeof words);
    return __stwb((uint4 *)to, words);
  }
#endif
  *to = pack;
}

// ---- With the dtype chosen at run time, so that one build of a kernel serves them all

template <class T>
__device__ T lg_load_any(int dtype, const void *data, lg_i64 offset) {
#define LG_LOAD_CASE(DTYPE, ...) \
  case DTYPE: return lg_convert<T>(lg_load<DTYPE>(data, offset));
  switch (dtype) { LG_EACH_ELEMENT(LG_LOAD_CASE) }
  return 0;
}

template <class T>
__device__ void lg_store_any(int dtype, void *data, lg_i64 offset, T value) {
#define LG_STORE_CASE(DTYPE, ...) \
  case DTYPE: return lg_store<DTYPE>(data, offset, value);
  switch (dtype) { LG_EACH_ELEMENT(LG_STORE_CASE) }
}
