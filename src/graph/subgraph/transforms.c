// vjp, jvp and vmap of a subgraph, and which of its values each one reaches.
#include <string.h>

#include "autodiff/pass.h"
#include "graph/subgraph/subgraph.h"

// ---- What a transform reaches

bool lg_passes_on(const lg_traced_op *record, lg_flow flow) {
  if (flow == LG_BATCHES) return true;
  if (!record->op) return flow == LG_TANGENTS;
  bool has_rule = record->op->gradient || record->op->composite;
  return has_rule && (flow == LG_TANGENTS || record->recording);
}

static bool can_carry(const lg_graph *graph, int value, lg_flow flow) {
  return flow == LG_BATCHES || lg_is_inexact(lg_place_of(graph, value)->layout->dtype);
}

void lg_spread(const lg_graph *graph, lg_flow flow, bool *marked_values) {
  LG_EACH(record, graph->records) {
    bool is_reached = false;
    for (int i = 0; i < record->input_count; i++)
      is_reached |= marked_values[record->values[i]] ||
                    marked_values[lg_written_base(graph, record->values[i])];
    if (!is_reached || !lg_passes_on(record, flow)) continue;
    for (int i = 0; i < record->output_count; i++) {
      int value = record->values[record->input_count + i];
      if (lg_has_flag(record, LG_OP_WRITES)) value = lg_written_base(graph, value);
      marked_values[value] = can_carry(graph, value, flow);
    }
  }
  for (int value = 0; value < (int)graph->values.count; value++)
    marked_values[value] |= marked_values[lg_written_base(graph, value)];
}

bool lg_spread_to_outputs(const lg_subgraph *f, lg_flow flow, int carry_count, bool *marked) {
  bool *values = lg_scratch(f->graph->values.count, sizeof *values), has_grown = true;
  if (!values) return false;
  bool *outputs = marked + f->input_count;
  while (has_grown) {
    for (int i = 0; i < f->input_count; i++) values[lg_slot_value(f, i)] = marked[i];
    lg_spread(f->graph, flow, values);
    for (int slot = f->input_count; slot < lg_slot_count(f); slot++) {
      int value = lg_slot_value(f, slot);
      marked[slot] = f->base ? can_carry(f->graph, value, flow) : values[value];
    }
    has_grown = false;
    for (int i = 0; i < carry_count; i++) {
      has_grown |= outputs[i] && !marked[i];
      marked[i] = outputs[i] = marked[i] || outputs[i];
    }
  }
  return true;
}

bool lg_find_reached(const lg_subgraph *f, const bool *marked, bool *is_reached) {
  const lg_graph *graph = f->graph;
  bool *values = lg_scratch(graph->values.count, sizeof(bool));
  if (!values) return false;
  for (int slot = f->input_count; slot < lg_slot_count(f); slot++)
    values[lg_written_base(graph, lg_slot_value(f, slot))] |= marked[slot];
  for (size_t index = graph->records.count; index-- > 0;) {
    const lg_traced_op *record = &graph->records.at[index];
    bool has_seed = false;
    for (int i = 0; i < record->output_count; i++)
      has_seed |= values[lg_written_base(graph, record->values[record->input_count + i])];
    for (int i = 0; has_seed && lg_passes_on(record, LG_GRADIENTS) && i < record->input_count; i++)
      values[lg_written_base(graph, record->values[i])] = true;
  }
  for (int i = 0; i < f->input_count; i++) is_reached[i] = values[lg_slot_value(f, i)];
  return true;
}

static lg_derivation *marking(lg_derivation *how, const lg_subgraph *f, const bool *marked) {
  if (how) memcpy(how->marked, marked, lg_slot_count(f));
  return how;
}

// ---- vjp

static bool pull_back(lg_subgraph *f, const bool *marked, lg_tensor *const *inputs,
                      lg_tensor **gradients, lg_tensor **outputs, int flags) {
  lg_tensor **arguments = lg_tensor_list(2 * lg_slot_count(f));
  if (!arguments) return false;
  lg_tensor **variables = arguments + f->input_count, **roots = variables + f->input_count;
  lg_tensor **seeds = roots + f->output_count;
  int variable_count = 0, root_count = 0;
  for (int i = 0; i < f->input_count; i++)
    arguments[i] = marked[i] ? variables[variable_count++] = lg_variable(inputs[i]) : inputs[i];
  if (!lg_subgraph_apply(f, arguments, outputs)) return false;
  for (int i = 0, next = f->input_count; i < f->output_count; i++) {
    if (!marked[f->input_count + i]) continue;
    seeds[root_count] = inputs[next++];
    if (!lg_refresh(outputs[i])) return false;
    if (outputs[i]->edge.node) roots[root_count++] = outputs[i];
  }
  if (!variable_count) return true;
  lg_pass *pass =
      lg_pass_new(roots, root_count, seeds, root_count, variables, variable_count, flags);
  bool ok = lg_pass_run(pass) == LG_PASS_DONE;
  for (int i = 0; ok && i < variable_count; i++)
    ok = (gradients[i] = lg_pool_add(lg_hold(lg_pass_gradient(pass, i))));
  lg_pass_free(pass);
  return ok;
}

// A trace always records, so its gradient can be transformed again.
static bool apply_vjp(lg_subgraph *f, const lg_derivation *how, lg_tensor *const *inputs,
                      lg_tensor **results) {
  lg_tensor **outputs = how->options[0] ? results + lg_count_marked(how->marked, f->input_count)
                                        : lg_tensor_list(f->output_count);
  bool was_recording = lg_swap_recording(true);
  bool ok = outputs && pull_back(f, how->marked, inputs, results, outputs,
                                 was_recording ? LG_CREATE_GRAPH : 0);
  lg_swap_recording(was_recording);
  return ok;
}

