// The shortest nest of loops that walks several arrays together.
#pragma once

#include "core/array.h"

enum { LG_MAX_OPERANDS = 32 };

// There is always at least one dimension; the last is the innermost.
typedef struct lg_loop {
  int ndim, count;
  int64_t size;
  int64_t shape[LG_MAX_DIMS];
  int64_t strides[LG_MAX_OPERANDS][LG_MAX_DIMS];
} lg_loop;

typedef enum lg_loop_order {
  LG_LOGICAL_ORDER,  // row-major over the shape
  LG_MEMORY_ORDER    // as the first array lies in memory
} lg_loop_order;

// Walks the shape of arrays[0], less the dimensions in `skipped`; the other arrays broadcast to it.
// Dimensions of size 1 are dropped, and neighbours are merged where every array allows it.
void lg_loop_init(lg_loop *loop, const lg_array *const *arrays, int count, lg_dims skipped,
                  lg_loop_order order);

// Each array's offset, in elements, at step `index` of the walk.
void lg_loop_offsets(const lg_loop *loop, int64_t index, int64_t *offsets);
