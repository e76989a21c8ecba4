// An op log: the ops that made some plain tensors, from which those can be recomputed.
#pragma once

#include "ops/ops.h"

// A tensor in the log: the output of a logged op (a step), or else a source, which is kept as it
// is.
typedef struct lg_ingredient {
  uint64_t stamp;  // they ascend
  bool is_source;
  bool is_stale;  // it comes from a source that has been overwritten
  // The log's user sets this to LG_WANTED. lg_op_log_plan then sets it for all that those tensors
  // depend on.
  size_t last_use;
  lg_tensor *tensor;  // held
  uint64_t version;
} lg_ingredient;

#define LG_UNUSED ((size_t)0)
#define LG_WANTED SIZE_MAX

typedef struct lg_recipe {
  uint64_t began;  // a sequence number
  lg_ingredient *ingredients;
  struct lg_recipe_step **steps;
  size_t count, capacity, step_count, step_capacity;
} lg_recipe;

// Hands a call to `target`, as lg_dispatch does, and lists it if it can be repeated.
bool lg_recipe_dispatch(lg_recipe *recipe, lg_level *target, lg_call *call);
// Marks what can no longer be made again, which lg_recipe_find then takes as a source.
void lg_recipe_review(lg_recipe *recipe);
// The index of `x` among the entries. A tensor that no step makes is added as a source.
bool lg_recipe_find(lg_recipe *recipe, lg_tensor *x, size_t *place);
void lg_recipe_plan(lg_recipe *recipe);
// Makes the wanted tensors, once the plan's sources have theirs.
bool lg_recipe_run(lg_recipe *recipe);
// Drops every tensor, and the plan.
void lg_recipe_clear(lg_recipe *recipe);
void lg_recipe_free(lg_recipe *recipe);
