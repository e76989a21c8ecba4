// The arguments of index.cu.
#pragma once

#include "cuda/shared.h"

// The arrays, in the order of the walk, which has the index's shape. The table is what positions
// point into, and the values are what is gathered from it or scattered to it.
enum { LG_INDEX_POSITIONS, LG_INDEX_VALUES, LG_INDEX_TABLE, LG_INDEX_ARRAYS };

typedef struct lg_index_args {
  const lg_i64 *positions;
  void *values, *table;
  lg_i64 size, stride;  // of the table, in the indexed dimension
  int dtype;            // of the values
  lg_u64 *last_steps;   // for each element of the table, the last step that puts to it
  lg_u64 slots;         // unless 0, a power of two: `last_steps` is a hash table of so many
  lg_u64 *has_failed;   // unless NULL, it is set at a position that is out of range
  lg_reporter reporter;
  lg_walk walk;
  lg_walk places;  // through joined dimensions that are not evenly spaced; else of no dimensions
} lg_index_args;
