// The determinant from the pivots of an LU factorisation. This is both C and CUDA C++.
#ifndef LG_DETERMINANT_H
#define LG_DETERMINANT_H

#include "scalar.h"

// The exponent is kept apart, so that no partial product overflows.
typedef struct lg_determinant {
  double fraction;
  lg_i64 exponent;
} lg_determinant;

LG_FUNCTION void lg_add_pivot(lg_determinant *d, double pivot, int swapped) {
  int pivot_exponent = 0, exponent = 0;
  double fraction = frexp(swapped ? -pivot : pivot, &pivot_exponent);
  d->fraction = frexp(d->fraction * fraction, &exponent);
  d->exponent += (lg_i64)pivot_exponent + exponent;
}

LG_FUNCTION double lg_determinant_value(lg_determinant d, int as_log) {
  if (as_log) return log(fabs(2 * d.fraction)) + (double)(d.exponent - 1) * 0.6931471805599453;
  return ldexp(d.fraction, (int)d.exponent) + 0;
}

LG_FUNCTION double lg_determinant_sign(lg_determinant d) { return lg_scalar_sign_f64(d.fraction); }

#endif
