// How the map kernel walks its operands: as a batch of matrices, each cut into tiles.
#pragma once

#include "cpu/cpu.h"

typedef struct map_operand {
  char *data;
  lg_dtype dtype;
  bool uniform;  // one value for the whole walk
  int64_t row_stride, column_stride;
} map_operand;

typedef struct map_layout {
  int64_t matrices, rows, columns;
  bool transposed;                        // some operand's columns, not its rows, are adjacent
  map_operand operands[LG_MAX_OPERANDS];  // the outputs, then the inputs
  lg_loop batch;                          // set only if there are several matrices
} map_layout;

// The number of elements, or -1 if they are not row-major.
static inline int64_t flat_size(const lg_array *a) {
  int64_t size = 1;
  for (int dim = a->ndim - 1; dim >= 0; dim--) {
    if (a->strides[dim] != size && a->shape[dim] != 1) return -1;
    size *= a->shape[dim];
  }
  return size;
}

// The usual case, which needs no search: one row, and single values.
static inline bool lay_out_flat(map_layout *layout, const lg_array *const *arrays, int count) {
  layout->matrices = layout->rows = 1;
  layout->transposed = false;
  for (int i = 0; i < count; i++) {
    int64_t size = flat_size(arrays[i]);
    if (i == 0) layout->columns = size;
    if (size < 0 || (size != 1 && size != layout->columns)) return false;
    bool uniform = size != layout->columns;
    layout->operands[i] = (map_operand){arrays[i]->data, arrays[i]->dtype, uniform, 0, !uniform};
  }
  return true;
}

// The dimension along which an operand is adjacent though it is not along the last, or -1.
static inline int find_transposed_dim(const lg_loop *loop) {
  int last = loop->ndim - 1;
  for (int i = 0; i < loop->count; i++) {
    if (loop->strides[i][last] >= -1 && loop->strides[i][last] <= 1) continue;
    for (int dim = last - 1; dim >= 0; dim--) {
      if (loop->strides[i][dim] == 1) return dim;
    }
  }
  return -1;
}

static inline int choose_row_dim(const lg_loop *loop, int transposed_dim) {
  enum { SMALL_MATRIX = 128 };
  int last = loop->ndim - 1, chosen = transposed_dim >= 0 ? transposed_dim : last - 1;
  if (chosen < 0 || loop->shape[chosen] * loop->shape[last] >= SMALL_MATRIX) return chosen;
  for (int dim = 0; dim < last; dim++) {
    if (loop->shape[dim] > loop->shape[chosen]) chosen = dim;
  }
  return chosen;
}

static inline void lay_out(map_layout *layout, const lg_array *const *arrays, int count) {
  if (lay_out_flat(layout, arrays, count)) return;
  lg_loop *loop = &layout->batch;
  lg_loop_init(loop, arrays, count, 0, LG_MEMORY_ORDER);
  int last = loop->ndim - 1, transposed_dim = find_transposed_dim(loop);
  int row_dim = choose_row_dim(loop, transposed_dim);
  layout->transposed = transposed_dim >= 0 && row_dim == transposed_dim;
  layout->columns = loop->shape[last];
  layout->rows = row_dim < 0 ? 1 : loop->shape[row_dim];
  for (int i = 0; i < count; i++) {
    const int64_t *strides = loop->strides[i];
    bool uniform = true;
    for (int dim = 0; dim <= last; dim++) uniform &= strides[dim] == 0;
    layout->operands[i] = (map_operand){arrays[i]->data, arrays[i]->dtype, uniform,
                                        row_dim < 0 ? 0 : strides[row_dim], strides[last]};
  }
  loop->shape[last] = 1;
  if (row_dim >= 0) loop->shape[row_dim] = 1;
  layout->matrices = loop->size = lg_count_elements(loop->shape, loop->ndim);
}
