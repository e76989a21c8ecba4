// Functions that are calculated in float64 for both float types.
#ifndef LG_SCALAR_WIDE_H
#define LG_SCALAR_WIDE_H

// MinGW's own sin and cos use the x87's short pi, and its pow multiplies out a whole exponent.
// Both lose digits, so these come from the system's DLL.
#ifdef __MINGW32__
extern double (*const __imp_sin)(double), (*const __imp_cos)(double);
extern double (*const __imp_pow)(double, double);
#define sin(x) __imp_sin(x)
#define cos(x) __imp_cos(x)
#define pow(base, exponent) __imp_pow(base, exponent)
#endif

// sin(pi * x + quarters * pi / 2), with an exact reduction.
LG_INLINE double lg_sin_pi(double x, lg_u32 quarters) {
  double turned = x - 2 * rint(x / 2), rounded = 2 * turned + 0x1.8p52;
  double angle = (2 * turned - (rounded - 0x1.8p52)) * LG_HALF_PI_HIGH_f64;
  return lg_turned_sine(angle, lg_f64_bits(rounded) + quarters);
}

// Powers that are common, and quicker and more exact by their own routes.
#define LG_EACH_QUICK_POWER(X, root)                                           \
  X(first_power, 1, base)                                                      \
  X(second_power, 2, (base * base))                                            \
  X(third_power, 3, (base * base * base))                                      \
  X(inverse_power, -1, 1 / base)                                               \
  X(inverse_root_power, -0.5, base == -LG_INFINITY ? 0 : 1 / (root(base) + 0)) \
  X(half_power, 0.5, base == -LG_INFINITY ? -base : root(base) + 0)

#define LG_RETURN_POWER(name, quick, value) \
  if (exponent == (quick)) return (value);
LG_INLINE double lg_pow(double base, double exponent) {
  LG_EACH_QUICK_POWER(LG_RETURN_POWER, sqrt)
  return pow(base, exponent);
}

#ifdef __CUDACC__
// Most GPUs are slow at float64, and have no need of code that vectorises.
LG_INLINE float lg_sinf(float x) { return sinf(x); }
LG_INLINE float lg_cosf(float x) { return cosf(x); }
LG_INLINE float lg_tanf(float x) { return tanf(x); }
LG_INLINE float lg_hypotf(float a, float b) { return hypotf(a, b); }
LG_INLINE float lg_lgammaf(float x) { return lgammaf(x); }
LG_INLINE float lg_any_powf(float base, float exponent) { return powf(base, exponent); }
#else
// Payne-Hanek range reduction: |x| modulo pi / 2, for any x. For a large x, the leading pieces of 2
// / pi contribute only whole turns, so three pieces from the right place are enough.
LG_INLINE float lg_reduce_anglef(float x, lg_u32 *quarters) {
  double size = fabsf(x), first = LG_QUARTERS_0, second = LG_QUARTERS_1, rest = LG_QUARTERS_FROM_2;
  if (size >= 0x1p53) first = LG_QUARTERS_1, second = LG_QUARTERS_2, rest = LG_QUARTERS_FROM_3;
  if (size >= 0x1p81) first = LG_QUARTERS_2, second = LG_QUARTERS_3, rest = LG_QUARTERS_FROM_4;
  if (size >= 0x1p109) first = LG_QUARTERS_3, second = LG_QUARTERS_4, rest = LG_QUARTERS_FROM_5;
  double high = size * first;
  high -= (high + 0x1.8p54) - 0x1.8p54;
  double rounded = lg_fma(size, second + rest, high) + 0x1.8p52;
  *quarters = (lg_u32)lg_f64_bits(rounded);
  double part = lg_fma(size, rest, lg_fma(size, second, high - (rounded - 0x1.8p52)));
  return (float)(part * LG_HALF_PI_HIGH_f64);
}

LG_INLINE float lg_sinf(float x) {
  lg_u32 quarters;
  float angle = lg_reduce_anglef(x, &quarters);
  return lg_turned_sinef(angle, quarters) * copysignf(1, x);
}

LG_INLINE float lg_cosf(float x) {
  lg_u32 quarters;
  float angle = lg_reduce_anglef(x, &quarters);
  return lg_turned_sinef(angle, quarters + 1);
}

LG_INLINE float lg_tanf(float x) {
  lg_u32 quarters;
  float angle = lg_reduce_anglef(x, &quarters);
  return lg_turned_sinef(angle, quarters) / lg_turned_sinef(angle, quarters + 1) * copysignf(1, x);
}

