#include "core/dtype.h"

#include "core/error.h"

static const struct {
  const char *name;
  size_t size;
} dtypes[LG_DTYPE_COUNT] = {{"bool", 1},    {"uint8", 1},  {"int8", 1},    {"int16", 2},
                            {"int32", 4},   {"int64", 8},  {"float16", 2}, {"bfloat16", 2},
                            {"float32", 4}, {"float64", 8}};

static bool is_known(lg_dtype dtype) { return (unsigned)dtype < LG_DTYPE_COUNT; }

const char *lg_dtype_name(lg_dtype dtype) { return is_known(dtype) ? dtypes[dtype].name : NULL; }
size_t lg_dtype_size(lg_dtype dtype) { return is_known(dtype) ? dtypes[dtype].size : 0; }

bool lg_check_dtype(lg_dtype dtype) {
  return is_known(dtype) || lg_fail("there is no dtype number %d", (int)dtype);
}

// The dtypes are listed by width. Only in two pairs does neither hold the other.
lg_dtype lg_promote(lg_dtype a, lg_dtype b) {
  lg_dtype narrow = a < b ? a : b, wide = a < b ? b : a;
  if (narrow == LG_UINT8 && wide == LG_INT8) return LG_INT16;
  if (narrow == LG_FLOAT16 && wide == LG_BFLOAT16) return LG_FLOAT32;
  return wide;
}
