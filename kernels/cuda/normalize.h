// The arguments of normalize.cu.
#pragma once

#include "cuda/shared.h"
#include "moments.h"

// A set that is cut into parts takes one launch for each stage. A whole one does both at once.
enum { LG_NORM_SUM = 1, LG_NORM_FINISH = 2 };

// The packs of a row that a thread holds in registers.
#define LG_NORM_HELD(pack) ((pack) > 4 ? 4 : 8)

typedef struct lg_normalize_args {
  const void *x, *g, *weight, *bias;
  void *result, *by_weight, *by_bias;
  lg_moments *moments;
  double *partials;  // two for each part
  void *standards;   // four for each set, in the compute type
  lg_extent groups, members, positions, run, parts;
  // A team takes `chunk` of the `length` elements in one of `count` sets, or channels.
  lg_i64 count, length, chunk;
  lg_teams teams;
  int stages, centred, channels_last;
  double eps;
} lg_normalize_args;