LG_INLINE float lg_hypotf(float a, float b) {
  float length = (float)sqrt((double)a * a + (double)b * b);
  return lg_isinff(a) | lg_isinff(b) ? LG_INFINITY : length;
}

// Stirling's series, 8 steps further out; and below 0, the reflection formula.
LG_INLINE float lg_lgammaf(float x) {
  double size = fabsf(x), near = lg_at_most(size, 8), far = size < 8 ? size + 8 : size;
  double pair = near * (near + 7), steps = pair * (pair + 6) * (pair + 10) * (pair + 12);
  double inverse = 1 / far, z = inverse * inverse;
  double series = 1.0 / 1188 + z * (-691.0 / 360360 + z * (1.0 / 156));
  series = 1.0 / 12 + z * (-1.0 / 360 + z * (1.0 / 1260 + z * (-1.0 / 1680 + z * series)));
  double stirling = (far - 0.5) * (lg_log(far) - 1) + 0.4189385332046727 + series * inverse;
  double reflection = size * fabs(lg_sin_pi(size, 0)) * (0.5 / LG_HALF_PI_HIGH_f64);
  steps = size < 8 ? steps : 1;
  double divisor = x < 0 ? reflection / steps : steps;
  float result = (float)((x < 0 ? -stirling : stirling) - lg_log(divisor));
  return (x == 1) | (x == 2) ? 0 : lg_isinff(x) ? LG_INFINITY : result;
}

LG_INLINE float lg_any_powf(float base, float exponent) {
  float size = fabsf(base), power = (float)lg_exp2(exponent * lg_log2(size));
  int whole = truncf(exponent) == exponent, even = 2 * truncf(exponent / 2) == exponent;
  power = (exponent == 0) | (size == 1) ? 1 : power;
  power = whole & !even ? copysignf(power, base) : power;
  return (base < 0) & (base > -LG_INFINITY) & !whole ? LG_NAN : power;
}
#endif

#define LG_CHOOSE_POWER(name, quick, value) exponent == (float)(quick) ? (float)(value):
LG_INLINE float lg_powf(float base, float exponent) {
  return LG_EACH_QUICK_POWER(LG_CHOOSE_POWER, sqrtf) lg_any_powf(base, exponent);
}

// Up to this size, Cody-Waite range reduction by a few pieces of pi / 2 is accurate enough.
#define LG_SMALL_ANGLE 0x1p20

// sin(|x| + quarters * pi / 2)
LG_INLINE double lg_small_sine(double x, lg_u32 quarters) {
  double rounded = lg_fma(fabs(x), 0.6366197723675814, 0x1.8p52), n = 0x1.8p52 - rounded;
  double angle = lg_fma(n, LG_HALF_PI_1, lg_fma(n, LG_HALF_PI_0, fabs(x)));
  angle = lg_fma(n, LG_HALF_PI_FROM_3, lg_fma(n, LG_HALF_PI_2, angle));
  return lg_turned_sine(angle, lg_f64_bits(rounded) + quarters);
}

LG_INLINE double lg_small_sin(double x) { return lg_small_sine(x, 0) * copysign(1.0, x); }
LG_INLINE double lg_small_cos(double x) { return lg_small_sine(x, 1); }
LG_INLINE double lg_small_tan(double x) { return lg_small_sin(x) / lg_small_cos(x); }
LG_INLINE double lg_sin(double x) { return fabs(x) < LG_SMALL_ANGLE ? lg_small_sin(x) : sin(x); }
LG_INLINE double lg_cos(double x) { return fabs(x) < LG_SMALL_ANGLE ? lg_small_cos(x) : cos(x); }
LG_INLINE double lg_tan(double x) { return fabs(x) < LG_SMALL_ANGLE ? lg_small_tan(x) : tan(x); }
LG_INLINE double lg_hypot(double a, double b) { return hypot(a, b); }
LG_INLINE double lg_lgamma(double x) { return lgamma(x); }

enum { LG_BERNOULLI_TERMS = 9 };

// B(2k + 2) / (2k + 2)!
LG_INLINE double lg_scaled_bernoulli(int k) {
  const double scaled[] = {1.0 / 12,
                           -1.0 / 720,
                           1.0 / 30240,
                           -1.0 / 1209600,
                           1.0 / 47900160,
                           -691.0 / 1307674368000,
                           1.0 / 74724249600,
                           -3617.0 / 10670622842880000.0,
                           43867.0 / 5109094217170944000.0};
  return scaled[k];
}

