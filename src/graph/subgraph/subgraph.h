// A subgraph is a pure function of tensors, held by an op: a call, a branch or a loop (control.h).
//
// Its derivatives are subgraphs too. Each is made on demand, by tracing a replay of it under the
// ordinary transform, so the rules of its ops are the only rules.
#pragma once

#include "graph/lru.h"
#include "graph/trace_set.h"
#include "ops/ops.h"

typedef struct lg_subgraph lg_subgraph;

// How a subgraph is derived from `base`. Derivations compare as bytes.
typedef struct lg_derivation lg_derivation;
typedef bool (*lg_transformer)(lg_subgraph *base, const lg_derivation *how,
                               lg_tensor *const *inputs, lg_tensor **outputs);
struct lg_derivation {
  lg_transformer apply;
  int64_t options[2];
  bool marked[];  // for each slot of `base`
};

// Its slots are its inputs, and then its outputs. All are on one device.
struct lg_subgraph {
  lg_object object;
  lg_graph *graph;  // every input is an argument, traced row-major
  int input_count, output_count;
  lg_trace_set *arena;  // held: for its temporaries, and those of what is derived from it
  lg_lru derived, by_strides;
  // Of one that has residuals, for each slot: whether a gradient may pass, and whether it is read.
  bool *varies, *is_saved;
  bool *is_reached;  // of a backward graph: for each input of the forward one, whether a seed gets
                     // there
  // Of a dynamic one, whose ops depend on its values. It runs eagerly, and `graph` gives only
  // types.
  lg_subgraph *base;
  lg_derivation *how;
};

// Subgraphs, derivations, lists and tensors that are returned here belong to the pool, and NULL is
// passed through.

// ---- subgraph.c

typedef bool (*lg_tensor_function)(const void *state, lg_tensor *const *inputs,
                                   lg_tensor **outputs);
lg_subgraph *lg_trace_subgraph(lg_trace_set *arena, lg_tensor_function f, const void *state,
                               lg_tensor *const *examples, int input_count, int output_count);
// Applies its ops one by one, under the modes in force.
bool lg_subgraph_apply(lg_subgraph *f, lg_tensor *const *inputs, lg_tensor **outputs);

static inline int lg_slot_count(const lg_subgraph *f) { return f->input_count + f->output_count; }
static inline int lg_slot_value(const lg_subgraph *f, int slot) {
  const lg_graph *graph = f->graph;
  if (slot < f->input_count) return graph->inputs.at[slot].value;
  return graph->outputs.at[graph->results.at[slot - f->input_count]].value;
}
static inline const lg_array *lg_slot_type(const lg_subgraph *f, int slot) {
  return lg_place_of(f->graph, lg_slot_value(f, slot))->layout;
}
static inline lg_tensor *lg_placeholder_like(const lg_array *type) {
  return lg_placeholder(type->shape, type->ndim, type->dtype, type->device);
}
// The same, with a first dimension of `size`.
lg_tensor *lg_stacked_placeholder(const lg_array *type, int64_t size);
static inline lg_tensor **lg_tensor_list(int count) {
  return lg_scratch(count, sizeof(lg_tensor *));
}
int lg_count_marked(const bool *marked, int count);

// With no slot marked.
lg_derivation *lg_derivation_new(const lg_subgraph *base, lg_transformer apply, int64_t option,
                                 int64_t other_option);
// What `make` gave for an equal derivation before, or else what it gives now.
typedef lg_subgraph *(*lg_deriver)(lg_subgraph *base, const lg_derivation *how);
lg_subgraph *lg_derive(lg_subgraph *base, const lg_derivation *how, lg_deriver make);
// Placeholders for the inputs, with `before` empty places in front and `after` behind.
lg_tensor **lg_input_examples(const lg_subgraph *f, int before, int after);
// Traces how->apply. The result is dynamic if `base` is, or on request.
lg_subgraph *lg_trace_derivation(lg_subgraph *base, const lg_derivation *how,
                                 lg_tensor *const *examples, int input_count, int output_count,
                                 bool is_dynamic);

// ---- launch.c

// The graph to give lg_run_plan_at, for inputs with these strides and row-major outputs.
lg_graph *lg_subgraph_for(lg_subgraph *f, const lg_array *const *inputs);
bool lg_launch_subgraph(lg_subgraph *f, const lg_launch *launch);

// ---- extract.c

// As a given value: the key of a graph's first random draw, from which the others follow.
enum { LG_FIRST_KEY = -2 };

// The part of a graph that computes `wanted` values from `given` ones.
typedef struct lg_part {
  const lg_graph *graph;
  const int *given, *wanted;
  int given_count, wanted_count;
  size_t first_effect;  // the effects of records before this one are left out
} lg_part;
lg_subgraph *lg_extract(lg_trace_set *arena, const lg_part *part);

// A view, or a cut from the tape: it shares its input's memory.
static inline bool lg_is_alias(const lg_traced_op *record) {
  return !record->op || record->op->view;
}
static inline bool lg_has_flag(const lg_traced_op *record, int flag) {
  return record->op && record->op->flags & flag;
}
static inline bool lg_has_effect(const lg_traced_op *record) {
  return lg_has_flag(record, LG_OP_EFFECT) || !record->output_count;
}
bool lg_record_runs(const lg_traced_op *record, const char *kernel);
// Whether it reads or makes memory that some record overwrites.
bool lg_touches_written(const lg_graph *graph, const lg_traced_op *record);

// ---- transforms.c

typedef enum lg_flow { LG_GRADIENTS, LG_TANGENTS, LG_BATCHES } lg_flow;
bool lg_passes_on(const lg_traced_op *record, lg_flow flow);
// Adds, to the marked values, all that `flow` may reach from them.
void lg_spread(const lg_graph *graph, lg_flow flow, bool *marked_values);
// The same from marked inputs to outputs. The first `carry_count` outputs come back as inputs.
bool lg_spread_to_outputs(const lg_subgraph *f, lg_flow flow, int carry_count, bool *marked);

// The inputs that gradients reach from the marked outputs.
bool lg_find_reached(const lg_subgraph *f, const bool *marked, bool *is_reached);

// Takes the inputs, and a seed for each marked output. Gives the gradient of each marked input, and
// then the outputs if asked.
lg_subgraph *lg_subgraph_vjp(lg_subgraph *f, const bool *marked, bool with_outputs);
// Each marked slot is followed by its tangent.
lg_subgraph *lg_subgraph_jvp(lg_subgraph *f, const bool *marked);
// Each marked slot has a first dimension of `size`.
lg_subgraph *lg_subgraph_vmap(lg_subgraph *f, const bool *marked, int64_t size);
bool lg_subgraph_apply_batched(lg_subgraph *f, const bool *marked, int64_t size,
                               lg_tensor *const *inputs, lg_tensor **outputs);

// ---- residuals.c

typedef enum lg_saving { LG_SAVE_AS_EAGER, LG_RECOMPUTE_MAPS, LG_RECOMPUTE_ALL } lg_saving;
// `f` with more outputs, its residuals: what the gradients of the marked inputs will read.
lg_subgraph *lg_with_residuals(lg_subgraph *f, const bool *marked, int carry_count,
                               lg_saving saving);
// The backward graph of such a subgraph. It takes a seed for each marked output, the saved outputs
// and the saved inputs, and gives the gradient of each marked input.
lg_subgraph *lg_backward_of(lg_subgraph *f, const bool *marked);
