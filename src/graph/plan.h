// A graph on its way to the back end. Each pass takes time linear in the graph.
//
// Views are gone: a node reads and writes places. Buffers stay mutable and nodes keep their order,
// so a read sees the latest write before it, as it did eagerly.
#pragma once

#include "backend/codegen.h"
#include "graph/graph.h"

typedef struct lg_graph_node {
  lg_op *op;
  const void *params;
  lg_device *device;
  lg_place *places;  // the inputs, and then the outputs
  int input_count, output_count;
  bool in_backward;
  int checkpoint_run, job;
  int record;  // the traced op that it came from
} lg_graph_node;

#define LG_EACH_INPUT(place, node) \
  for (lg_place *place = (node)->places; place < (node)->places + (node)->input_count; place++)
#define LG_EACH_OUTPUT(place, node)                            \
  for (lg_place *place = (node)->places + (node)->input_count; \
       place < (node)->places + (node)->input_count + (node)->output_count; place++)
#define LG_EACH_PLACE(place, node)       \
  for (lg_place *place = (node)->places; \
       place < (node)->places + (node)->input_count + (node)->output_count; place++)

static inline bool lg_is_collective(const lg_graph_node *node) {
  return lg_is_collective_op(node->op, node->input_count, node->output_count);
}

// A buffer, as the passes see it.
typedef struct lg_slot {
  lg_origin origin;
  lg_device *device;
  size_t bytes;
  bool written;
  bool escapes;  // it is made by the graph, and handed out
  int grad_of;   // the input whose .grad it becomes, or LG_NONE
  bool used;     // by a job
  // An argument or a result that is copied through the arena, since a recording needs fixed
  // addresses.
  bool staged;
  int64_t lowest;  // the first byte in use, from the origin
  size_t arena_offset;
  const lg_array *whole;  // for listings, if no node makes all of it at once
  char *folded;           // owned
  char *data;             // the origin, as launches see it
  // Of a buffer that is not the plan's own, during a call.
  lg_storage *storage;
  char *address;
} lg_slot;

static inline bool lg_is_temporary(const lg_slot *slot) {
  return slot->origin == LG_MADE && !slot->escapes;
}

static inline bool lg_is_in_arena(const lg_slot *slot) {
  return slot->used && (lg_is_temporary(slot) || slot->staged || slot->origin == LG_KEYS);
}

// What a plan has on one device.
typedef struct lg_device_part {
  lg_device *device;
  size_t arena_bytes;
  char *arena;     // its trace set's, as of the latest call
  void *prepared;  // by the back end, for the fused launches
} lg_device_part;

// An array whose buffer moves.
typedef struct lg_patch {
  lg_array *array;
  int64_t buffer, bytes;
} lg_patch;

typedef struct lg_prepared_launch {
  lg_kernel kernel;
  lg_launch launch;
  const char *label;
  bool has_effect;
} lg_prepared_launch;

typedef struct lg_plan {
  lg_graph *graph;
  lg_region region;
  lg_slot *slots;
  size_t slot_count;
  lg_place *outputs;
  LG_ARRAY_OF(lg_graph_node) nodes;
  // A job is one launch. A fused one has no op, and lg_fused_params.
  LG_ARRAY_OF(lg_graph_node) jobs;
  LG_ARRAY_OF(lg_device_part) parts;
  // Whether it leaves unfused the groups whose kernels are not built, and the time that this costs
  // each call.
  bool avoids_compiler;
  double lost_nanoseconds;
  LG_ARRAY_OF(struct lg_weight_entry *) weights;  // held: see kept_weights.h

  bool is_built;
  LG_ARRAY_OF(lg_prepared_launch) launches;
  LG_ARRAY_OF(lg_patch) patches, arena_patches;  // for each call, and for when the arena moves
  // Which blocks its arenas are.
  uint64_t epoch;
  int depth;
  // Launches share the arrays that are equal.
  LG_ARRAY_OF(const lg_array *) arrays;
  lg_table array_indices;
  LG_ARRAY_OF(int) outside;  // the buffers that are not the plan's own
  lg_device *recorder;       // the device that may replay all the launches as one
  void *recording;
  int recordings;
  bool has_run, had_tf32;
} lg_plan;

// The graph's plan, as far as the jobs and their memory. It computes only constants.
lg_plan *lg_plan_of(lg_graph *graph);
// The same, with its launches ready to run. It may replace the plan that it gave before.
lg_plan *lg_built_plan_of(lg_graph *graph);
void lg_plan_free(lg_plan *plan);

// ---- The passes, in order

// The rules of rewrite.h. Within a sweep they are tried in this order.
// clang-format off
#define LG_EACH_REWRITE_RULE(X)                                                               \
  X(remove_dead) X(inline_numbers) X(merge_duplicates) X(fold_constants) X(accumulate_slice)  \
  X(concat_to_writes) X(unslice_to_writes) X(elide_copies) X(keep_packed_weights)             \
  X(fuse_epilogues) X(fuse_norm_gradient) X(fuse_norm_activation) X(unpair)
// clang-format on
#define LG_NUMBER_RULE(name) LG_RULE_##name,
enum { LG_EACH_REWRITE_RULE(LG_NUMBER_RULE) LG_RULE_fuse };
// A set of them.
typedef uint32_t lg_rules;

bool lg_simplify(lg_plan *plan);
// Groups nodes into jobs.
bool lg_fuse(lg_plan *plan);
bool lg_plan_memory(lg_plan *plan);

// ---- Shared by them

const char *lg_kernel_name(const lg_graph_node *node);
bool lg_runs_kernel(const lg_graph_node *node, const char *name);
// NULL unless the node runs the "map" kernel.
const lg_map_params *lg_as_map(const lg_graph_node *node);
// Arrays for a node's places, at the slots' present addresses, from the plan's region.
bool lg_prepare_launch(lg_plan *plan, const lg_graph_node *node, lg_launch *launch);
lg_device_part *lg_part_on(lg_plan *plan, lg_device *device);
// Zeroed memory for each slot, released by free().
#define LG_PER_SLOT(plan, Item) ((Item *)lg_calloc((plan)->slot_count + 1, sizeof(Item)))

// Decides whether the device will replay the launches as one, and what is staged for that.
void lg_choose_recorder(lg_plan *plan);