// The sum over k from 1 of B(2k) / (2k)! * s (s + 1) ... (s + 2k - 2) / x^(2k), with s itself left
// out: the end of the Euler-Maclaurin formula for the sum of (x + k)^-s, for x of s + 10 or more.
LG_FUNCTION double lg_bernoulli_series(double s, double x) {
  double z = 1 / (x * x), term = z, sum = 0;
  for (int k = 0; k < (int)LG_BERNOULLI_TERMS; k++) {
    sum += lg_scaled_bernoulli(k) * term;
    term *= (s + 2 * k + 1) * (s + 2 * k + 2) * z;
  }
  return sum;
}

LG_FUNCTION double lg_digamma(double x) {
  if (x == 0) return -1 / x;
  double from_root = x - LG_DIGAMMA_ROOT_HIGH_f64 - LG_DIGAMMA_ROOT_LOW_f64, sum = 0;
  if (fabs(from_root) < 0.25) return from_root * lg_digamma_fit(from_root);
  if (x < 0) {
    if (x == floor(x)) return LG_NAN;
    sum = -2 * LG_HALF_PI_HIGH_f64 * lg_sin_pi(x, 1) / lg_sin_pi(x, 0);
    x = 1 - x;
  }
  if (x < 10) {
    for (int k = 0; k < 5; k++) sum -= (2 * x + 9) / ((x + k) * (x + (9 - k)));
    x += 10;
  }
  return sum + lg_log(x) - 0.5 / x - lg_bernoulli_series(1, x);
}

LG_FUNCTION double lg_whole_power(double base, int exponent) {
  double power = 1;
  for (; exponent > 0; exponent >>= 1) {
    power *= exponent & 1 ? base : 1;
    base *= base;
  }
  return power;
}

// n! times the sum over k from 0 of (x + k)^-(n + 1), for x > 0. Terms are taken relative to the
// first, so that only the result can leave float64's range.
LG_FUNCTION double lg_scaled_zeta(int n, double x) {
  if (x == LG_INFINITY) return 0;
  double scale = 1, sum = 0, s = n + 1;
  for (int k = 1; k <= n; k++) scale *= k / x;
  int terms = x < s + 10 ? (int)(s + 11 - x) : 0;
  for (int k = 0; k < terms; k++) sum += lg_whole_power(x / (x + k), n + 1);
  double far = x + terms, rest = far / n + 0.5 + s * far * lg_bernoulli_series(s, far);
  return scale * ((sum + lg_whole_power(x / far, n + 1) * rest) / x);
}

enum { LG_MAX_DERIVATIVE = 200 };

LG_FUNCTION double lg_polygamma(double order, double x) {
  if (!(order >= 0 && order <= (int)LG_MAX_DERIVATIVE && order == floor(order))) return LG_NAN;
  int n = (int)order;
  if (n == 0) return lg_digamma(x);
  double sign = n % 2 == 1 ? 1 : -1;
  if (x > 0) return sign * lg_scaled_zeta(n, x);
  if (x != x || x == -LG_INFINITY) return LG_NAN;
  if (x == floor(x)) return sign * LG_INFINITY;
  // The terms above 0, then those below as the difference of two endless sums.
  double both = sign * lg_scaled_zeta(n, x - floor(x)) + lg_scaled_zeta(n, ceil(x) - x);
  return both - lg_scaled_zeta(n, 1 - x);
}

// K(0) = 1 / (sqrt(pi) erfcx(x)) = x + K(1), and K(n) = n / 2 / (x + K(n + 1)): the tails of a
// continued fraction. Derivatives of erfcx that are written in them do not cancel for a large x.
LG_FUNCTION double lg_erfc_fraction(double order, double x) {
  if (!(order >= 0 && order <= (int)LG_MAX_DERIVATIVE)) return LG_NAN;
  int n = (int)order;
  double tail = 0;
  if (n > 0 && x > 2) {
    for (int k = n + 10 + (int)(60 / x + 120 / (x * x)); k >= n; k--) tail = 0.5 * k / (x + tail);
    return tail;
  }
  tail = 0.5641895835477563 / lg_erfcx(x);
  for (int k = 0; k < n; k++) tail = (k == 0 ? tail : 0.5 * k / tail) - x;
  return tail;
}

#endif
