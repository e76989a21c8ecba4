// The traces of one function, which share one arena for their temporaries.
//
// A plan may run while another is running, as the body of a loop does. It then takes its memory
// from the trace set of the outermost one, which has a block for each device and depth of nesting.
#pragma once

#include "graph/graph.h"

typedef struct lg_block {
  lg_device *device;
  int depth;
  size_t bytes;
  char *data;
} lg_block;

// Hashes of a graph's arguments: their number, dtypes and dimensions, and then their sizes.
typedef struct lg_signature {
  uint64_t kinds, sizes;
} lg_signature;

struct lg_trace_set {
  lg_object object;
  LG_ARRAY_OF(lg_block) blocks;
  uint64_t epoch;  // a sequence number, which is renewed whenever a block moves
  LG_ARRAY_OF(lg_signature) signatures;           // of its first plan for each `kinds`
  LG_ARRAY_OF(struct lg_weight_entry *) weights;  // that its plans hold: see kept_weights.h
};

// At least `bytes`, which hold nothing from call to call. NULL if memory has run out.
char *lg_trace_set_block(lg_trace_set *trace_set, lg_device *device, int depth, size_t bytes);
// Whether an earlier plan in the trace set took the same kinds of argument in other sizes.
bool lg_is_new_size(const lg_graph *graph);
