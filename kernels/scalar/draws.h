// Draws by rejection, which take an unknown number of random values. Each element has a SplitMix64
// stream of its own, seeded by one float64 of lg.rand, so a draw is a plain function of its inputs.
#ifndef LG_SCALAR_DRAWS_H
#define LG_SCALAR_DRAWS_H

// Above 0 and below 1.
LG_INLINE double lg_next_uniform(lg_u64 *stream) {
  return ((double)(lg_i64)(lg_scramble(*stream += 0x9e3779b97f4a7c15U) >> 12) + 0.5) * 0x1p-52;
}

// By the ratio of uniforms, with Leva's bounds (1992).
LG_INLINE double lg_next_normal(lg_u64 *stream) {
  for (;;) {
    double u = lg_next_uniform(stream), v = 1.7156 * (lg_next_uniform(stream) - 0.5);
    double x = u - 0.449871, y = fabs(v) + 0.386595, q = x * x + y * (0.196 * y - 0.25472 * x);
    if (q < 0.27597 || (q <= 0.27846 && v * v <= -4 * u * u * log(u))) return v / u;
  }
}

// The logarithm of a gamma variate of shape a (Marsaglia and Tsang, 2000). The variate itself
// underflows for a small shape.
LG_FUNCTION double lg_log_gamma_draw(double a, double seed) {
  if (!(a > 0 && a < LG_INFINITY)) return log(a);
  lg_u64 stream = lg_scramble(lg_f64_bits(seed));
  double boost = a < 1 ? log(lg_next_uniform(&stream)) / a : 0;
  double d = a + (a < 1) - 1.0 / 3, c = 1 / (3 * sqrt(d));
  for (;;) {
    double x = lg_next_normal(&stream), u = lg_next_uniform(&stream), root = 1 + c * x;
    double v = root * root * root, z = x * x;
    if (v > 0 && (u < 1 - 0.0331 * z * z || log(u) < 0.5 * z + d * (1 - v + log(v))))
      return log(d * v) + boost;
  }
}

// The first k at which chances that start at `chance`, and change by (top - k * fall) / (k + 1),
// add up to `u`. It is -1 if rounding keeps them from that.
LG_INLINE double lg_search_chances(double u, double chance, double top, double fall) {
  for (int k = 0; chance > 0; k++) {
    if (u <= chance) return k;
    u -= chance;
    chance *= (top - k * fall) / (k + 1);
  }
  return -1;
}

// By inversion, or from a mean of 10 by transformed rejection (PTRS: Hoermann, 1993).
LG_FUNCTION double lg_poisson_draw(double mean, double seed) {
  if (!(mean >= 0 && mean < LG_INFINITY)) return mean < 0 ? LG_NAN : mean;
  lg_u64 stream = lg_scramble(lg_f64_bits(seed));
  while (mean < 10) {
    double k = lg_search_chances(lg_next_uniform(&stream), exp(-mean), mean, 0);
    if (k >= 0) return k;
  }
  double b = 0.931 + 2.53 * sqrt(mean), a = 0.02483 * b - 0.059;
  for (;;) {
    double u = lg_next_uniform(&stream) - 0.5, v = lg_next_uniform(&stream), edge = 0.5 - fabs(u);
    double k = floor((2 * a / edge + b) * u + mean + 0.43);
    if (edge >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return k;
    if (k < 0 || (edge < 0.013 && v > edge)) continue;
    if (v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b) <= lg_gamma_weight(k, mean))
      return k;
  }
}

// The same for the successes among n tries (BTRS: Hoermann, 1993), with p at most 1/2.
LG_FUNCTION double lg_rare_successes(double n, double p, lg_u64 stream) {
  double mean = n * p, odds = p / (1 - p);
  while (mean < 10) {
    double k = lg_search_chances(lg_next_uniform(&stream), exp(n * log1p(-p)), n * odds, odds);
    if (k >= 0) return k;
  }
  double spread = sqrt(mean * (1 - p)), mode = floor((n + 1) * p), rest = n - mean;
  double b = 1.15 + 2.53 * spread, a = 0.0248 * b + 0.01 * p - 0.0873;
  for (;;) {
    double u = lg_next_uniform(&stream) - 0.5, v = lg_next_uniform(&stream), edge = 0.5 - fabs(u);
    double k = floor((2 * a / edge + b) * u + mean + 0.5);
    if (k < 0 || k > n) continue;
    if (edge >= 0.07 && v <= 0.92 - 4.2 / b) return k;
    // A binomial's chances are in proportion to products of two Poisson's.
    double peak = lg_gamma_weight(mode, mean) * lg_gamma_weight(n - mode, rest);
    if (v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b) * peak <=
        lg_gamma_weight(k, mean) * lg_gamma_weight(n - k, rest))
      return k;
  }
}

LG_FUNCTION double lg_binomial_draw(double n, double p, double seed) {
  if (!(n >= 0 && n < LG_INFINITY && n == floor(n) && p >= 0 && p <= 1)) return LG_NAN;
  double rare = lg_rare_successes(n, p > 0.5 ? 1 - p : p, lg_scramble(lg_f64_bits(seed)));
  return p > 0.5 ? n - rare : rare;
}

#endif
