// The arguments of the entry "nms" in sampling.cu.
#pragma once

#include "cuda/shared.h"

enum { LG_SUPPRESSION_BLOCK = 1024 };

typedef struct lg_suppression_args {
  const void *boxes;
  const lg_i64 *groups;
  unsigned char *kept;
  lg_i64 count;
  double threshold;
} lg_suppression_args;
