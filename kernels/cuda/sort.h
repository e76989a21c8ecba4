// The arguments of sort.cu.
#pragma once

#include "cuda/shared.h"

// What a block sorts in shared memory: part of a row, or several short rows.
enum { LG_SORT_TILE = 1024 };
// The most items of a row that "select_top" keeps.
enum { LG_MAX_SELECTED = 512 };

// Items of a row never tie, since their positions differ, and that makes the sort stable.
typedef struct lg_sort_item {
  lg_u64 key;
  lg_i64 position;
} __attribute__((aligned(16))) lg_sort_item;

typedef struct lg_sort_args {
  const void *input;
  lg_i64 *output;
  lg_i64 input_stride, output_stride;
  lg_i64 length, kept;
  int dtype, descending;
  // A pass merges sorted runs of `run` items, or selects. With no `from` it is the first, and with
  // no `to` the last.
  lg_i64 run;
  const lg_sort_item *from;
  lg_sort_item *to;
  lg_walk rows;  // of the input and the output
} lg_sort_args;
