// Element types and their promotion.
#pragma once

#include "luagrad.h"

enum { LG_DTYPE_COUNT = LG_FLOAT64 + 1 };

static inline bool lg_is_float(lg_dtype dtype) { return dtype >= LG_FLOAT16; }
static inline bool lg_is_integer(lg_dtype dtype) { return dtype > LG_BOOL && dtype <= LG_INT64; }

// Kernels calculate in int64, float32 or float64, and convert at load and store.
static inline lg_dtype lg_compute_dtype(lg_dtype dtype) {
  return dtype == LG_FLOAT64 ? LG_FLOAT64 : lg_is_float(dtype) ? LG_FLOAT32 : LG_INT64;
}

// 0 for bool, 1 for integers, 2 for floats.
static inline int lg_category(lg_dtype dtype) { return lg_is_float(dtype) ? 2 : dtype != LG_BOOL; }

lg_dtype lg_promote(lg_dtype a, lg_dtype b);
bool lg_check_dtype(lg_dtype dtype);
