// The arguments of attention.cu.
#pragma once

#include "cuda/shared.h"

// clang-format off
enum {
  LG_ATTENTION_Q, LG_ATTENTION_K, LG_ATTENTION_V, LG_ATTENTION_MASK,
  LG_ATTENTION_OUT, LG_ATTENTION_LOGSUMEXP, LG_ATTENTION_G, LG_ATTENTION_DELTA,
  LG_ATTENTION_BY_Q, LG_ATTENTION_BY_K, LG_ATTENTION_BY_V, LG_ATTENTION_LENGTHS,
  LG_ATTENTION_OPERANDS
};
// clang-format on

// A build has one PART, since each takes a second to compile.
#define LG_ATTENTION_VALUE 0
#define LG_ATTENTION_OF_ONE 1
#define LG_ATTENTION_BY_QUERIES 2
#define LG_ATTENTION_BY_KEYS 3
#define LG_ATTENTION_JOIN 4

// One head's matrix, less the head's own offset.
typedef struct lg_attention_operand {
  void *data;
  lg_i64 rows, row_stride, column_stride;
  int columns;
  int packed;  // every row is whole runs of 16 bytes, aligned
} lg_attention_operand;

typedef struct lg_attention_args {
  lg_attention_operand operands[LG_ATTENTION_OPERANDS];
  lg_walk heads[3];  // each for LG_WALK_ARRAYS of the operands
  lg_i64 lead;       // query i sees keys up to i + lead, in a head that has all of them
  double scale;
  lg_u32 group;  // heads whose blocks run together
  // The number of parts that the forward pass splits the keys into. If several, it stores partial
  // results {heads, queries, splits} in the compute type. Each is the columns of a sum that is not
  // yet divided, its largest score and its sum of exponentials.
  lg_u32 splits;
  void *partials;
  const lg_u64 *seeds;  // one for each head, if there is dropout
  double dropout_factor;
  float dropout;
} lg_attention_args;

// The arguments of attention_kept.cu.
typedef struct lg_attention_kept_args {
  const lg_u64 *seeds;
  lg_u8 *kept;
  lg_i64 count;
  lg_extent queries, keys;
  float dropout;
} lg_attention_kept_args;
