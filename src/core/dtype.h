// Element types and their promotion, from the table in kernels/dtypes.def.
#pragma once

#include "dtypes.h"
#include "luagrad.h"

typedef struct lg_dtype_traits {
  const char *name, *type, *widen, *narrow;  // the last three are C, for generated code
  uint8_t category, size, digits, compute, accumulation;
} lg_dtype_traits;
extern const lg_dtype_traits lg_dtypes[LG_DTYPE_COUNT];

// A bit for each dtype, as in LG_REAL_DTYPES.
typedef unsigned lg_dtype_set;
static inline bool lg_dtype_in(lg_dtype dtype, lg_dtype_set set) { return set >> dtype & 1; }

// Whether the kernels that are written once for every dtype know it. It is free while all are real.
static inline bool lg_is_real(lg_dtype dtype) {
  return LG_REAL_DTYPES == LG_ALL_DTYPES || lg_dtype_in(dtype, LG_REAL_DTYPES);
}

static inline int lg_category(lg_dtype dtype) { return lg_dtypes[dtype].category; }
static inline bool lg_is_float(lg_dtype dtype) { return lg_dtype_in(dtype, LG_FLOAT_DTYPES); }
static inline bool lg_is_integer(lg_dtype dtype) {
  return lg_category(dtype) == LG_CATEGORY_INTEGER;
}

// Kernels calculate in int64, float32 or float64, and convert at load and store.
static inline lg_dtype lg_compute_dtype(lg_dtype dtype) { return lg_dtypes[dtype].compute; }
static inline lg_dtype lg_accumulation_dtype(lg_dtype dtype) {
  return lg_dtypes[dtype].accumulation;
}

// A float that kernels calculate in as it is, and one that they widen first.
static inline bool lg_is_native_float(lg_dtype dtype) {
  return lg_is_float(dtype) && lg_compute_dtype(dtype) == dtype;
}
static inline bool lg_is_narrow_float(lg_dtype dtype) {
  return lg_is_float(dtype) && lg_compute_dtype(dtype) != dtype;
}

lg_dtype lg_promote(lg_dtype a, lg_dtype b);
bool lg_check_dtype(lg_dtype dtype);
// Fails, saying that `what` has no kernel for the dtype.
bool lg_fail_dtype(const char *what, lg_dtype dtype);
