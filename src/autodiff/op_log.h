// An op log: the ops that made some plain tensors, from which those can be recomputed.
#pragma once

#include "ops/ops.h"

// A tensor in the log: the output of a logged op (a step), or else a source, which is kept as it
// is.
typedef struct lg_log_entry {
  uint64_t stamp;  // they ascend
  bool is_source;
  bool is_stale;  // it comes from a source that has been overwritten
  bool is_read;   // of a base, while planning: a later step or the user needs its writes
  size_t base;    // the entry that it is a view of, or itself
  // The log's user sets this to LG_WANTED. lg_op_log_plan then sets it for all that those tensors
  // depend on.
  size_t last_use;
  lg_tensor *tensor;  // held
  uint64_t version;   // of a source when it was found, or of a base after its last logged write
} lg_log_entry;

#define LG_UNUSED ((size_t)0)
#define LG_WANTED SIZE_MAX

typedef struct lg_op_log {
  uint64_t began;  // a sequence number
  lg_log_entry *entries;
  struct lg_op_log_step **steps;
  size_t count, capacity, step_count, step_capacity;
} lg_op_log;

// Hands a call to `target`, as lg_dispatch does, and lists it if it can be repeated.
bool lg_op_log_dispatch(lg_op_log *op_log, lg_level *target, lg_call *call);
// Marks what can no longer be made again, which lg_op_log_find then takes as a source.
void lg_op_log_review(lg_op_log *op_log);
// The index of `x` among the entries. A tensor that no step makes is added as a source.
bool lg_op_log_find(lg_op_log *op_log, lg_tensor *x, size_t *place);
void lg_op_log_plan(lg_op_log *op_log);
// Makes the wanted tensors, once the plan's sources have theirs.
bool lg_op_log_run(lg_op_log *op_log);
// Drops every tensor, and the plan.
void lg_op_log_clear(lg_op_log *op_log);
void lg_op_log_free(lg_op_log *op_log);
