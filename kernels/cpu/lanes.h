// For kernels that work along some dimensions, such as reductions and scans. One of the other
// dimensions is vectorised: its positions are the SIMD lanes, taken a group at a time.
#pragma once

#include "tile.h"

enum { LG_MAX_LANE_ARRAYS = 3 };

typedef struct lg_lanes {
  int64_t size, strides[LG_MAX_LANE_ARRAYS];  // of the dimension that holds the lanes
  int64_t width, per_row, groups;
  lg_loop rest;
} lg_lanes;

// Walks arrays[0] less `skipped`. Lanes lie along its innermost dimension, unless that is short and
// another is longer.
static inline void lg_lanes_init(lg_lanes *lanes, const lg_array *const *arrays, int count,
                                 lg_dims skipped, lg_loop_order order) {
  lg_loop *rest = &lanes->rest;
  lg_loop_init(rest, arrays, count, skipped, order);
  int chosen = rest->ndim - 1;
  for (int d = chosen - 1; d >= 0 && rest->shape[chosen] < 8; d--) {
    if (rest->shape[d] > rest->shape[chosen]) chosen = d;
  }
  lanes->size = rest->shape[chosen];
  rest->shape[chosen] = 1;
  rest->size = 1;
  for (int d = 0; d < rest->ndim; d++) rest->size *= rest->shape[d];
  for (int i = 0; i < count; i++) lanes->strides[i] = rest->strides[i][chosen];
}

static inline void lg_lanes_cut(lg_lanes *lanes, int64_t width) {
  lanes->width = lg_imin(width, lanes->size);
  lanes->per_row = lg_ceil_div(lanes->size, width);
  lanes->groups = lanes->per_row * lanes->rest.size;
}

// Gives each array's offset at a group's first lane, and returns how many lanes it has.
static inline int64_t lg_lanes_find(const lg_lanes *lanes, int64_t group,
                                    int64_t offsets[LG_MAX_LANE_ARRAYS]) {
  for (int i = 0; i < LG_MAX_LANE_ARRAYS; i++) offsets[i] = 0;
  if (group >= lanes->per_row) {
    lg_loop_offsets(&lanes->rest, group / lanes->per_row, offsets);
    group %= lanes->per_row;
  }
  int64_t first = group * lanes->width;
  for (int i = 0; i < lanes->rest.count; i++) offsets[i] += first * lanes->strides[i];
  return lg_imin(lanes->width, lanes->size - first);
}

// Array `i` of the walk as a tile: a row for each step along `dim`, and a column for each lane.
static inline lg_tile lg_lanes_tile(const lg_lanes *lanes, int i, const lg_array *array,
                                    int64_t dim, const int64_t *offsets) {
  return (lg_tile){lg_element(array->data, array->dtype, offsets[i]), array->dtype,
                   LG_STRIDE(array, dim), lanes->strides[i]};
}

// Shrinks to size 1 each of `dims` along which `x` is broadcast, and does the same to `out` if it
// is given. Returns the factor by which the number of elements fell.
static inline int64_t lg_cut_repeats(lg_array *x, lg_array *out, lg_dims dims) {
  int64_t repeats = 1;
  for (int d = -x->ndim; d < 0; d++) {
    if (!(dims & lg_dim_bit(d)) || LG_STRIDE(x, d) != 0 || LG_SIZE(x, d) < 2) continue;
    repeats *= LG_SIZE(x, d);
    LG_SIZE(x, d) = 1;
    if (out) LG_SIZE(out, d) = 1;
  }
  return repeats;
}

// Scratch space with a share for each thread.
typedef struct lg_shares {
  char *data;
  size_t bytes;
} lg_shares;

static inline void *lg_share(const lg_shares *shares, int thread) {
  return shares->data + thread * shares->bytes;
}

// lg_parallel_for, with `shares` in `state` holding `bytes` for each thread while it runs.
static inline bool lg_parallel_with_scratch(lg_device *device, lg_shares *shares, size_t bytes,
                                            int64_t count, int64_t cost, lg_range_task task,
                                            void *state) {
  _Alignas(64) char small[8192];
  shares->bytes = (bytes + 63) / 64 * 64;
  size_t total = shares->bytes * (count == 1 ? 1 : lg_threads());
  shares->data = total <= sizeof small ? small : lg_allocate(device, total);
  if (!shares->data) return false;
  if (count == 1) {
    task(state, 0, 1, 0);
  } else {
    lg_parallel_for(count, cost, task, state);
  }
  if (shares->data != small) lg_deallocate(device, shares->data, total);
  shares->data = NULL;
  return true;
}

// The version of a templated function for a compute type.
#define LG_OF_FLOAT_TYPE(dtype, name) ((dtype) == LG_FLOAT64 ? name##_f64 : name##_f32)
#define LG_OF_TYPE(dtype, name) ((dtype) == LG_INT64 ? name##_i64 : LG_OF_FLOAT_TYPE(dtype, name))

// In a template: the type in which long sums and products of T are carried.
typedef double lg_wide_f32, lg_wide_f64;
typedef int64_t lg_wide_i64;
#define LG_WIDE TYPED(lg_wide)
#define LG_WIDE_DTYPE (T_IS_FLOAT ? LG_FLOAT64 : LG_INT64)
#define LG_WIDE_F(name) LG_JOIN(LG_WIDE_NAME, T_IS_FLOAT)(name)
#define LG_WIDE_NAME_1(name) name
#define LG_WIDE_NAME_0(name) name##i
