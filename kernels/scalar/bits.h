// Fixed-width types and the conversions between them, the same on every device.
#ifndef LG_SCALAR_BITS_H
#define LG_SCALAR_BITS_H

#ifdef __CUDACC__
#define LG_INLINE __device__ __forceinline__
#define LG_FUNCTION __device__ inline
typedef long long lg_i64;
typedef unsigned long long lg_u64;
#define LG_INFINITY __int_as_float(0x7f800000)
#define LG_NAN __int_as_float(0x7fc00000)
#else
#include <math.h>
#include <stdint.h>
// A call left in a loop would stop it from being vectorised.
#define LG_INLINE static inline __attribute__((always_inline))
#define LG_FUNCTION static inline
typedef int64_t lg_i64;
typedef uint64_t lg_u64;
#define LG_INFINITY INFINITY
#define LG_NAN NAN
#endif

typedef signed char lg_i8;
typedef unsigned char lg_u8;
typedef short lg_i16;
typedef unsigned short lg_u16;
typedef int lg_i32;
typedef unsigned int lg_u32;
typedef lg_u16 lg_f16;
typedef lg_u16 lg_bf16;

#define LG_I64_MAX ((lg_i64)0x7fffffffffffffff)
#define LG_I64_MIN (-LG_I64_MAX - 1)

// For templates over the two float types.
typedef lg_u32 lg_bits_f32;
typedef lg_u64 lg_bits_f64;
#define LG_PICK(float32, float64) TYPED(LG_PICK)(float32, float64)
#define LG_PICK_f32(float32, float64) (float32)
#define LG_PICK_f64(float32, float64) (float64)

#define LG_REINTERPRET(name, To, From) \
  LG_INLINE To name(From value) {      \
    union {                            \
      From from;                       \
      To to;                           \
    } both = {value};                  \
    return both.to;                    \
  }
LG_REINTERPRET(lg_f32_bits, lg_u32, float)
LG_REINTERPRET(lg_f32_from_bits, float, lg_u32)
LG_REINTERPRET(lg_f64_bits, lg_u64, double)
LG_REINTERPRET(lg_f64_from_bits, double, lg_u64)

// a * b + c. Without the instruction, the maths library's exact emulation would take 100 times as
// long, so these round twice.
#if defined(__CUDACC__) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
LG_INLINE float lg_fmaf(float a, float b, float c) { return fmaf(a, b, c); }
LG_INLINE double lg_fma(double a, double b, double c) { return fma(a, b, c); }
#else
LG_INLINE float lg_fmaf(float a, float b, float c) { return (float)((double)a * b + c); }
LG_INLINE double lg_fma(double a, double b, double c) { return a * b + c; }
#endif

// Conversions to the half types round to the nearest, and a tie to even.
#ifdef __CUDACC__
LG_INLINE float lg_f16_to_f32(lg_f16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

LG_INLINE lg_f16 lg_f32_to_f16(float value) {
  lg_f16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

LG_INLINE float lg_round_to_f16(float value) { return lg_f16_to_f32(lg_f32_to_f16(value)); }
#else
LG_INLINE float lg_f16_to_f32(lg_f16 half) {
  lg_u32 size = half & 0x7fffU;
  lg_u32 rebias = size >= 0x7c00 ? 224U << 23 : 112U << 23;
  lg_u32 subnormal = lg_f32_bits((float)(lg_i32)size * 0x1p-24F);
  lg_u32 bits = size < 0x400 ? subnormal : (size << 13) + rebias;
  return lg_f32_from_bits(bits | (half & 0x8000U) << 16);
}

LG_INLINE lg_f16 lg_f32_to_f16(float value) {
  lg_u32 size = lg_f32_bits(value) & 0x7fffffffU;
  lg_u32 normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  // Near 0.5, float32 values are spaced like subnormal float16 ones, so the addition does the
  // rounding.
  lg_u32 subnormal = lg_f32_bits(lg_f32_from_bits(size) + 0.5F) - lg_f32_bits(0.5F);
  lg_u32 half = size < 113U << 23 ? subnormal : normal;
  half = size >= 143U << 23 ? 0x7c00 : half;
  half = size > 255U << 23 ? 0x7e00 : half;
  return (lg_f16)(half | (lg_f32_bits(value) >> 16 & 0x8000));
}

// Rounds to float16 and back. Near `large`, float32 values are spaced like float16 ones near
// `value`.
LG_INLINE float lg_round_to_f16(float value) {
  float size = fabsf(value), large = lg_f32_from_bits(lg_f32_bits(value) & 0x7f800000U) * 0x1p13F;
  large = large < 0.5F ? 0.5F : large;
  return copysignf(size >= 65520 ? LG_INFINITY : size + large - large, value);
}
#endif

LG_INLINE float lg_bf16_to_f32(lg_bf16 half) { return lg_f32_from_bits((lg_u32)half << 16); }

LG_INLINE lg_bf16 lg_f32_to_bf16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  lg_bf16 half;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
#else
  lg_u32 bits = lg_f32_bits(value);
  return (lg_bf16)((value != value ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

// Truncates, then wraps modulo 2^64. Infinities and NaN give 0. Cast the result to wrap it further.
LG_INLINE lg_i64 lg_f64_to_i64(double value) {
  if (fabs(value) < 0x1p63) return (lg_i64)value;
  lg_u64 bits = lg_f64_bits(value);
  lg_u64 shift = (bits >> 52 & 0x7ff) - 1075;
  lg_u64 size = shift < 64 ? (bits << 12 >> 12 | (lg_u64)1 << 52) << shift : 0;
  return (lg_i64)(value < 0 ? 0 - size : size);
}

LG_INLINE lg_i64 lg_f32_to_i64(float value) { return lg_f64_to_i64(value); }

#endif
