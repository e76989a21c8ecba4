// Device memory: one range of addresses that are never reused, and that the host cannot touch.
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "standin.h"

enum { ALIGNMENT = 256, PAGE = 4096, MAX_BLOCKS = 1 << 20 };
static const size_t RANGE = (size_t)1 << 38;

static char *arena;
static size_t used, live, block_count;
static struct block {
  char *data;
  size_t bytes;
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

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  STANDIN_LOCKED;
  if (!standin_context) return CUDA_ERROR_INVALID_CONTEXT;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (!arena) {
    arena = mmap(NULL, RANGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (arena == MAP_FAILED) standin_abort("no addresses for device memory");
    ASAN_POISON_MEMORY_REGION(arena, used = ALIGNMENT);
  }
  size_t room = ((size_t)standin_setting("STANDIN_MEGABYTES", 4096) << 20) - live;
  size_t span = round_up(bytes, ALIGNMENT) + ALIGNMENT;
  if (bytes > room || span > RANGE - used || block_count == MAX_BLOCKS)
    return CUDA_ERROR_OUT_OF_MEMORY;
  char *data = arena + used;
  used += span;
  live += bytes;
  blocks[block_count++] = (struct block){data, bytes};
  spoil(data, bytes);
  ASAN_POISON_MEMORY_REGION(data + bytes, span - bytes);
  *address = (CUdeviceptr)data;
  return CUDA_SUCCESS;
}

static int compare_blocks(const void *a, const void *b) {
  const char *x = ((const struct block *)a)->data, *y = ((const struct block *)b)->data;
  return (x > y) - (x < y);
}

CUresult cuMemFree(CUdeviceptr address) {
  STANDIN_LOCKED;
  struct block key = {.data = (char *)address};
  struct block *block = bsearch(&key, blocks, block_count, sizeof key, compare_blocks);
  if (!block || !block->bytes) standin_abort("cuMemFree was given no live block");
  if (!standin_may_wait()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  standin_finish();
  ASAN_POISON_MEMORY_REGION(block->data, block->bytes);
  size_t first = round_up(address, PAGE), end = (address + block->bytes) / PAGE * PAGE;
  if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
  live -= block->bytes;
  block->bytes = 0;
  return CUDA_SUCCESS;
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

static bool on_device(CUdeviceptr address) { return address - (CUdeviceptr)arena < RANGE; }

// The host's memory is read as late as a card might read it.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  if (!on_device(to) || on_device((CUdeviceptr)from)) return CUDA_ERROR_INVALID_VALUE;
  return standin_enqueue(stream, run_copy, &(copy){(void *)to, from, bytes, 0}, sizeof(copy));
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (!on_device(from) || on_device((CUdeviceptr)to)) return CUDA_ERROR_INVALID_VALUE;
  if (!standin_may_wait()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return standin_enqueue(stream, run_copy, &(copy){to, (void *)from, bytes, 0}, sizeof(copy));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  if (!on_device(to)) return CUDA_ERROR_INVALID_VALUE;
  return standin_enqueue(stream, run_copy, &(copy){(void *)to, NULL, bytes, value}, sizeof(copy));
}
