#include "core/allocator.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "core/device.h"
#include "core/error.h"

// Sizes go up in steps of 64 bytes to 512, and from there in eight steps to each doubling.
enum { STEP_BITS = 3, STEPS = 1 << STEP_BITS, SMALLEST_BITS = 6 };
// The cache may always hold this much, whatever the peak.
static const size_t CACHE_SLACK = (size_t)16 << 20;

static atomic_size_t live_everywhere;

static size_t size_class(size_t bytes) {
  size_t steps = (bytes ? bytes - 1 : 0) >> SMALLEST_BITS;
  if (steps < STEPS) return steps;
  size_t doublings = 63 - STEP_BITS - __builtin_clzll(steps);
  return doublings * STEPS + (steps >> doublings);
}

static size_t class_bytes(size_t class) {
  size_t doublings = class < STEPS ? 0 : class / STEPS - 1;
  return (class - doublings * STEPS + 1) << (doublings + SMALLEST_BITS);
}

// Gives back the largest blocks first.
static void shrink_cache(lg_device *device, size_t limit) {
  lg_allocator *allocator = &device->allocator;
  for (int class = LG_SIZE_CLASSES - 1; class >= 0 && allocator->use.cached > limit; class --) {
    lg_free_list *list = &allocator->free_lists[class];
    while (list->count && allocator->use.cached > limit) {
      device->backend->free(device, list->blocks[--list->count], class_bytes(class));
      allocator->use.cached -= class_bytes(class);
    }
  }
}

static void *take_new_block(lg_device *device, size_t bytes) {
  void *block = device->backend->allocate(device, bytes);
  if (block || !device->allocator.use.cached) return block;
  shrink_cache(device, 0);
  return device->backend->allocate(device, bytes);
}

static void *take_block(lg_device *device, size_t class) {
  lg_allocator *allocator = &device->allocator;
  lg_free_list *list = &allocator->free_lists[class];
  size_t bytes = class_bytes(class);
  if (list->count) {
    allocator->use.cached -= bytes;
    return list->blocks[--list->count];
  }
  // Sizes that keep changing would otherwise fill the cache with blocks that never fit again.
  size_t budget = 2 * allocator->use.peak, needed = allocator->use.live + bytes;
  size_t spare = budget > needed ? budget - needed : 0;
  // A pool takes blocks back cheaply, and can use them for other sizes.
  shrink_cache(device, CACHE_SLACK + (allocator->max_cached_block ? spare / 16 : spare));
  return take_new_block(device, bytes);
}

static bool is_cached(const lg_allocator *allocator, size_t bytes) {
  return !allocator->is_exact &&
         (!allocator->max_cached_block || bytes <= allocator->max_cached_block);
}

void *lg_allocate(lg_device *device, size_t bytes) {
  lg_allocator *allocator = &device->allocator;
  size_t class = size_class(bytes);
  lg_lock(&allocator->lock);
  void *block = !is_cached(allocator, bytes) ? take_new_block(device, bytes ? bytes : 1)
                : class < LG_SIZE_CLASSES    ? take_block(device, class)
                                             : NULL;
  if (block) {
    allocator->use.live += bytes;
    if (allocator->use.live > allocator->use.peak) allocator->use.peak = allocator->use.live;
    atomic_fetch_add_explicit(&live_everywhere, bytes, memory_order_relaxed);
  }
  lg_unlock(&allocator->lock);
  if (!block && (!device->backend->check || device->backend->check(device)))
    lg_fail_memory(bytes, device->name);
  return block;
}

// Releasing must leave the latest failure's message alone, so this does not use lg_reserve.
static bool make_room(lg_free_list *list) {
  if (list->count < list->capacity) return true;
  size_t capacity = 2 * list->capacity + 8;
  void **blocks = realloc(list->blocks, capacity * sizeof *blocks);
  if (blocks) *list = (lg_free_list){blocks, list->count, capacity};
  return blocks;
}

void lg_deallocate(lg_device *device, void *block, size_t bytes) {
  if (!block) return;
  lg_allocator *allocator = &device->allocator;
  size_t class = size_class(bytes);
  lg_free_list *list = &allocator->free_lists[class];
  lg_lock(&allocator->lock);
  allocator->use.live -= bytes;
  atomic_fetch_sub_explicit(&live_everywhere, bytes, memory_order_relaxed);
  if (is_cached(allocator, bytes) && make_room(list)) {
    list->blocks[list->count++] = block;
    allocator->use.cached += class_bytes(class);
  } else {
    device->backend->free(device, block, class_bytes(class));
  }
  lg_unlock(&allocator->lock);
}

void lg_memory(lg_device *device, lg_memory_use *use) {
  lg_lock(&device->allocator.lock);
  *use = device->allocator.use;
  if (device->backend->pooled_bytes) use->cached += device->backend->pooled_bytes(device);
  lg_unlock(&device->allocator.lock);
}

void lg_reset_peak_memory(lg_device *device) {
  lg_lock(&device->allocator.lock);
  device->allocator.use.peak = device->allocator.use.live;
  lg_unlock(&device->allocator.lock);
}

void lg_empty_cache(lg_device *device) {
  lg_lock(&device->allocator.lock);
  shrink_cache(device, 0);
  lg_unlock(&device->allocator.lock);
  if (device->backend->trim_pools) device->backend->trim_pools(device);
}

size_t lg_live_bytes(void) { return atomic_load_explicit(&live_everywhere, memory_order_relaxed); }
