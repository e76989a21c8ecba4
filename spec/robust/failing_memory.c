// Linked into a copy of the engine with --wrap, to fail its allocations and to count its blocks.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
#include <stdatomic.h>

#include "core/device.h"
#include "core/error.h"

// Allocations count from 0. Those from `failing_first` to `failing_last` fail.
atomic_long failing_count, failing_first = -1, failing_last = -1;
// Host blocks and device blocks that have not been released.
atomic_long failing_blocks;

// A device's allocator counts as one allocation, whether or not its cache has the block.
static _Thread_local bool in_allocator;

static bool fails(void) {
  if (in_allocator) return false;
  long number = failing_count++;
  return number >= failing_first && number <= failing_last;
}

static void *counted(void *block) {
  if (block && !in_allocator) failing_blocks++;
  return block;
}

void *__real_malloc(size_t bytes);
void *__real_realloc(void *block, size_t bytes);
void __real_free(void *block);
void *__real_lg_allocate(lg_device *device, size_t bytes);
void __real_lg_deallocate(lg_device *device, void *block, size_t bytes);

void *__wrap_malloc(size_t bytes) { return fails() ? NULL : counted(__real_malloc(bytes)); }

void *__wrap_realloc(void *block, size_t bytes) {
  if (fails()) return NULL;
  return block ? __real_realloc(block, bytes) : counted(__real_realloc(NULL, bytes));
}

void __wrap_free(void *block) {
  if (block && !in_allocator) failing_blocks--;
  __real_free(block);
}

void *__wrap_lg_allocate(lg_device *device, size_t bytes) {
  if (fails()) {
    lg_fail_memory(bytes, device->name);
    return NULL;
  }
  in_allocator = true;
  void *block = __real_lg_allocate(device, bytes);
  in_allocator = false;
  return counted(block);
}

void __wrap_lg_deallocate(lg_device *device, void *block, size_t bytes) {
  if (block) failing_blocks--;
  in_allocator = true;
  __real_lg_deallocate(device, block, bytes);
  in_allocator = false;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
