#include "graph/subgraph/subgraph.h"

#include <stdlib.h>
#include <string.h>

#include "graph/replay.h"

enum { MAX_DERIVED = 32 };

static void destroy(lg_object *object) {
  lg_subgraph *f = (lg_subgraph *)object;
  lg_graph_free(f->graph);
  lg_drop(f->arena);
  lg_lru_free(&f->derived);
  lg_lru_free(&f->by_strides);
  free(f->varies);
  free(f->is_reached);
  lg_drop(f->base);
  free(f->how);
}

static bool trace_into(lg_subgraph *traced, lg_tensor_function f, const void *state,
                       lg_tensor *const *examples) {
  lg_tensor **inputs = lg_tensor_list(lg_slot_count(traced));
  if (!inputs) return false;
  lg_tensor **outputs = inputs + traced->input_count;
  traced->graph->level.is_general = true;
  for (int i = 0; i < traced->input_count; i++)
    if (!(inputs[i] = lg_graph_argument(traced->graph, examples[i], false))) return false;
  if (!f(state, inputs, outputs)) return false;
  // The histories that were recorded on the way are of no use to a caller.
  for (int i = 0; i < traced->output_count; i++)
    if (!(outputs[i] = lg_alias(outputs[i]))) return false;
  return lg_graph_end(traced->graph, outputs, traced->output_count);
}

lg_subgraph *lg_trace_subgraph(lg_trace_set *arena, lg_tensor_function f, const void *state,
                               lg_tensor *const *examples, int input_count, int output_count) {
  lg_subgraph *traced = examples ? lg_pool_add(lg_object_new(sizeof *traced, destroy)) : NULL;
  lg_context *context = traced ? lg_context_new(NULL) : NULL;
  if (!context) return NULL;
  traced->arena = lg_hold(arena);
  traced->input_count = input_count;
  traced->output_count = output_count;
  size_t mark = lg_pool_mark();
  lg_context *outer = lg_swap_context(context);
  bool ok = (traced->graph = lg_graph_begin(context)) && trace_into(traced, f, state, examples);
  lg_pool_drain(mark);
  if (!ok) {
    lg_graph_free(traced->graph);
    traced->graph = NULL;
  }
  lg_context_free(context);
  lg_swap_context(outer);
  return ok ? traced : NULL;
}

bool lg_subgraph_apply(lg_subgraph *f, lg_tensor *const *inputs, lg_tensor **outputs) {
  if (!f) return false;
  for (int i = 0; i < f->input_count; i++)
    if (!inputs[i]) return false;
  if (f->base) return f->how->apply(f->base, f->how, inputs, outputs);
  lg_replay replay;
  bool ok = lg_replay_begin(&replay, f->graph);
  for (int i = 0; ok && i < f->input_count; i++)
    lg_replay_give(&replay, lg_slot_value(f, i), inputs[i]);
  ok = ok && lg_replay_program(&replay, &f->graph->records);
  for (int i = 0; ok && i < f->output_count; i++)
    ok = (outputs[i] = lg_replay_value(&replay, lg_slot_value(f, f->input_count + i)));
  lg_replay_end(&replay);
  return ok;
}

lg_tensor *lg_stacked_placeholder(const lg_array *type, int64_t size) {
  int64_t shape[LG_MAX_DIMS + 1] = {size};
  memcpy(shape + 1, type->shape, type->ndim * sizeof *shape);
  return lg_placeholder(shape, type->ndim + 1, type->dtype, type->device);
}

int lg_count_marked(const bool *marked, int count) {
  int total = 0;
  for (int i = 0; i < count; i++) total += marked[i];
  return total;
}

// ---- Deriving

static size_t bytes_of_derivation(const lg_subgraph *base) {
  return sizeof(lg_derivation) + lg_slot_count(base);
}

lg_derivation *lg_derivation_new(const lg_subgraph *base, lg_transformer apply, int64_t option,
                                 int64_t other_option) {
  lg_derivation *how = base ? lg_scratch(1, bytes_of_derivation(base)) : NULL;
  if (how) *how = (lg_derivation){apply, {option, other_option}};
  return how;
}

lg_subgraph *lg_derive(lg_subgraph *base, const lg_derivation *how, lg_deriver make) {
  size_t bytes = how ? bytes_of_derivation(base) : 0;
  char *key = how ? lg_scratch(1, sizeof make + bytes) : NULL;
  if (!key) return NULL;
  memcpy(key, how, bytes);
  memcpy(key + bytes, (const void *)&make, sizeof make);
  lg_subgraph *derived = lg_lru_find(&base->derived, key, bytes + sizeof make);
  if (derived) return lg_pool_add(lg_hold(derived));
  derived = make(base, how);
  // A dynamic one holds its base, which therefore must not hold it.
  if (!derived || derived->base) return derived;
  return lg_lru_add(&base->derived, key, bytes + sizeof make, derived, MAX_DERIVED) ? derived
                                                                                    : NULL;
}

typedef struct deriving {
  lg_subgraph *base;
  const lg_derivation *how;
} deriving;

static bool apply_derivation(const void *state, lg_tensor *const *inputs, lg_tensor **outputs) {
  const deriving *d = state;
  return d->how->apply(d->base, d->how, inputs, outputs);
}

lg_tensor **lg_input_examples(const lg_subgraph *f, int before, int after) {
  lg_tensor **examples = lg_tensor_list(before + f->input_count + after);
  for (int i = 0; examples && i < f->input_count; i++)
    examples[before + i] = lg_placeholder_like(lg_slot_type(f, i));
  return examples;
}

lg_subgraph *lg_trace_derivation(lg_subgraph *base, const lg_derivation *how,
                                 lg_tensor *const *examples, int input_count, int output_count,
                                 bool is_dynamic) {
  lg_subgraph *derived = lg_trace_subgraph(base->arena, apply_derivation, &(deriving){base, how},
                                           examples, input_count, output_count);
  if (!derived || !(is_dynamic || base->base)) return derived;
  if (!(derived->how = lg_malloc(bytes_of_derivation(base)))) return NULL;
  memcpy(derived->how, how, bytes_of_derivation(base));
  derived->base = lg_hold(base);
  return derived;
}
