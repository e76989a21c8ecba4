// The parts of kernels' arguments that the host fills in. This is both C and CUDA C++.
#pragma once

#include "dtypes.h"
#include "scalar.h"

#ifdef __cplusplus
// NVRTC cannot read luagrad.h.
enum {
#define LG_DTYPE(id, ...) LG_##id,
#include "dtypes.def"
#undef LG_DTYPE
};
enum { LG_MAX_DIMS = 16 };
#else
#include "luagrad.h"
#endif

// The threads of a block, unless its kernel says otherwise.
enum { LG_BLOCK = 256 };

// A size, with the multiplier and shift that divide by it. They are exact below 2^31.
typedef struct lg_extent {
  lg_i64 size;
  lg_u32 multiplier, shift;
} lg_extent;

// A loop over up to four strided arrays, like PyTorch's OffsetCalculator. The innermost dimension
// comes first.
enum { LG_WALK_ARRAYS = 4 };
typedef struct lg_walk {
  lg_i64 size, ndim;
  lg_extent extents[LG_MAX_DIMS];
  lg_i64 strides[LG_MAX_DIMS][LG_WALK_ARRAYS];
} lg_walk;

// How a block splits into teams, which each work on one row. A team has 2^size_log threads, which
// are 2^stride_log apart: neighbours if the row's own elements are, so that reads coalesce.
typedef struct lg_teams {
  int size_log, stride_log;
} lg_teams;

// The first failure that a kernel found. The texts are the host's; `size` is -1 for a plain
// message, and otherwise `text` says what `position` is.
typedef struct lg_fault {
  const char *caller, *text;
  lg_i64 position, size;
  int raised;
} lg_fault;

typedef struct lg_reporter {
  lg_fault *fault;
  const char *caller, *text;
} lg_reporter;
