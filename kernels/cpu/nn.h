// What the kernels for networks share.
#pragma once

#include "backend/nn_primitives.h"
#include "backend/workspace.h"
#include "gemm.h"

// Runs the float32 or float64 form of a kernel. Half types go through float32 copies.
#define lg_run_in_floats LG_ISA_NAME(lg_run_in_floats)
bool lg_run_in_floats(const lg_launch *launch, lg_kernel in_f32, lg_kernel in_f64);
#define LG_RUN_IN_FLOATS(name) lg_run_in_floats(launch, name##_f32, name##_f64)

// The rest is for templates.

#define LG_WHOLE_VECTORS(count) (lg_ceil_div(count, LG_LANES) * LG_LANES)
#define LG_TILE(data, row_stride, column_stride) \
  ((lg_tile){(void *)(data), T_DTYPE, row_stride, column_stride})

// Runs a statement for each vector in `length` elements, with `i` its start and `count` its size.
#define LG_EACH_VECTOR(length, ...)              \
  do {                                           \
    int64_t i = 0, all = (length);               \
    for (; i + LG_LANES <= all; i += LG_LANES) { \
      const int count = LG_LANES;                \
      __VA_ARGS__;                               \
    }                                            \
    const int count = (int)(all - i);            \
    if (count) {                                 \
      __VA_ARGS__;                               \
    }                                            \
  } while (0)
#define LG_LOAD(from) (count == LG_LANES ? TYPED(lg_load)(from) : TYPED(lg_load_part)(from, count))
#define LG_STORE(to, value) TYPED(lg_store_part)(to, value, count)

#define LG_MASK TYPED(lg_lane_numbers)
#define LG_SELECT(mask, a, b) (((mask) & (LG_MASK)(a)) | (~(mask) & (LG_MASK)(b)))

// Visits each position in a box of LG_AXES sizes, in row-major order.
#define LG_EACH_POSITION(at, sizes)                            \
  for (int64_t at[LG_AXES] = {0}; at[0] < (sizes)[0]; at[0]++) \
    for (at[1] = 0; at[1] < (sizes)[1]; at[1]++)               \
      for (at[2] = 0; at[2] < (sizes)[2]; at[2]++)
