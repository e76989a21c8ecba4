// The arguments of map.cu and reduce.cu, up to the part whose size varies.
#pragma once

#include "cuda/shared.h"

// How a thread reaches a pack of an operand's elements.
typedef enum lg_access {
  LG_ANY,  // one element, of the dtype in the arguments; LG_NO_DTYPE there marks a number
  LG_NUMBER,
  LG_REPEATED,
  LG_PACKED,
  LG_STRIDED
} lg_access;
enum { LG_NO_DTYPE = -1 };

// As lg_reduction.
enum {
  LG_FUSED_SUM,
  LG_FUSED_MEAN,
  LG_FUSED_PROD,
  LG_FUSED_MAX,
  LG_FUSED_MIN,
  LG_FUSED_ARGMAX,
  LG_FUSED_ARGMIN
};

typedef struct lg_fused_head {
  lg_i64 size;

  // A reduction walks `rows` of `steps` packs. A pack holds terms of one result if `along`, and
  // otherwise a term each of neighbouring results.
  lg_i64 rows, steps;
  lg_teams teams;
  int along, reduction, result_dtype;
  void *result;
  double divisor;
  // With several blockIdx.y, each takes `span` steps and stores its part of every result.
  lg_i64 span;
  lg_i64 *positions;
  const lg_i64 *earlier_positions;
} lg_fused_head;
