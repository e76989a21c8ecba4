// The error function and the normal distribution: a branch-free template for each_type.h.

// exp(x * x * scale), for a power of two as the scale. The square's rounding error would be
// multiplied by the square, so it is put back.
LG_INLINE T F(lg_exp_square)(T x, T scale) {
  T size = F(lg_at_most)(F(fabs)(x), 40), square = size * size;
  T lost = LG_PICK(lg_fmaf, fma)(size, size, -square);
#if defined(__cplusplus) && LG_PICK(1, 0)
  // A GPU has an instruction for 2^x, good to 2 ulp. The error of the change of base is put back
  // too.
  T factor = scale * TYPED(LG_LOG2_E_HIGH), octaves = square * factor;
  T rest = lg_fmaf(square, scale * TYPED(LG_LOG2_E_LOW), lg_fmaf(square, factor, -octaves));
  return exp2f(octaves) * lg_fmaf(lg_fmaf(lost, factor, rest), 0.6931472F, 1);
#else
  return F(lg_exp)(square * scale) * F(lg_fma)(lost, scale, 1);
#endif
}

LG_INLINE T F(lg_erfcx_of_size)(T size) {
  T inverse = 1 / (size + 3);
  T position = size < 3 ? F(lg_fma)(2 * size, inverse, -1) : F(lg_fma)(-6, inverse, 1);
  return inverse * F(lg_erfcx_fit)(position);
}

LG_INLINE T F(lg_erfcx)(T x) {
  T tail = F(lg_erfcx_of_size)(F(fabs)(x));
  return x < 0 ? 2 * F(lg_exp_square)(x, 1) - tail : tail;
}

LG_INLINE T F(lg_erfc)(T x) {
  T tail = F(lg_erfcx_of_size)(F(fabs)(x)) * F(lg_exp_square)(x, -1);
  return x < 0 ? 2 - tail : tail;
}

LG_INLINE T F(lg_erf)(T x) {
  T size = F(lg_at_most)(F(fabs)(x), 6), z = size * size;
  T near = F(lg_fma)(size, F(lg_erf_fit)(z), size);
  T far = F(lg_fma)(-F(lg_erfcx_of_size)(size), F(lg_exp)(-z), 1);
  return F(copysign)(size < 1 ? near : far, x);
}

// The chance that a normal value is above |x|, divided by exp(-x * x / 2).
LG_INLINE T F(lg_scaled_tail)(T x) {
#if defined(__cplusplus) && LG_PICK(1, 0)
  // A GPU's reciprocal is one instruction, good to 1 ulp, where a division takes a dozen.
  T inverse = lg_fmaf(F(fabs)(x), 0.70710678F, 3);
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(inverse));
#else
  inverse = 1 / inverse;
#endif
  return 0.5F * inverse * F(lg_erfcx_fit)(lg_fmaf(-6, inverse, 1));
#else
  return (T)0.5 * F(lg_erfcx_of_size)(F(fabs)(x) * (T)0.7071067811865476);
#endif
}

LG_INLINE T F(lg_ndtr)(T x) {
  T tail = F(lg_scaled_tail)(x) * F(lg_exp_square)(x, (T)-0.5);
  return x > 0 ? 1 - tail : tail;
}

LG_INLINE T F(lg_log_ndtr)(T x) {
  T scaled = F(lg_scaled_tail)(x);
  T above = F(lg_log1p)(-scaled * F(lg_exp_square)(x, (T)-0.5));
  return x > 0 ? above : F(lg_fma)((T)-0.5 * x, x, F(lg_log)(scaled));
}

// The y for which erf(y) = size. `rest` is 1 - size, which the caller may know more exactly.
LG_INLINE T F(lg_erfinv_of_size)(T size, T rest) {
  T w = -F(lg_log)(rest * (1 + size)), root = F(sqrt)(w);
  T tail = root * F(lg_erfinv_tail_fit)(1 / root - (T)0.25);
  T y = size * (w < 6 ? F(lg_erfinv_middle_fit)(w - 3) : tail);
  if (LG_PICK(1, 0)) return y;
  // The fits have float32's precision, and one step of Halley's method triples it.
  T half = F(lg_exp_square)(y, (T)0.5);
  T near = (size - F(lg_fma)(y, F(lg_erf_fit)(y * y), y)) * half * half;
  T far = F(lg_erfcx_of_size)(y) - rest * half * half;
  T step = (T)0.886226925452758 * (size < (T)0.75 ? near : far);
  return rest == 0 ? y : y + step / (1 - y * step);
}

LG_INLINE T F(lg_erfinv)(T x) {
  return F(copysign)(F(lg_erfinv_of_size)(F(fabs)(x), 1 - F(fabs)(x)), x);
}

LG_INLINE T F(lg_ndtri)(T p) {
  T centred = 2 * p - 1, rest = 2 * (centred < 0 ? p : 1 - p);
  return F(copysign)((T)1.4142135623730951 * F(lg_erfinv_of_size)(F(fabs)(centred), rest), centred);
}
