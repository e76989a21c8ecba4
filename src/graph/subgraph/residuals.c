// Splits a subgraph's vjp in two, as AOTAutograd's partitioner does: a forward graph that also
// gives what the gradient reads, and a backward graph. The residuals are ordinary outputs, so the
// pair can be differentiated again.
#include <string.h>

#include "autodiff/tape.h"
#include "graph/subgraph/subgraph.h"

// Loops inside choose their own residuals only when they meet the tape.
static bool apply_recorded(lg_subgraph *f, const lg_derivation *how, lg_tensor *const *inputs,
                           lg_tensor **outputs) {
  lg_tensor **arguments = lg_tensor_list(f->input_count);
  for (int i = 0; arguments && i < f->input_count; i++)
    arguments[i] = how->marked[i] ? lg_variable(inputs[i]) : inputs[i];
  return arguments && lg_subgraph_apply(f, arguments, outputs);
}

// Marks the values that the tape would save.
static void find_kept(const lg_graph *graph, const bool *varies, bool *is_read) {
  LG_EACH(record, graph->records) {
    if (!lg_passes_on(record, LG_GRADIENTS)) continue;
    for (int input = 0; input < record->input_count; input++) {
      if (!varies[record->values[input]]) continue;
      for (int slot = 0; slot < record->input_count + record->output_count; slot++)
        is_read[record->values[slot]] |=
            lg_gradient_reads(record->op, record->params, input, slot, record->input_count);
      if (record->op->saves) break;
    }
  }
}

// A view costs nothing, and a map fuses into the kernel that reads it.
static bool is_recomputed(const lg_graph *graph, const lg_traced_op *record, lg_saving saving) {
  if (lg_is_alias(record)) return true;
  bool is_cheap = lg_record_runs(record, "map") || lg_record_runs(record, "concat");
  return saving == LG_RECOMPUTE_MAPS && is_cheap && !lg_touches_written(graph, record);
}

typedef struct choice {
  lg_subgraph *f;
  int carry_count;
  bool *is_read;  // for each value
  int *outputs, output_count;
  bool *is_saved;  // for each slot, the residuals' too
} choice;

// A carry changes at each step, so it is saved as a residual of its own.
static void save(choice *c, int value) {
  c->is_read[value] = false;
  c->is_saved[c->f->input_count + c->output_count] = true;
  c->outputs[c->output_count++] = value;
}

static bool choose_residuals(choice *c, const bool *marked, lg_saving saving) {
  const lg_subgraph *f = c->f;
  const lg_graph *graph = f->graph;
  bool *varies = lg_scratch(graph->values.count, sizeof(bool));
  int *slots = lg_scratch(graph->values.count, sizeof(int));
  if (!varies || !slots) return false;
  for (int i = 0; i < f->input_count; i++) varies[lg_slot_value(f, i)] = marked[i];
  lg_spread(graph, LG_GRADIENTS, varies);
  find_kept(graph, varies, c->is_read);
  for (int slot = f->input_count + c->carry_count; slot < lg_slot_count(f); slot++)
    slots[lg_slot_value(f, slot)] = slot;
  for (const lg_traced_op *record = graph->records.at + graph->records.count;
       record-- != graph->records.at;) {
    for (int i = 0; !lg_has_flag(record, LG_OP_WRITES) && i < record->output_count; i++) {
      int value = record->values[record->input_count + i];
      if (!c->is_read[value]) continue;
      if (slots[value] && !lg_is_alias(record)) {
        c->is_saved[slots[value]] = true;
      } else if (is_recomputed(graph, record, saving)) {
        for (int k = 0; k < record->input_count; k++) c->is_read[record->values[k]] = true;
      } else {
        save(c, value);
      }
    }
  }
  return true;
}

