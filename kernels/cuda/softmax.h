// The arguments of softmax.cu.
#pragma once

#include "cuda/shared.h"

// Rows that are too few to fill the card are cut into segments (blockIdx.y), and take two passes.
typedef enum lg_softmax_pass {
  LG_SOFTMAX_WHOLE,
  LG_SOFTMAX_SUMMARIES,  // of each segment
  LG_SOFTMAX_RESULTS
} lg_softmax_pass;
enum { LG_SOFTMAX_SUMMARY_BYTES = 3 * sizeof(double) };

typedef struct lg_softmax_args {
  const void *input;  // x, y or the logits
  const void *gradient;
  void *output;
  lg_i64 rows, length;
  lg_extent inner;  // the stride along a row
  lg_teams teams;
  int packed;  // rows are adjacent elements, and the arrays start at multiples of 16 bytes
  int log;
  lg_softmax_pass pass;
  int segments;
  lg_i64 span;      // a segment's length
  void *summaries;  // {rows, segments}
  // For cross-entropy, whose losses and their gradients have `loss_dtype`.
  const lg_i64 *labels;
  int loss_dtype, ignores;
  lg_i64 ignore_index;
  double smoothing;
  lg_reporter reporter;
} lg_softmax_args;
