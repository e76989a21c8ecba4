// Loading and storing elements of any dtype, as the "map" kernel converts them.
#pragma once

// lg_stored<DTYPE> is an element in memory, and lg_computed<DTYPE> its compute type.
template <int DTYPE>
struct lg_element;

LG_INLINE lg_i64 lg_whole(lg_i64 x) { return x; }
LG_INLINE lg_i64 lg_whole(double x) { return lg_f64_to_i64(x); }

typedef lg_i64 lg_compute_INT64;
typedef float lg_compute_FLOAT32;
typedef double lg_compute_FLOAT64;

#define LG_DEFINE_ELEMENT(id, category, precision, compute, Stored, widened, narrowed)          \
  template <>                                                                                   \
  struct lg_element<LG_##id> {                                                                  \
    typedef Stored stored;                                                                      \
    typedef lg_compute_##compute computed;                                                      \
    enum { digits = precision };                                                                \
    LG_INLINE_METHOD static computed widen(Stored x) { return LG_READ_##category(widened(x)); } \
    template <class T>                                                                          \
    LG_INLINE_METHOD static Stored narrow(T x) {                                                \
      return (Stored)narrowed(LG_WRITE_##category(x));                                          \
    }                                                                                           \
  };
#define LG_DTYPE(id, name, category, size, digits, compute, accumulation, promotion, type, widen, \
                 narrow, ...)                                                                     \
  LG_IF_REAL_##category(LG_DEFINE_ELEMENT(id, category, digits, compute, type, widen, narrow))
#include "dtypes.def"
#undef LG_DTYPE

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
  switch (dtype) {
#define LG_DTYPE(id, name, category, ...) \
  LG_IF_REAL_##category(case LG_##id : return lg_convert<T>(lg_load<LG_##id>(data, offset));)
#include "dtypes.def"
#undef LG_DTYPE
  }
  return 0;
}

template <class T>
__device__ void lg_store_any(int dtype, void *data, lg_i64 offset, T value) {
  switch (dtype) {
#define LG_DTYPE(id, name, category, ...) \
  LG_IF_REAL_##category(case LG_##id : return lg_store<LG_##id>(data, offset, value);)
#include "dtypes.def"
#undef LG_DTYPE
  }
}
