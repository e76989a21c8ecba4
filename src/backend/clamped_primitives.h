// The contracts of the norms' kernels that take in an activation. Only compiled graphs run them.
#pragma once

#include "backend/nn_primitives.h"

// These two are optional, and take a channels-last x in float32 or float64.
// "clamped_normalize": "normalize", with y then clamped.
// "clamped_normalize_gradient": "normalize_gradient" of what the clamp's gradient leaves of g. The
//   bias is a fifth input.
typedef struct lg_clamped_normalize_params {
  lg_normalize_params normalize;
  double low, high;
  int64_t is_relu;  // whose gradient stops at its bound, and passes at a NaN
} lg_clamped_normalize_params;
