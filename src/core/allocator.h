// The caching allocator. Each device has one, and any thread may call it.
#pragma once

#include "luagrad.h"
#include "platform/locks.h"

enum { LG_SIZE_CLASSES = 256 };

typedef struct lg_free_list {
  void **blocks;
  size_t count, capacity;
} lg_free_list;

typedef struct lg_allocator {
  lg_mutex lock;
  lg_memory_use use;
  bool is_exact;  // no rounding and no cache, so that a memory checker sees every block's bounds
  size_t max_cached_block;  // if not 0, the back end has pools, which serve the larger blocks
  lg_free_list free_lists[LG_SIZE_CLASSES];
} lg_allocator;

// For tensors and for kernels' scratch space. NULL if memory has run out.
void *lg_allocate(lg_device *device, size_t bytes);
// `bytes` is what was asked for. Work already queued on the device may still use the block.
void lg_deallocate(lg_device *device, void *block, size_t bytes);
