// The mean and variance of a norm layer's set of elements, on both devices. If the squares would
// overflow or underflow, the set is measured again after scaling by a power of two (the `unit`),
// which is exact.
#ifndef LG_MOMENTS_H
#define LG_MOMENTS_H

#include "scalar.h"

typedef struct lg_moments {
  double mean, variance;  // of x times `unit`
  double unit;
} lg_moments;

// The unit for a second measurement, or 1 if the first is good.
LG_INLINE double lg_unit_for(double variance, double eps, int is_float64) {
  double limit = is_float64 ? 0x1p900 : 0x1p100, step = is_float64 ? 0x1p600 : 0x1p88;
  return !(variance < limit) ? 1 / step : variance + eps < 1 / limit ? step : 1;
}

// A constant set keeps the unit 1. With any other, its values would overflow or eps would
// underflow.
LG_INLINE lg_moments lg_better_moments(lg_moments first, lg_moments again) {
  if (again.variance > 0 && again.variance < LG_INFINITY) return again;
  if (again.unit < 1) first.mean = again.mean / again.unit, first.variance = again.variance;
  return first;
}

// variance + eps, in the set's unit.
LG_INLINE double lg_padded_variance(lg_moments moments, double eps) {
  return moments.variance + eps * moments.unit * moments.unit;
}

#endif
