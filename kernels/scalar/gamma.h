// The incomplete gamma function and Hurwitz's zeta, in float64 for both float types.
#ifndef LG_SCALAR_GAMMA_H
#define LG_SCALAR_GAMMA_H

// Both expansions of the incomplete gamma function take a few times sqrt(a) terms where x is near
// a, so asymptotic ones take over for a large a.
enum { LG_MAX_GAMMA_TERMS = 10000 };

// The value of an expansion, and its derivative by a.
typedef struct lg_gamma_sum {
  double value, slope;
} lg_gamma_sum;

// The sum over k from 0 of x^k / ((a + 1) ... (a + k)).
LG_FUNCTION lg_gamma_sum lg_gamma_series(double a, double x) {
  lg_gamma_sum sum = {1, 0};
  double term = 1, harmonic = 0;
  for (int k = 1; k < (int)LG_MAX_GAMMA_TERMS && term > 0x1p-55 * sum.value; k++) {
    double inverse = 1 / (a + k);
    term *= x * inverse;
    harmonic += inverse;
    sum.value += term;
    sum.slope -= term * harmonic;
  }
  return sum;
}

// Legendre's continued fraction for Gamma(a, x) * exp(x) / x^a, by Steed's method.
LG_FUNCTION lg_gamma_sum lg_gamma_fraction(double a, double x) {
  double base = x + 1 - a;
  lg_gamma_sum ratio = {1 / base, 1 / (base * base)}, step = ratio, sum = ratio;
  for (int k = 1; k < (int)LG_MAX_GAMMA_TERMS; k++) {
    lg_gamma_sum part = {k * (a - k) * ratio.value, k * (ratio.value + (a - k) * ratio.slope)};
    ratio.value = 1 / (base + 2 * k + part.value);
    ratio.slope = (1 - part.slope) * ratio.value * ratio.value;
    double factor = -part.value * ratio.value;
    step.slope =
        step.slope * factor - step.value * (part.slope * ratio.value + part.value * ratio.slope);
    step.value *= factor;
    sum.value += step.value;
    sum.slope += step.slope;
    if (!(fabs(step.value) + fabs(step.slope) > 0x1p-55 * sum.value)) break;
  }
  return sum;
}

// x^a * exp(-x) / Gamma(a + 1). For a large a, Stirling's series cancels the large terms by hand.
LG_FUNCTION double lg_gamma_weight(double a, double x) {
  if (a < 100) return exp(a * log(x) - x - lgamma(a + 1));
  double gap = (x - a) / a, z = 1 / (a * a);
  double stirling = (1.0 / 12 - z * (1.0 / 360 - z / 1260)) / a;
  return exp(a * ((gap < -0.5 ? log(x / a) : log1p(gap)) - gap) - stirling) /
         sqrt(6.283185307179586 * a);
}

// The regularised P(a, x), or with `upper` 1 - P(a, x).
LG_FUNCTION double lg_incomplete_gamma(double a, double x, int upper) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == LG_INFINITY))) return LG_NAN;
  if (a == 0 || x == LG_INFINITY) return !upper;
  if (x == 0 || a == LG_INFINITY) return upper;
  if (a > 1e5 && fabs(x - a) < 0.1 * a) {  // Temme's uniform expansion (1979)
    double gap = (x - a) / a, half = 0;
    for (int k = 18; k >= 2; k--) half = 1.0 / k - gap * half;
    double eta = gap * sqrt(2 * half), z = eta * sqrt(a / 2);
    double first = 1.0 / 864 + eta * (1.0 / 2835 - eta * 139 / 777600);
    first = -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta * first));
    double second = -1.0 / 540 + eta * (-1.0 / 288 + eta / 378);
    double rest = exp(-z * z) / sqrt(6.283185307179586 * a) * (first + second / a);
    return upper ? 0.5 * lg_erfc(z) + rest : 0.5 * lg_erfc(-z) - rest;
  }
  int below = x < a + 1;
  double tail = below ? lg_gamma_series(a, x).value : a * lg_gamma_fraction(a, x).value;
  tail *= lg_gamma_weight(a, x);
  return below == upper ? 1 - tail : tail;
}

