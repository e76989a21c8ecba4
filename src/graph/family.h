// The traces of one function, which share one arena for their temporaries.
//
// A plan may run while another is running, as the body of a loop does. It then takes its memory
// from the family of the outermost one, which has a block for each device and depth of nesting.
#pragma once

#include "graph/graph.h"

typedef struct lg_block {
  lg_device *device;
  int depth;
  size_t bytes;
  char *data;
} lg_block;

struct lg_family {
  lg_object object;
  LG_ARRAY_OF(lg_block) blocks;
  uint64_t epoch;         // a sequence number, which is renewed whenever a block moves
  uint64_t first_shapes;  // a hash of the arguments' shapes in the first of its plans, or 0
};

// At least `bytes`, which hold nothing from call to call. NULL if memory has run out.
char *lg_family_block(lg_family *family, lg_device *device, int depth, size_t bytes);
// Whether the graph's arguments have other shapes than those of its family's first plan.
bool lg_is_new_size(const lg_graph *graph);
