// CUDA's built-ins for the host compiler. This is precompiled, with the kernels' prelude.
#include <math.h>

#pragma GCC visibility push(default)
extern "C" {
#include "standin.h"
}
#pragma GCC visibility pop

#define __device__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __constant__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
// Inlining would only slow the build.
#define always_inline unused
// Makes the prelude call fma, as it does on a card.
#define __FMA__ 1

#define STANDIN_FIRST(first, ...) first
#define LG_ENTRY(name, Args, ...)                                                                \
  static void name##_entry(const Args &args);                                                    \
  extern "C" __attribute__((visibility("default"))) const standin_entry standin_entry_##name = { \
      (void (*)(const void *))name##_entry, sizeof(Args), STANDIN_FIRST(__VA_ARGS__, 0)};        \
  static void name##_entry(const Args &args)

inline void __syncthreads() { standin_meet_block(0); }
inline int __syncthreads_or(int flag) { return standin_meet_block(flag) > 0; }
inline int __syncthreads_count(int flag) { return standin_meet_block(flag); }
inline void __syncwarp(unsigned mask = ~0U) { standin_meet_warp(mask, 0); }

inline int standin_lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  union {
    uint64_t bits;
    T value;
  } both = {0};
  both.value = value;
  int source = (standin_lane() & -width) + (lane & (width - 1));
  both.bits = standin_meet_warp(mask, both.bits)[source];
  return both.value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  return __shfl_sync(mask, value, standin_lane() ^ bits, width);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  int lane = standin_lane() % width;
  return __shfl_sync(mask, value, lane >= delta ? lane - delta : lane, width);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  int lane = standin_lane() % width;
  return __shfl_sync(mask, value, lane + delta < width ? lane + delta : lane, width);
}

inline unsigned __ballot_sync(unsigned mask, int flag) {
  const uint64_t *flags = standin_meet_warp(mask, flag != 0);
  unsigned votes = 0;
  for (int i = 0; i < 32; i++) votes |= (unsigned)(flags[i] == 1) << i;
  return votes & mask;
}
inline int __any_sync(unsigned mask, int flag) { return __ballot_sync(mask, flag) != 0; }
inline int __all_sync(unsigned mask, int flag) { return __ballot_sync(mask, !flag) == 0; }

// One thread runs at a time, so every update is atomic.
template <class T>
T atomicExch(T *to, T value) {
  T old = *to;
  *to = value;
  return old;
}

template <class T>
T atomicAdd(T *to, T value) {
  return atomicExch(to, (T)(*to + value));
}

// As on a card, this one flushes subnormals.
inline float atomicAdd(float *to, float value) {
  auto flush = [](float x) { return fabsf(x) < 0x1p-126F ? 0 : x; };
  return atomicExch(to, flush(flush(*to) + flush(value)));
}

template <class T>
T atomicMax(T *to, T value) {
  return atomicExch(to, *to > value ? *to : value);
}

template <class T>
T atomicMin(T *to, T value) {
  return atomicExch(to, *to < value ? *to : value);
}

template <class T>
T atomicCAS(T *to, T expected, T value) {
  return atomicExch(to, *to == expected ? value : *to);
}

inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// CUDA's overloads. The C++ library has them too, but its templates would double a build's time.
#define STANDIN_UNARY(name) \
  inline float name(float x) { return name##f(x); }
#define STANDIN_BINARY(name) \
  inline float name(float x, float y) { return name##f(x, y); }
// clang-format off
STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(log) STANDIN_UNARY(log2) STANDIN_UNARY(log1p)
STANDIN_UNARY(sqrt) STANDIN_UNARY(rsqrt) STANDIN_UNARY(fabs) STANDIN_UNARY(floor)
STANDIN_UNARY(tanh) STANDIN_BINARY(fmax) STANDIN_BINARY(fmin)
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
// clang-format on

#include "cuda/prelude.cuh"

// These are in the stand-in's library, built once and optimised.
#define STANDIN_SHARE(prefix, T)                                                                   \
  prefix template __attribute__((visibility("default"))) T lg_load_any<T>(int, const void *,       \
                                                                          lg_i64);                 \
  prefix template __attribute__((visibility("default"))) void lg_store_any<T>(int, void *, lg_i64, \
                                                                              T);
#ifndef STANDIN_PREFIX
#define STANDIN_PREFIX extern
#endif
STANDIN_SHARE(STANDIN_PREFIX, float)
STANDIN_SHARE(STANDIN_PREFIX, double)
STANDIN_SHARE(STANDIN_PREFIX, lg_i64)
