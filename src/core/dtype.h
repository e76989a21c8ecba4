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

// The kernels that are written once for every dtype know only those that are not complex.
static inline bool lg_is_complex(lg_dtype dtype) { return !lg_dtype_in(dtype, LG_REAL_DTYPES); }
// The dtype of an element's parts, and their number.
static inline lg_dtype lg_real_dtype(lg_dtype dtype) {
  return dtype == LG_COMPLEX64 ? LG_FLOAT32 : dtype == LG_COMPLEX128 ? LG_FLOAT64 : dtype;
}
static inline int lg_part_count(lg_dtype dtype) { return 1 + lg_is_complex(dtype); }
static inline int64_t lg_part_size(lg_dtype dtype) { return lg_dtypes[lg_real_dtype(dtype)].size; }

static inline int lg_category(lg_dtype dtype) { return lg_dtypes[dtype].category; }
static inline bool lg_is_float(lg_dtype dtype) { return lg_dtype_in(dtype, LG_FLOAT_DTYPES); }
// A float or a complex one: those that have derivatives.
static inline bool lg_is_inexact(lg_dtype dtype) {
  return lg_dtype_in(dtype, LG_FLOAT_DTYPES | ~LG_REAL_DTYPES);
}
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
