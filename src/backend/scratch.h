// Several blocks of working memory for one run of a kernel, released together.
#pragma once

#include "core/device.h"
#include "core/error.h"

enum { LG_SCRATCH_BLOCKS = 16 };

typedef struct lg_scratch {
  lg_device *device;
  bool failed;
  int count;
  void *blocks[LG_SCRATCH_BLOCKS];
  size_t sizes[LG_SCRATCH_BLOCKS];
} lg_scratch;

// Room for rows x columns elements. NULL once `failed` is set, so that one check serves all.
static inline void *lg_scratch_take(lg_scratch *scratch, int64_t rows, int64_t columns,
                                    lg_dtype dtype) {
  if (scratch->failed) return NULL;
  size_t bytes;
  void *block = NULL;
  if (__builtin_mul_overflow(rows, columns, &bytes) || bytes > (size_t)1 << 56) {
    lg_fail("the working memory would be too large");
  } else {
    bytes = (bytes ? bytes : 1) * lg_dtype_size(dtype);
    block = lg_allocate(scratch->device, bytes);
  }
  scratch->failed = !block;
  if (block) scratch->blocks[scratch->count] = block, scratch->sizes[scratch->count++] = bytes;
  return block;
}

// Whether nothing failed.
static inline bool lg_scratch_release(lg_scratch *scratch) {
  for (int i = 0; i < scratch->count; i++) {
    lg_deallocate(scratch->device, scratch->blocks[i], scratch->sizes[i]);
  }
  scratch->count = 0;
  return !scratch->failed;
}
