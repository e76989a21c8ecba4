// The arguments of generate.cu.
#pragma once

#include "cuda/shared.h"

typedef struct lg_generate_args {
  void *data;
  lg_i64 count;
  // For random numbers.
  const lg_u64 *key_on_device;
  lg_u64 key;
  lg_i64 low, high;
  int normal, packed;
  // For a check.
  lg_reporter reporter;
} lg_generate_args;
