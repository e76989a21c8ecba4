#include "core/dtype.h"

#include "core/error.h"

_Static_assert(LG_DTYPE_COUNT < 31, "a set of dtypes is an int");

const lg_dtype_traits lg_dtypes[LG_DTYPE_COUNT] = {
#define LG_DTYPE(id, name, category, size, digits, compute, accumulation, promotion, type, widen, \
                 narrow, ...)                                                                     \
  {name,                                                                                          \
   #type,                                                                                         \
   #widen,                                                                                        \
   #narrow,                                                                                       \
   LG_CATEGORY_##category,                                                                        \
   size,                                                                                          \
   digits,                                                                                        \
   LG_CODE_##compute,                                                                             \
   LG_CODE_##accumulation},
#include "dtypes.def"
#undef LG_DTYPE
};

static bool is_known(lg_dtype dtype) { return (unsigned)dtype < LG_DTYPE_COUNT; }

const char *lg_dtype_name(lg_dtype dtype) { return is_known(dtype) ? lg_dtypes[dtype].name : NULL; }
size_t lg_dtype_size(lg_dtype dtype) { return is_known(dtype) ? lg_dtypes[dtype].size : 0; }

bool lg_check_dtype(lg_dtype dtype) {
  return is_known(dtype) || lg_fail("there is no dtype number %d", (int)dtype);
}

bool lg_fail_dtype(const char *what, lg_dtype dtype) {
  return lg_fail("there is no %s kernel for %s", what, lg_dtype_name(dtype));
}

// ---- Promotion: the join, or least upper bound, in a lattice

#define UNDER(id) (UINT64_C(1) << LG_CODE_##id)
#define OVER(id) (UNDER(id) << 32)
static const uint64_t edges[LG_DTYPE_COUNT] = {
#define LG_DTYPE(id, name, category, size, digits, compute, accumulation, promotion, ...) promotion,
#include "dtypes.def"
#undef LG_DTYPE
};

// The dtype, and all that are over it.
static lg_dtype_set upper_bounds(int dtype) {
  lg_dtype_set bounds = 1U << dtype;
  for (int other = 0; other < LG_DTYPE_COUNT; other++) {
    if ((edges[dtype] >> other | edges[other] >> 32 >> dtype) & 1) bounds |= upper_bounds(other);
  }
  return bounds;
}

static uint8_t joins[LG_DTYPE_COUNT][LG_DTYPE_COUNT];

__attribute__((constructor)) static void find_joins(void) {
  lg_dtype_set bounds[LG_DTYPE_COUNT];
  for (int a = 0; a < LG_DTYPE_COUNT; a++) bounds[a] = upper_bounds(a);
  for (int a = 0; a < LG_DTYPE_COUNT; a++) {
    for (int b = 0; b < LG_DTYPE_COUNT; b++) {
      for (int join = 0; join < LG_DTYPE_COUNT; join++) {
        if (bounds[join] == (bounds[a] & bounds[b])) joins[a][b] = (uint8_t)join;
      }
    }
  }
}

lg_dtype lg_promote(lg_dtype a, lg_dtype b) { return joins[a][b]; }
