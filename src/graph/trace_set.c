#include "graph/trace_set.h"

#include <stdlib.h>

#include "graph/kept_weights.h"

// The allocator would keep an outgrown block of this size, and hardly ever find a use for it.
enum { LARGE_BLOCK = 16 << 20 };

void lg_trace_set_release_memory(lg_trace_set *trace_set) {
  LG_EACH(block, trace_set->blocks) lg_deallocate(block->device, block->data, block->bytes);
  trace_set->blocks.count = 0;
  lg_release_packings(trace_set);
  trace_set->epoch = lg_next_sequence();
}

static void destroy_trace_set(lg_object *object) {
  lg_trace_set *trace_set = (lg_trace_set *)object;
  lg_trace_set_release_memory(trace_set);
  free(trace_set->blocks.at);
  free(trace_set->weights.at);
  free(trace_set->signatures.at);
}

lg_trace_set *lg_trace_set_new(void) {
  lg_trace_set *trace_set = lg_object_new(sizeof *trace_set, destroy_trace_set);
  if (trace_set) trace_set->epoch = lg_next_sequence();
  return trace_set;
}

void lg_trace_set_free(lg_trace_set *trace_set) { lg_drop(trace_set); }

void lg_graph_join(lg_graph *graph, lg_trace_set *trace_set) {
  lg_hold(trace_set);
  lg_drop(graph->trace_set);
  graph->trace_set = trace_set;
}

static lg_block *find_block(lg_trace_set *trace_set, lg_device *device, int depth) {
  LG_EACH(block, trace_set->blocks) {
    if (block->device == device && block->depth == depth) return block;
  }
  return LG_PUSH(trace_set->blocks, (lg_block){device, depth, 0, NULL})
             ? &trace_set->blocks.at[trace_set->blocks.count - 1]
             : NULL;
}

char *lg_trace_set_block(lg_trace_set *trace_set, lg_device *device, int depth, size_t bytes) {
  lg_block *block = find_block(trace_set, device, depth);
  if (!block) return NULL;
  if (block->data && block->bytes >= bytes) return block->data;
  lg_block old = *block;
  lg_deallocate(device, old.data, old.bytes);
  block->data = lg_allocate(device, bytes);
  block->bytes = block->data ? bytes : 0;
  if (block->data == old.data) return block->data;
  trace_set->epoch = lg_next_sequence();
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
  LG_EACH(first, graph->trace_set->signatures) {
    if (first->kinds == own.kinds) return first->sizes != own.sizes;
  }
  // If there is no room to note this size, the next size is treated as the first too.
  (void)LG_PUSH(graph->trace_set->signatures, own);
  return false;
}
