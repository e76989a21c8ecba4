// The arguments of scan.cu.
#pragma once

#include "cuda/shared.h"

// As lg_scan_kind, and then "linear_scan".
enum { LG_SCAN_SUM, LG_SCAN_PRODUCT, LG_SCAN_LOG_SUM, LG_SCAN_MAXIMUM, LG_SCAN_LINEAR };

// A row is scanned whole, or in segments (blockIdx.y) by these passes in turn.
typedef enum lg_scan_pass {
  LG_SCAN_WHOLE,
  LG_SCAN_TOTALS,    // of each segment; the host then scans those
  LG_SCAN_SEGMENTS,  // each from the state before it; marks the rows that overflow
  LG_SCAN_MARKED     // those rows again, whole
} lg_scan_pass;

// The arrays, in the order of the walk. A plain scan has no factors.
enum { LG_SCAN_OUTPUT, LG_SCAN_TERMS, LG_SCAN_FACTORS, LG_SCAN_ARRAYS };

typedef struct lg_scan_args {
  void *data[LG_SCAN_ARRAYS];      // the element that is visited first
  lg_i64 strides[LG_SCAN_ARRAYS];  // to the next
  int packed[LG_SCAN_ARRAYS];      // whether a thread's items can be moved as one pack
  // For "scan_gradient": the y to multiply by, and the products. They lie as the output does, which
  // may then have no data of its own.
  const void *partners;
  void *products;
  int lagged, absorbing;
  lg_scan_pass pass;
  lg_teams teams;
  lg_i64 length, span;
  void *total_terms, *total_factors, *states;  // rows x segments
  int *marks;
  lg_walk rows;
} lg_scan_args;
