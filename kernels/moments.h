// A set's statistics for the norm layers, on both devices. A set whose squares would leave the
// range of its type is measured again, times a power of two, which rounds nothing.
#ifndef LG_MOMENTS_H
#define LG_MOMENTS_H

#include "scalar.h"

typedef struct lg_moments {
  double mean, variance;  // of x times `unit`
  double unit;
} lg_moments;

// The unit to measure in again, or 1 if there is no need.
LG_INLINE double lg_unit_for(double variance, double eps, int is_float64) {
  double limit = is_float64 ? 0x1p900 : 0x1p100, step = is_float64 ? 0x1p600 : 0x1p88;
  return !(variance < limit) ? 1 / step : variance + eps < 1 / limit ? step : 1;
}

// Equal values keep the unit 1: in another, they would overflow or eps would underflow.
LG_INLINE lg_moments lg_better_moments(lg_moments first, lg_moments again) {
  if (again.variance > 0 && again.variance < LG_INFINITY) return again;
  if (again.unit < 1) first.mean = again.mean / again.unit, first.variance = again.variance;
  return first;
}

// The square of what the centred set is divided by.
LG_INLINE double lg_padded_variance(lg_moments moments, double eps) {
  return moments.variance + eps * moments.unit * moments.unit;
}

#endif