// How t = log(x) moves with a while P(a, x) stays as it is: the implicit reparameterisation
// gradient (Figurnov, Mohamed and Mnih, 2018).
LG_FUNCTION double lg_gamma_slope(double a, double t) {
  if (!(a > 0) || t != t) return LG_NAN;
  double x = lg_exp(t);
  if (x == LG_INFINITY) return 0;
  if (a >= 64 && x > 0.6 * a && x < 1.65 * a) {
    // With r = log(x / a), it is the sum of u(k) / a^(k + 1), where u(0) = r / expm1(r) and
    // u(k + 1) = (u(k)'(r) - u(k)'(0)) / expm1(r). These are the Taylor series of u(1) to u(5).
    const double taylor[5][10] = {
        {1.0 / 6, -1.0 / 12, 1.0 / 120, 1.0 / 360, -1.0 / 2016, -1.0 / 10080, 1.0 / 43200,
         1.0 / 302400, -1.0 / 1064448, -1.0 / 9580032},
        {1.0 / 60, 0, -1.0 / 210, 1.0 / 840, 1.0 / 5040, -1.0 / 10080, -1.0 / 237600,
         19.0 / 3326400},
        {-1.0 / 105, 1.0 / 120, -1.0 / 560, -1.0 / 1680, 67.0 / 221760, 1.0 / 158400,
         -2089.0 / 86486400},
        {-1.0 / 280, 0, 5.0 / 2772, -1.0 / 1386},
        {5.0 / 1386, -1.0 / 252}};
    double r = t - lg_log(a), inverse = 1 / a, sum = 0;
    for (int k = 4; k >= 0; k--) {
      double u = 0;
      for (int j = 9; j >= 0; j--) u = u * r + taylor[k][j];
      sum = (sum + u) * inverse;
    }
    return (sum + (r == 0 ? 1 : r / lg_expm1(r))) * inverse;
  }
  // The series is the quicker, and loses few digits so far past a.
  if (x < a + 2 * sqrt(a) + 3) {
    lg_gamma_sum sum = lg_gamma_series(a, x);
    return (sum.value * (lg_digamma(a + 1) - t) - sum.slope) / a;
  }
  lg_gamma_sum sum = lg_gamma_fraction(a, x);
  return sum.value * (t - lg_digamma(a)) + sum.slope;
}

enum { LG_MAX_ZETA_ORDER = 16, LG_MAX_ZETA_TERMS = 100 };

// The nth derivative by s of the sum over k from 0 of (q + k)^-s, for s > 1 and q > 0.
LG_FUNCTION double lg_positive_zeta(int n, double s, double q) {
  if (q == LG_INFINITY) return 0;
  double sum = 0, x = q;
  for (int k = 1; k <= (int)LG_MAX_ZETA_TERMS && x - 10 < s; k++) {
    sum += pow(x, -s) * (n ? lg_whole_power(-log(x), n) : 1);
    x = q + k;
  }
  if (x - 10 < s) return sum;  // the rest are under exp(-100) of the first
  // The Euler-Maclaurin formula gives the rest as x^-s times `tail`, a Taylor series about s.
  double tail[LG_MAX_ZETA_ORDER + 1], rising[LG_MAX_ZETA_ORDER + 1];
  for (int j = 0; j <= n; j++) {
    tail[j] = j ? -tail[j - 1] / (s - 1) : x / (s - 1);
    rising[j] = j ? 0 : x;
  }
  tail[0] += 0.5;
  for (int k = 0; k < 2 * (int)LG_BERNOULLI_TERMS; k++) {
    for (int j = n; j >= 0; j--) {
      rising[j] = (rising[j] * (s + k) + (j ? rising[j - 1] : 0)) / x;
      if (k % 2 == 0) tail[j] += lg_scaled_bernoulli(k / 2) * rising[j] / x;
    }
  }
  double derivative = 0, factorial = 1;
  for (int j = 0; j <= n; j++) {
    derivative = derivative * (j ? -log(x) / (n - j + 1) : 0) + tail[j];
    factorial *= j ? j : 1;
  }
  return sum + pow(x, -s) * factorial * derivative;
}

LG_FUNCTION double lg_zeta(double order, double s, double q) {
  if (!(order >= 0 && order <= (int)LG_MAX_ZETA_ORDER && s >= 1) || q != q) return LG_NAN;
  int n = (int)order;
  if (s == 1 || (q <= 0 && q == floor(q))) return n % 2 ? -LG_INFINITY : LG_INFINITY;
  if (q > 0) return lg_positive_zeta(n, s, q);
  if (n > 0 || s != floor(s)) return LG_NAN;
  // The terms above 0, then those below as the difference of two endless sums.
  double below = lg_positive_zeta(0, s, ceil(q) - q) - lg_positive_zeta(0, s, 1 - q);
  return lg_positive_zeta(0, s, q - floor(q)) + (fmod(s, 2) == 0 ? below : -below);
}

#endif
