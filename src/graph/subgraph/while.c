// The op "while". Its gradient is that of a scan over as many steps as it took.
#include <string.h>

#include "graph/subgraph/control.h"

enum { PREDICATE, COUNT, OWN_CARRIES };

static bool apply_as_is(const void *f, lg_tensor *const *inputs, lg_tensor **outputs) {
  return lg_subgraph_apply((lg_subgraph *)f, inputs, outputs);
}

// A step that leaves the carries as they are once the predicate is false.
static bool apply_masked(lg_subgraph *step, const lg_derivation *how, lg_tensor *const *inputs,
                         lg_tensor **outputs) {
  (void)how;
  // The step holds what is derived from it, which must therefore not hold the step.
  lg_subgraph *copy =
      lg_trace_subgraph(step->arena, apply_as_is, step, lg_input_examples(step, 0, 0),
                        step->input_count, step->output_count);
  lg_tensor **next = lg_apply_control(&(lg_control){.body = copy, .op = &lg_when_op}, inputs);
  for (int i = 0; next && i < step->output_count; i++)
    outputs[i] = lg_choose(inputs[PREDICATE], next[i], inputs[i]);
  return next;
}

static lg_subgraph *make_masked(lg_subgraph *step, const lg_derivation *how) {
  return lg_trace_derivation(step, how, lg_input_examples(step, 0, 0), step->input_count,
                             step->output_count, false);
}

static lg_subgraph *masked(lg_subgraph *step) {
  return lg_derive(step, lg_derivation_new(step, apply_masked, 0, 0), make_masked);
}

// ---- Gradient

// Takes the loop's inputs and then its count of steps. Under vmap, each example has its own count.
static bool repeat(lg_subgraph *step, const lg_derivation *how, lg_tensor *const *inputs,
                   lg_tensor **outputs) {
  (void)how;
  lg_tensor *counts = inputs[step->input_count];
  lg_control scan = {.body = counts->level ? masked(step) : step,
                     .op = &lg_scan_op,
                     .carry_count = step->output_count,
                     .saving = LG_RECOMPUTE_MAPS};
  counts = (lg_tensor *)lg_innermost(counts);
  // A trace of this is only for its types.
  lg_tensor *const *last = inputs;
  if (!lg_current_context()->tracer) {
    if (lg_numel(counts) && !lg_read(lg_max(counts, NULL, 0, false), LG_INT64, &scan.length))
      return false;
    if (!(last = lg_apply_control(&scan, inputs))) return false;
  }
  memcpy(outputs, last, step->output_count * sizeof(lg_tensor *));
  return true;
}

static void while_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_subgraph *step = ((const lg_control *)rule->params)->body;
  int count = rule->input_count + 1;
  lg_derivation *how = lg_derivation_new(step, repeat, 0, 0);
  lg_tensor **examples = lg_input_examples(step, 0, 1),
            **inputs = lg_tensor_list(count + rule->output_count);
  bool *marked = lg_scratch(count + rule->output_count, sizeof(bool));
  if (!how || !examples || !inputs || !marked) return;
  examples[count - 1] = lg_placeholder_like(lg_slot_type(step, COUNT));
  memcpy(inputs, rule->inputs, rule->input_count * sizeof(lg_tensor *));
  memcpy(marked, rule->wanted, rule->input_count);
  inputs[count - 1] = rule->outputs[COUNT];
  for (int i = 0, next = count; i < rule->output_count; i++)
    if ((marked[count + i] = rule->seeds[i])) inputs[next++] = rule->seeds[i];
  lg_subgraph *repeated = lg_trace_derivation(step, how, examples, count, rule->output_count, true);
  lg_control call = {.body = lg_subgraph_vjp(repeated, marked, false), .op = &lg_call_op};
  lg_give_gradients(rule, marked, lg_apply_control(&call, inputs), gradients);
}

static bool saves_inputs_and_count(const void *params, int slot) {
  int inputs = ((const lg_control *)params)->body->input_count;
  return slot < inputs || slot == inputs + COUNT;
}

// ---- vmap

// A batch of masked steps, with a predicate and a count for the whole batch in front.
static bool apply_until_all_end(lg_subgraph *steps, const lg_derivation *how,
                                lg_tensor *const *inputs, lg_tensor **outputs) {
  (void)how;
  if (!lg_subgraph_apply(steps, inputs + OWN_CARRIES, outputs + OWN_CARRIES)) return false;
  outputs[PREDICATE] = lg_any_of(outputs[OWN_CARRIES + PREDICATE]);
  outputs[COUNT] = lg_plus(inputs[COUNT], lg_integer(1));
  return true;
}

static lg_subgraph *make_until_all_end(lg_subgraph *steps, const lg_derivation *how) {
  lg_tensor **examples = lg_input_examples(steps, OWN_CARRIES, 0);
  if (!examples) return NULL;
  lg_device *device = lg_slot_type(steps, 0)->device;
  examples[PREDICATE] = lg_placeholder(NULL, 0, LG_BOOL, device);
  examples[COUNT] = lg_placeholder(NULL, 0, LG_INT64, device);
  return lg_trace_derivation(steps, how, examples, steps->input_count + OWN_CARRIES,
                             steps->output_count + OWN_CARRIES, false);
}

static bool batch_while(const lg_batch *batch) {
  lg_control loop = *(const lg_control *)batch->example->params;
  int count = loop.body->input_count;
  bool *marked = lg_scratch(lg_slot_count(loop.body), sizeof(bool));
  lg_tensor **inputs = lg_tensor_list(OWN_CARRIES + count);
  if (!marked || !inputs) return false;
  memcpy(marked, batch->mapped, count);
  if (!lg_spread_to_outputs(loop.body, LG_BATCHES, loop.carry_count, marked)) return false;
  if (!marked[PREDICATE]) return lg_batch_control(batch);

  for (int i = 0; i < loop.carry_count; i++) marked[i] = marked[count + i] = true;
  for (int i = 0; i < count; i++) {
    lg_tensor *x = batch->inputs[i];
    inputs[OWN_CARRIES + i] =
        marked[i] && !batch->mapped[i] ? lg_repeat_in_front(x, batch->size) : x;
  }
  inputs[PREDICATE] = lg_any_of(inputs[OWN_CARRIES + PREDICATE]);
  inputs[COUNT] = lg_full(NULL, 0, lg_integer(0), LG_INT64, batch->example->device);
  lg_subgraph *steps = lg_subgraph_vmap(masked(loop.body), marked, batch->size);
  loop.body =
      lg_derive(steps, lg_derivation_new(steps, apply_until_all_end, 0, 0), make_until_all_end);
  loop.carry_count += OWN_CARRIES;
  lg_tensor **outputs = lg_apply_control(&loop, inputs);
  if (!outputs) return false;
  memcpy(batch->results, outputs + OWN_CARRIES, batch->example->output_count * sizeof(lg_tensor *));
  return true;
}

lg_op lg_while_op = {.name = "while_loop",
                     .kernel = "loop",
                     LG_CONTROL_RULES,
                     .run = lg_run_loop,
                     .gradient = while_gradient,
                     .saves = saves_inputs_and_count,
                     .batch = batch_while};
