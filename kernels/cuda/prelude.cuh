// What every CUDA kernel starts with. Kernels are built without contraction: write fmaf for it.
// Blocks never wait on each other, and a kernel reports a failure by lg_raise and never traps.
#pragma once

#include "cuda/shared.h"
#include "random.h"

// Starts a kernel, which takes one struct as `args`. The rest is for __launch_bounds__.
#ifndef LG_ENTRY
#if __CUDA_ARCH__ >= 700
#define LG_IN_PLACE __grid_constant__
#else
#define LG_IN_PLACE
#endif
#define LG_ENTRY(name, Args, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const LG_IN_PLACE Args args)
// The block's dynamic shared memory, aligned to 16 bytes.
extern __shared__ __align__(16) char lg_dynamic_shared[];
#endif

#define LG_INLINE_METHOD __device__ __forceinline__
#define LG_UNROLL _Pragma("unroll")
#define LG_NO_UNROLL _Pragma("unroll 1")
#define LG_ALL_LANES 0xffffffffU

template <class T>
LG_INLINE T lg_min(T a, T b) {
  return a < b ? a : b;
}

// For kernels that take one item a thread: `for (lg_i64 i = lg_thread(); i < n; i += lg_threads())`
LG_INLINE lg_i64 lg_thread() { return (lg_i64)blockIdx.x * blockDim.x + threadIdx.x; }
LG_INLINE lg_i64 lg_threads() { return (lg_i64)gridDim.x * blockDim.x; }

// Scalar functions by type: lg_exp(x) is right for a float too.
#define LG_OVERLOAD(name) \
  LG_INLINE float name(float x) { return name##f(x); }
LG_OVERLOAD(lg_exp)
LG_OVERLOAD(lg_log)
LG_OVERLOAD(lg_log1p)
LG_INLINE float lg_fma(float a, float b, float c) { return lg_fmaf(a, b, c); }

#include "cuda/elements.cuh"
#include "cuda/teams.cuh"

// ---- Positions

LG_INLINE lg_u32 lg_divide(lg_u32 n, const lg_extent &by) {
  return (__umulhi(n, by.multiplier) + n) >> by.shift;
}

LG_INLINE lg_i64 lg_divide(lg_i64 n, const lg_extent &by) {
  return (n | by.size) >> 31 ? n / by.size : lg_divide((lg_u32)n, by);
}

// The offsets, in elements, of the walk's first N arrays at a step.
template <int N>
LG_INLINE void lg_locate(const lg_walk &walk, lg_i64 step, lg_i64 (&offsets)[N]) {
  LG_UNROLL for (int i = 0; i < N; i++) offsets[i] = 0;
  LG_NO_UNROLL for (int d = 0; d < (int)walk.ndim; d++) {
    lg_i64 rest = d + 1 < (int)walk.ndim ? lg_divide(step, walk.extents[d]) : 0;
    lg_i64 position = step - rest * walk.extents[d].size;
    LG_UNROLL for (int i = 0; i < N; i++) offsets[i] += position * walk.strides[d][i];
    step = rest;
  }
}

// ---- Failures, which the host sees at its next read

// With a position and a size, the message is that of lg_fail_position.
LG_INLINE void lg_raise(const lg_reporter &reporter, lg_i64 position = 0, lg_i64 size = -1) {
  lg_fault *fault = reporter.fault;
  if (atomicCAS(&fault->raised, 0, 1) != 0) return;
  fault->caller = reporter.caller;
  fault->text = reporter.text;
  fault->position = position;
  fault->size = size;
}