static lg_subgraph *add_residuals(lg_subgraph *recorded, const lg_derivation *how) {
  int inputs = recorded->input_count, max_outputs = recorded->output_count;
  max_outputs += (int)recorded->graph->values.count;
  choice c = {recorded,
              (int)how->options[0],
              lg_scratch(recorded->graph->values.count, sizeof(bool)),
              lg_scratch(max_outputs, sizeof(int)),
              recorded->output_count,
              lg_scratch(inputs + max_outputs, sizeof(bool))};
  int *given = lg_scratch(inputs, sizeof(int));
  lg_saving saving = (lg_saving)how->options[1];
  if (!c.is_read || !c.outputs || !c.is_saved || !given) return NULL;
  for (int i = 0; i < c.output_count; i++) c.outputs[i] = lg_slot_value(recorded, inputs + i);
  if (saving != LG_RECOMPUTE_ALL && !choose_residuals(&c, how->marked, saving)) return NULL;
  for (int i = 0; i < inputs; i++) {
    given[i] = lg_slot_value(recorded, i);
    if (!c.is_read[given[i]] && saving != LG_RECOMPUTE_ALL) continue;
    if (i < c.carry_count) save(&c, given[i]);
    c.is_saved[i] = i >= c.carry_count;
  }
  lg_subgraph *f = lg_extract(
      recorded->arena, &(lg_part){recorded->graph, given, c.outputs, inputs, c.output_count, 0});
  if (!f || !(f->varies = lg_calloc(2 * lg_slot_count(f) + 1, sizeof(bool)))) return NULL;
  f->is_saved = memcpy(f->varies + lg_slot_count(f), c.is_saved, lg_slot_count(f));
  memcpy(f->varies, how->marked, inputs);
  return lg_spread_to_outputs(f, LG_GRADIENTS, c.carry_count, f->varies) ? f : NULL;
}

static lg_subgraph *make_with_residuals(lg_subgraph *f, const lg_derivation *asked) {
  lg_derivation *how = lg_derivation_new(f, apply_recorded, asked->options[0], asked->options[1]);
  lg_tensor **examples = lg_input_examples(f, 0, 0);
  if (!how || !examples) return NULL;
  memcpy(how->marked, asked->marked, f->input_count);
  if (!lg_spread_to_outputs(f, LG_GRADIENTS, (int)asked->options[0], how->marked)) return NULL;
  lg_subgraph *recorded =
      lg_trace_derivation(f, how, examples, f->input_count, f->output_count, false);
  return recorded ? add_residuals(recorded, how) : NULL;
}

lg_subgraph *lg_with_residuals(lg_subgraph *f, const bool *marked, int carry_count,
                               lg_saving saving) {
  lg_derivation *how = lg_derivation_new(f, NULL, carry_count, saving);
  if (how) memcpy(how->marked, marked, f->input_count);
  return lg_derive(f, how, make_with_residuals);
}

static lg_subgraph *make_backward(lg_subgraph *f, const lg_derivation *how) {
  lg_subgraph *joint = lg_subgraph_vjp(f, how->marked, true);
  int *given = joint ? lg_scratch(2 * (size_t)lg_slot_count(f), sizeof(int)) : NULL;
  int *gradients = lg_scratch(f->input_count, sizeof(int));
  if (!given || !gradients) return NULL;
  int count = 0, gradient_count = joint->output_count - f->output_count;
  for (int i = f->input_count; i < joint->input_count; i++)
    given[count++] = lg_slot_value(joint, i);
  for (int i = 0; i < f->output_count; i++)
    if (f->is_saved[f->input_count + i])
      given[count++] = lg_slot_value(joint, joint->input_count + gradient_count + i);
  for (int i = 0; i < f->input_count; i++)
    if (f->is_saved[i]) given[count++] = lg_slot_value(joint, i);
  for (int i = 0; i < gradient_count; i++)
    gradients[i] = lg_slot_value(joint, joint->input_count + i);
  lg_part part = {joint->graph, given, gradients, count, gradient_count, f->graph->records.count};
  lg_subgraph *backward = lg_extract(f->arena, &part);
  if (!backward || !(backward->is_reached = lg_calloc(f->input_count + 1, sizeof(bool))))
    return NULL;
  return lg_find_reached(f, how->marked, backward->is_reached) ? backward : NULL;
}

lg_subgraph *lg_backward_of(lg_subgraph *f, const bool *marked) {
  lg_derivation *how = lg_derivation_new(f, NULL, 0, 0);
  if (how) memcpy(how->marked, marked, lg_slot_count(f));
  return lg_derive(f, how, make_backward);
}
