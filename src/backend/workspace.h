// Several blocks of working memory for one run of a kernel, released together.
#pragma once

#include "core/device.h"
#include "core/error.h"

enum { LG_WORKSPACE_BLOCKS = 16 };

typedef struct lg_workspace {
  lg_device *device;
  bool failed;
  int count;
  void *blocks[LG_WORKSPACE_BLOCKS];
  size_t sizes[LG_WORKSPACE_BLOCKS];
} lg_workspace;

// Room for rows x columns elements. NULL once `failed` is set, so that one check serves all.
static inline void *lg_workspace_take(lg_workspace *work, int64_t rows, int64_t columns,
                                      lg_dtype dtype) {
  if (work->failed) return NULL;
  size_t bytes;
  void *block = NULL;
  if (__builtin_mul_overflow(rows, columns, &bytes) || bytes > (size_t)1 << 56) {
    lg_fail("the working memory would be too large");
  } else {
    bytes = (bytes ? bytes : 1) * lg_dtype_size(dtype);
    block = lg_allocate(work->device, bytes);
  }
  work->failed = !block;
  if (block) work->blocks[work->count] = block, work->sizes[work->count++] = bytes;
  return block;
}

// Whether nothing failed.
static inline bool lg_workspace_release(lg_workspace *work) {
  for (int i = 0; i < work->count; i++) {
    lg_deallocate(work->device, work->blocks[i], work->sizes[i]);
  }
  work->count = 0;
  return !work->failed;
}
