// How much of the card is taken, and the driver's stream-ordered pools.
//
// NVIDIA documents that a pool reuses what its stream has freed, remaps unused memory in place of
// growing, gives it up when another allocation needs it, and at each wait releases what is above
// its threshold. How it places blocks is not documented. Here it is first fit, and a block pins
// every chunk that it touches.
#include <stdlib.h>
#include <string.h>

#include "standin.h"

enum { CHUNK = 32 << 20, ALIGNMENT = 512 };

typedef struct span {
  size_t start, end;
} span;

struct CUmemPoolHandle_st {
  CUmemoryPool next;
  size_t reserved, used, threshold, count;
  span *spans;  // in order
};

static CUmemoryPool pools;
static size_t held;
// For specs: the most that the process has held of the card.
size_t standin_peak_held;

static size_t capacity(void) {
  return (size_t)standin_setting("STANDIN_MEGABYTES", standin_this_card()->memory_mib) << 20;
}

static size_t pinned_bytes(CUmemoryPool pool) {
  size_t chunks = 0, counted = 0;
  for (const span *s = pool->spans; s < pool->spans + pool->count; s++) {
    size_t first = s->start / CHUNK > counted ? s->start / CHUNK : counted;
    counted = (s->end + CHUNK - 1) / CHUNK;
    chunks += counted - first;
  }
  return chunks * CHUNK;
}

static void trim(CUmemoryPool pool, size_t kept) {
  if (pinned_bytes(pool) > kept) kept = pinned_bytes(pool);
  if (pool->reserved <= kept) return;
  standin_note("release", "bytes = %zu", pool->reserved - kept);
  held -= pool->reserved - kept;
  pool->reserved = kept;
}

void standin_settle_pools(void) {
  for (CUmemoryPool pool = pools; pool; pool = pool->next) trim(pool, pool->threshold);
}

static bool hold(size_t bytes, CUmemoryPool taker) {
  for (CUmemoryPool pool = pools; pool && bytes > capacity() - held; pool = pool->next) {
    if (pool != taker) trim(pool, 0);
  }
  if (bytes > capacity() - held) return false;
  held += bytes;
  if (held > standin_peak_held) standin_peak_held = held;
  return true;
}

bool standin_take_memory(CUmemoryPool pool, size_t bytes, size_t *place) {
  if (!pool) return hold(bytes, NULL);
  size_t i = 0, size = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  for (*place = 0; i < pool->count && pool->spans[i].start - *place < size; i++)
    *place = pool->spans[i].end;
  span *spans = realloc(pool->spans, (pool->count + 1) * sizeof *spans);
  if (!spans) return false;
  memmove(spans + i + 1, spans + i, (pool->count++ - i) * sizeof *spans);
  spans[i] = (span){*place, *place + size};
  pool->spans = spans, pool->used += bytes;
  size_t needed = pinned_bytes(pool);
  if (needed <= pool->reserved) return true;
  if (!hold(needed - pool->reserved, pool))
    return standin_return_memory(pool, bytes, *place), false;
  pool->reserved = needed;
  return true;
}

void standin_return_memory(CUmemoryPool pool, size_t bytes, size_t place) {
  if (!pool) return (void)(held -= bytes);
  size_t i = 0;
  while (pool->spans[i].start != place) i++;
  memmove(pool->spans + i, pool->spans + i + 1, (--pool->count - i) * sizeof(span));
  pool->used -= bytes;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
  STANDIN_LOCKED;
  STANDIN_NEEDS_CONTEXT;
  *total = capacity(), *available = *total - held;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps) {
  STANDIN_LOCKED;
  if (!standin_setting("STANDIN_POOLS", 1)) return CUDA_ERROR_NOT_SUPPORTED;
  if (poolProps->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
      poolProps->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
      (uintptr_t)poolProps->location.id + 1 != (uintptr_t)standin_context) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *pool = calloc(1, sizeof **pool);
  (*pool)->next = pools;
  pools = *pool;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value) {
  if (attr != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_INVALID_VALUE;
  pool->threshold = *(cuuint64_t *)value;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value) {
  STANDIN_LOCKED;
  bool is_used = attr == CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
  if (!is_used && attr != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) return CUDA_ERROR_INVALID_VALUE;
  *(cuuint64_t *)value = is_used ? pool->used : pool->reserved;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep) {
  STANDIN_LOCKED;
  trim(pool, minBytesToKeep);
  return CUDA_SUCCESS;
}
