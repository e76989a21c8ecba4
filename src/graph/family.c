#include "graph/family.h"

#include <stdlib.h>

#include "graph/kept_weights.h"

// The allocator would keep an outgrown block of this size, and hardly ever find a use for it.
enum { LARGE_BLOCK = 16 << 20 };

void lg_family_release_memory(lg_family *family) {
  LG_EACH(block, family->blocks) lg_deallocate(block->device, block->data, block->bytes);
  family->blocks.count = 0;
  lg_release_packings(family);
  family->epoch = lg_next_sequence();
}

static void destroy_family(lg_object *object) {
  lg_family *family = (lg_family *)object;
  lg_family_release_memory(family);
  free(family->blocks.at);
  free(family->weights.at);
  free(family->signatures.at);
}

lg_family *lg_family_new(void) {
  lg_family *family = lg_object_new(sizeof *family, destroy_family);
  if (family) family->epoch = lg_next_sequence();
  return family;
}

void lg_family_free(lg_family *family) { lg_drop(family); }

void lg_graph_join(lg_graph *graph, lg_family *family) {
  lg_hold(family);
  lg_drop(graph->family);
  graph->family = family;
}

static lg_block *find_block(lg_family *family, lg_device *device, int depth) {
  LG_EACH(block, family->blocks) {
    if (block->device == device && block->depth == depth) return block;
  }
  return LG_PUSH(family->blocks, (lg_block){device, depth, 0, NULL})
             ? &family->blocks.at[family->blocks.count - 1]
             : NULL;
}

char *lg_family_block(lg_family *family, lg_device *device, int depth, size_t bytes) {
  lg_block *block = find_block(family, device, depth);
  if (!block) return NULL;
  if (block->data && block->bytes >= bytes) return block->data;
  lg_block old = *block;
  lg_deallocate(device, old.data, old.bytes);
  block->data = lg_allocate(device, bytes);
  block->bytes = block->data ? bytes : 0;
  if (block->data == old.data) return block->data;
  family->epoch = lg_next_sequence();
  if (old.bytes >= LARGE_BLOCK) lg_empty_cache(device);
  return block->data;
}

static void mix(uint64_t *hash, int64_t value) {
  *hash = (*hash + value + 1) * 0x9E3779B97F4A7C15U;
}

bool lg_is_new_size(const lg_graph *graph) {
  lg_signature own = {0, 0};
  for (int i = 0; i < graph->argument_count; i++) {
    const lg_array *layout = lg_place_of(graph, graph->inputs.at[i].value)->layout;
    mix(&own.kinds, layout->dtype);
    mix(&own.kinds, layout->ndim);
    for (int d = 0; d < layout->ndim; d++) mix(&own.sizes, layout->shape[d]);
  }
  LG_EACH(first, graph->family->signatures) {
    if (first->kinds == own.kinds) return first->sizes != own.sizes;
  }
  // If there is no room to note this size, the next size is treated as the first too.
  (void)LG_PUSH(graph->family->signatures, own);
  return false;
}
