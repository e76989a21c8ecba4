// Device memory: one range of addresses that are never reused, and that the host cannot touch.
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "standin.h"

enum { ALIGNMENT = 256, PAGE = 4096, MAX_BLOCKS = 1 << 20 };

static char *arena;
static size_t range, used, block_count;
static struct block {
  char *data;
  size_t bytes, place;  // in its pool, if it has one
  CUmemoryPool pool;
} blocks[MAX_BLOCKS];

static size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

void standin_expose_memory(bool exposed) {
  mprotect(arena, round_up(used, PAGE), exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

// Fresh memory holds NaNs, so that reading it shows.
static void spoil(char *data, size_t bytes) {
  char *page = arena + (data - arena) / PAGE * PAGE;
  mprotect(page, data + bytes - page, PROT_READ | PROT_WRITE);
  memset(data, 0xff, bytes);
  mprotect(page, data + bytes - page, PROT_NONE);
}

static void find_addresses(void) {
  used = ALIGNMENT;
  if (standin_is_bookkeeping()) {
    arena = (char *)(range = (size_t)1 << 50);
    return;
  }
  range = (size_t)1 << 38;
  arena = mmap(NULL, range, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) standin_abort("no addresses for device memory");
  ASAN_POISON_MEMORY_REGION(arena, used);
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, CUmemoryPool pool) {
  STANDIN_LOCKED;
  STANDIN_NEEDS_CONTEXT;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (!arena) find_addresses();
  size_t span = round_up(bytes, ALIGNMENT) + ALIGNMENT, place = 0;
  if (bytes > range || span > range - used || block_count == MAX_BLOCKS ||
      !standin_take_memory(pool, bytes, &place)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  char *data = arena + used;
  used += span;
  blocks[block_count++] = (struct block){data, bytes, place, pool};
  *address = (CUdeviceptr)data;
  if (standin_is_bookkeeping()) return CUDA_SUCCESS;
  spoil(data, bytes);
  ASAN_POISON_MEMORY_REGION(data + bytes, span - bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  standin_note(__func__, "bytes = %zu", bytes);
  return allocate(address, bytes, NULL);
}

// In a capture these two would make nodes, and the memory would be the graph's.
static void refuse_capture(CUstream stream) {
  if (standin_is_capturing(stream)) standin_abort("a pool was used on a stream that is capturing");
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  refuse_capture(stream);
  standin_note(__func__, "bytes = %zu", bytes);
  return allocate(address, bytes, pool);
}

static int compare_blocks(const void *a, const void *b) {
  const char *x = ((const struct block *)a)->data, *y = ((const struct block *)b)->data;
  return (x > y) - (x < y);
}

static struct block give_back(CUdeviceptr address) {
  struct block key = {.data = (char *)address};
  struct block *block = bsearch(&key, blocks, block_count, sizeof key, compare_blocks);
  if (!block || !block->bytes) standin_abort("what was freed is no live block");
  key = *block;
  block->bytes = 0;
  standin_return_memory(key.pool, key.bytes, key.place);
  return key;
}

static void retire(void *data) {
  const struct block *block = data;
  ASAN_POISON_MEMORY_REGION(block->data, block->bytes);
  size_t address = (size_t)block->data;
  size_t first = round_up(address, PAGE), end = (address + block->bytes) / PAGE * PAGE;
  if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
}

CUresult cuMemFree(CUdeviceptr address) {
  STANDIN_LOCKED;
  STANDIN_NEEDS_CONTEXT;
  if (!standin_may_wait()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  standin_finish();
  struct block block = give_back(address);
  standin_note(__func__, "waits = true");
  if (!standin_is_bookkeeping()) retire(&block);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  STANDIN_LOCKED;
  STANDIN_NEEDS_CONTEXT;
  refuse_capture(stream);
  struct block block = give_back(address);
  return standin_enqueue(stream, retire, &block, sizeof block);
}

CUresult cuMemHostAlloc(void **data, size_t bytes, unsigned flags) {
  (void)flags;
  return (*data = malloc(bytes)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

typedef struct copy {
  void *to;
  const void *from;
  size_t bytes;
  int value;
} copy;

static void run_copy(void *data) {
  copy *c = data;
  c->from ? memcpy(c->to, c->from, c->bytes) : memset(c->to, c->value, c->bytes);
}

static bool on_device(CUdeviceptr address) { return address - (CUdeviceptr)arena < range; }

// The host's memory is read as late as a card might read it.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  if (!on_device(to) || on_device((CUdeviceptr)from)) return CUDA_ERROR_INVALID_VALUE;
  return standin_enqueue(stream, run_copy, &(copy){(void *)to, from, bytes, 0}, sizeof(copy));
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (!on_device(from) || on_device((CUdeviceptr)to)) return CUDA_ERROR_INVALID_VALUE;
  if (!standin_may_wait()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (standin_is_bookkeeping()) memset(to, 0, bytes);
  return standin_enqueue(stream, run_copy, &(copy){to, (void *)from, bytes, 0}, sizeof(copy));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  if (!on_device(to)) return CUDA_ERROR_INVALID_VALUE;
  standin_note(__func__, "bytes = %zu", bytes);
  return standin_enqueue(stream, run_copy, &(copy){(void *)to, NULL, bytes, value}, sizeof(copy));
}
