// Exponentials, logarithms and what is built from them: a template for each_type.h. Nothing here
// branches or calls the maths library, so loops over these functions vectorise.

#define BITS TYPED(lg_bits)
#define TO_BITS LG_PICK(lg_f32_bits, lg_f64_bits)
#define FROM_BITS LG_PICK(lg_f32_from_bits, lg_f64_from_bits)
#define FRACTION_BITS LG_PICK(23, 52)
// Adding this rounds to a whole number, and leaves that number in the lowest bits.
#define ROUNDER LG_PICK(0x1.8p23F, 0x1.8p52)

// 2^n * start, where `rounded` is n + ROUNDER and `start` is a power of two.
LG_INLINE T F(lg_scale)(T rounded, T start) {
  return FROM_BITS((TO_BITS(rounded) << FRACTION_BITS) + TO_BITS(start));
}

LG_INLINE T F(lg_expm1_near_zero)(T x) { return F(lg_fma)(x * x, F(lg_exp_fit)(x), x); }

// The p for which exp(x) = 2^n * (1 + p). Stores n + ROUNDER.
LG_INLINE T F(lg_exp_split)(T x, T *rounded) {
  *rounded = F(lg_fma)(x, TYPED(LG_LOG2_E_HIGH), ROUNDER);
  T n = *rounded - ROUNDER;
  T rest = F(lg_fma)(n, -TYPED(LG_LN2_HIGH), x);
  return F(lg_expm1_near_zero)(F(lg_fma)(n, -TYPED(LG_LN2_LOW), rest));
}

// 2^n * (1 + p) * factor, in two steps since 2^n may be out of range.
LG_INLINE T F(lg_exp_join)(T p, T rounded, T factor) {
  int shrinks = rounded < ROUNDER;
  T scale = F(lg_scale)(rounded, shrinks ? (T)0x1p64 : (T)0x1p-64);
  return F(lg_fma)(p, scale, scale) * (factor * (shrinks ? (T)0x1p-64 : (T)0x1p64));
}

// exp(x) * factor, for a factor of 1 or 1/2. Reaching 0 by underflow would be slow, and masks fill
// tensors with -inf, so the factor becomes 0 there.
LG_INLINE T F(lg_exp_times)(T x, T factor) {
  const T least = LG_PICK(-104, -746), most = LG_PICK(90, 711);
  T rounded, p = F(lg_exp_split)(F(lg_at_most)(F(lg_at_least)(x, least), most), &rounded);
  return F(lg_exp_join)(p, rounded, x < least ? 0 : factor);
}

LG_INLINE T F(lg_exp)(T x) { return F(lg_exp_times)(x, 1); }

LG_INLINE T F(lg_exp2)(T x) {
  const T least = LG_PICK(-151, -1076), most = LG_PICK(129, 1025);
  T bounded = F(lg_at_most)(F(lg_at_least)(x, least), most), rounded = bounded + ROUNDER;
  T p = F(lg_expm1_near_zero)((bounded - (rounded - ROUNDER)) * (T)0.6931471805599453);
  return F(lg_exp_join)(p, rounded, x < least ? 0 : 1);
}

LG_INLINE T F(lg_expm1)(T x) {
  T rounded, p = F(lg_exp_split)(F(lg_at_most)(F(lg_at_least)(x, -40), LG_PICK(89, 710)), &rounded);
  T half_scale = F(lg_scale)(rounded, (T)0.5);
  return F(fabs)(x) < (T)0x1p-60 ? x : 2 * F(lg_fma)(p, half_scale, half_scale - (T)0.5);
}

// With x = 2^n * (1 + f), this is n * per_octave + log(1 + f) * per_nat. Each factor has two parts.
LG_INLINE T F(lg_scaled_log)(T x, T per_octave, T per_octave_low, T per_nat, T per_nat_low) {
  const BITS root_half = TO_BITS((T)0.7071067811865476);
  int subnormal = x < LG_PICK(0x1p-126F, 0x1p-1022);
  BITS bits = TO_BITS(x * (subnormal ? (T)0x1p64 : 1)) + (TO_BITS(1) - root_half);
  T n = FROM_BITS((bits >> FRACTION_BITS) + TO_BITS(ROUNDER)) -
        (subnormal ? ROUNDER + LG_PICK(127, 1023) + 64 : ROUNDER + LG_PICK(127, 1023));
  T f = FROM_BITS((bits & (((BITS)1 << FRACTION_BITS) - 1)) + root_half) - 1;
  // log(1 + f) = 2 atanh(s), arranged as f plus a small correction.
  T s = f / (2 + f), z = s * s;
  T correction = s * F(lg_fma)(z, F(lg_log_fit)(z), -f);
  T low = F(lg_fma)(correction, per_nat, F(lg_fma)(n, per_octave_low, f * per_nat_low));
  T result = F(lg_fma)(n, per_octave, F(lg_fma)(f, per_nat, low));
  T special = x == 0 ? (T)-LG_INFINITY : x < 0 ? (T)LG_NAN : x;
  return (x > 0) & (x < LG_INFINITY) ? result : special;
}