static lg_subgraph *make_vjp(lg_subgraph *f, const lg_derivation *how) {
  lg_tensor **examples = lg_tensor_list(lg_slot_count(f));
  int count = 0;
  for (int slot = 0; examples && slot < lg_slot_count(f); slot++)
    if (slot < f->input_count || how->marked[slot])
      examples[count++] = lg_placeholder_like(lg_slot_type(f, slot));
  int output_count = lg_count_marked(how->marked, f->input_count);
  if (how->options[0]) output_count += f->output_count;
  return lg_trace_derivation(f, how, examples, count, output_count, false);
}

lg_subgraph *lg_subgraph_vjp(lg_subgraph *f, const bool *marked, bool with_outputs) {
  return lg_derive(f, marking(lg_derivation_new(f, apply_vjp, with_outputs, 0), f, marked),
                   make_vjp);
}

// ---- jvp and vmap, which each run under a level of their own

static bool under_forward(lg_subgraph *f, const bool *marked, lg_tensor *const *inputs,
                          lg_tensor **outputs) {
  lg_tensor **slots = lg_tensor_list(lg_slot_count(f));
  for (int i = 0; slots && i < f->input_count; i++) {
    slots[i] = marked[i] ? lg_dual(inputs[0], inputs[1]) : inputs[0];
    inputs += 1 + marked[i];
  }
  if (!slots || !lg_subgraph_apply(f, slots, slots + f->input_count)) return false;
  for (int slot = f->input_count; slot < lg_slot_count(f); slot++) {
    if (!(*outputs++ = lg_primal(slots[slot]))) return false;
    if (marked[slot] && !(*outputs++ = lg_tangent(slots[slot]))) return false;
  }
  return true;
}

static bool under_batch(lg_subgraph *f, const bool *marked, lg_tensor *const *inputs,
                        lg_tensor **outputs) {
  lg_tensor **examples = lg_tensor_list(f->input_count);
  for (int i = 0; examples && i < f->input_count; i++)
    examples[i] = marked[i] ? lg_batch_in(inputs[i], 1) : inputs[i];
  if (!examples || !lg_subgraph_apply(f, examples, outputs)) return false;
  for (int i = 0; i < f->output_count; i++)
    if (marked[f->input_count + i] && !(outputs[i] = lg_batch_out(outputs[i], 1))) return false;
  return true;
}

static bool apply_under_level(lg_subgraph *f, lg_flow flow, const bool *marked, int64_t size,
                              lg_tensor *const *inputs, lg_tensor **outputs) {
  lg_context *context = lg_context_new(lg_current_context());
  if (!context) return false;
  lg_context *outer = lg_swap_context(context);
  bool ok =
      flow == LG_BATCHES
          ? lg_context_begin_batch(context, size, false) && under_batch(f, marked, inputs, outputs)
          : lg_context_begin_forward(context) && under_forward(f, marked, inputs, outputs);
  lg_context_free(context);
  lg_swap_context(outer);
  return ok;
}

static bool apply_jvp_or_vmap(lg_subgraph *f, const lg_derivation *how, lg_tensor *const *inputs,
                              lg_tensor **outputs) {
  return apply_under_level(f, (lg_flow)how->options[0], how->marked, how->options[1], inputs,
                           outputs);
}

static lg_subgraph *make_jvp(lg_subgraph *f, const lg_derivation *how) {
  lg_tensor **examples = lg_tensor_list(2 * f->input_count);
  int count = 0;
  for (int i = 0; examples && i < f->input_count; i++)
    for (int copy = 0; copy <= how->marked[i]; copy++)
      examples[count++] = lg_placeholder_like(lg_slot_type(f, i));
  int tangents = lg_count_marked(how->marked + f->input_count, f->output_count);
  return lg_trace_derivation(f, how, examples, count, f->output_count + tangents, false);
}

lg_subgraph *lg_subgraph_jvp(lg_subgraph *f, const bool *marked) {
  lg_derivation *how = lg_derivation_new(f, apply_jvp_or_vmap, LG_TANGENTS, 0);
  return lg_derive(f, marking(how, f, marked), make_jvp);
}

static lg_subgraph *make_vmap(lg_subgraph *f, const lg_derivation *how) {
  lg_tensor **examples = lg_tensor_list(f->input_count);
  for (int i = 0; examples && i < f->input_count; i++) {
    const lg_array *type = lg_slot_type(f, i);
    examples[i] =
        how->marked[i] ? lg_stacked_placeholder(type, how->options[1]) : lg_placeholder_like(type);
  }
  return lg_trace_derivation(f, how, examples, f->input_count, f->output_count, false);
}

lg_subgraph *lg_subgraph_vmap(lg_subgraph *f, const bool *marked, int64_t size) {
  lg_derivation *how = lg_derivation_new(f, apply_jvp_or_vmap, LG_BATCHES, size);
  return lg_derive(f, marking(how, f, marked), make_vmap);
}

bool lg_subgraph_apply_batched(lg_subgraph *f, const bool *marked, int64_t size,
                               lg_tensor *const *inputs, lg_tensor **outputs) {
  return apply_under_level(f, LG_BATCHES, marked, size, inputs, outputs);
}
