// The vjp of an op that has a kernel but no gradient rule, such as softmax_gradient. Its composite
// runs only if a backward pass reaches it. So with create_graph, a gradient that is never
// differentiated keeps the kernel's speed and memory.
#include "autodiff/pass.h"

static bool run_composite(lg_call *call, const lg_rule *rule, lg_tensor **inputs,
                          lg_tensor **variables) {
  for (int i = 0; i < rule->input_count; i++) {
    inputs[i] = rule->inputs[i];
    if (rule->wanted[i] && !(*variables++ = inputs[i] = lg_variable(inputs[i]))) return false;
  }
  for (int i = 0; i < rule->output_count; i++)
    if (!(call->outputs[i] = lg_blank_tensor())) return false;
  return call->op->infer(call) && call->op->composite(call);
}

void lg_differentiate_composite(const lg_op *op, const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor **inputs =
      lg_scratch(2 * (size_t)(rule->input_count + rule->output_count), sizeof(lg_tensor *));
  if (!inputs) return;
  lg_tensor **variables = inputs + rule->input_count, **outputs = variables + rule->input_count;
  lg_tensor **seeds = outputs + rule->output_count;
  lg_call call = {(lg_op *)op,
                  rule->params,
                  inputs,
                  outputs,
                  rule->input_count,
                  rule->output_count,
                  rule->output_types[0].device,
                  NULL};
  bool was_recording = lg_swap_recording(true),
       done = run_composite(&call, rule, inputs, variables);
  int seed_count = 0, variable_count = 0;
  for (int i = 0; done && i < rule->output_count; i++) {
    if (!(done = outputs[i]) || !rule->seeds[i] || !outputs[i]->edge.node) continue;
    seeds[seed_count] = rule->seeds[i];
    outputs[seed_count++] = outputs[i];
  }
  for (int i = 0; i < rule->input_count; i++) variable_count += rule->wanted[i];
  lg_pass *pass = done ? lg_pass_new(outputs, seed_count, seeds, seed_count, variables,
                                     variable_count, was_recording ? LG_CREATE_GRAPH : 0)
                       : NULL;
  done = lg_pass_run(pass) == LG_PASS_DONE;
  for (int i = 0, next = 0; done && i < rule->input_count; i++)
    if (rule->wanted[i]) gradients[i] = lg_pool_add(lg_hold(lg_pass_gradient(pass, next++)));
  lg_pass_free(pass);
  lg_swap_recording(was_recording);
}