LG_INLINE T F(lg_log)(T x) {
  return F(lg_scaled_log)(x, TYPED(LG_LN2_HIGH), TYPED(LG_LN2_LOW), 1, 0);
}

LG_INLINE T F(lg_log2)(T x) {
  return F(lg_scaled_log)(x, 1, 0, TYPED(LG_LOG2_E_HIGH), TYPED(LG_LOG2_E_LOW));
}

LG_INLINE T F(lg_log10)(T x) {
  return F(lg_scaled_log)(x, TYPED(LG_LOG10_2_HIGH), TYPED(LG_LOG10_2_LOW), TYPED(LG_LOG10_E_HIGH),
                          TYPED(LG_LOG10_E_LOW));
}

LG_INLINE T F(lg_log1p)(T x) {
  T sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return sum == 1 ? x : F(lg_log)(sum) + (lost == lost ? lost : 0);
}

LG_INLINE T F(lg_tanh)(T x) {
  T size = F(fabs)(x), z = x * x;
  T rounded, p = F(lg_exp_split)(F(lg_at_most)(2 * size, 40), &rounded);
  T scale = F(lg_scale)(rounded, 1);
  T far = 1 - 2 / F(lg_fma)(p, scale, scale + 1);
  T near = F(lg_fma)(size * z, F(lg_tanh_fit)(z), size);
  return F(copysign)(size < (T)0.65 ? near : far, x);
}

LG_INLINE T F(lg_sigmoid)(T x) {
  T e = F(lg_exp)(-F(fabs)(x)), sum = 1 + e, top = x < 0 ? e : 1;
  T inverse = 1 / sum, estimate = top * inverse;
  // One Newton step, against the sum before it was rounded.
  T residual = F(lg_fma)(-estimate, e, top - estimate);
  return F(lg_fma)(residual, inverse, estimate);
}

LG_INLINE T F(lg_cosh)(T x) {
  T half = F(lg_exp_times)(F(fabs)(x), (T)0.5);
  return half + (T)0.25 / half;
}

LG_INLINE T F(lg_sinh)(T x) {
  T size = F(fabs)(x), grown = F(lg_expm1)(size);
  T result = size < 40 ? (T)0.5 * (grown + grown / (grown + 1)) : F(lg_exp_times)(size, (T)0.5);
  return F(copysign)(result, x);
}

// log(1 + rest), or log(2 * size) where working out `rest` could overflow.
LG_INLINE T F(lg_log1p_or_doubled)(T rest, T size) {
  int huge = size > (T)0x1p30;
  return F(lg_log1p)(huge ? size - 1 : rest) + (huge ? (T)0.6931471805599453 : 0);
}

LG_INLINE T F(lg_asinh)(T x) {
  T size = F(fabs)(x), rest = size + x * x / (1 + F(sqrt)(F(lg_fma)(x, x, 1)));
  return F(copysign)(F(lg_log1p_or_doubled)(rest, size), x);
}

LG_INLINE T F(lg_acosh)(T x) {
  T result = F(lg_log1p_or_doubled)(x - 1 + F(sqrt)((x - 1) * (x + 1)), x);
  return x < 1 ? (T)LG_NAN : result;
}

LG_INLINE T F(lg_atanh)(T x) {
  T size = F(fabs)(x);
  return F(copysign)((T)0.5 * F(lg_log1p)(2 * size / (1 - size)), x);
}

LG_INLINE T F(lg_logaddexp)(T a, T b) {
  T distance = a == b ? 0 : F(fabs)(a - b);
  return (a > b ? a : b) + F(lg_log1p)(F(lg_exp)(-distance));
}

// x * tanh(log(1 + exp(x))), with the logarithm cancelled.
LG_INLINE T F(lg_mish)(T x) {
  T e = F(lg_exp)(F(lg_at_most)(x, 40)), top = e * (e + 2);
  return F(lg_times)(x, top / (top + 2));
}

#undef BITS
#undef TO_BITS
#undef FROM_BITS
#undef FRACTION_BITS
#undef ROUNDER
