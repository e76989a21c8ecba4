#include <string.h>

#include "graph/subgraph/control.h"

lg_tensor **lg_apply_control(const lg_control *control, lg_tensor *const *inputs) {
  const lg_subgraph *f = control->body;
  lg_tensor **outputs = f && inputs ? lg_tensor_list(f->output_count) : NULL;
  return outputs && lg_apply(control->op, control, inputs, f->input_count, outputs, f->output_count)
             ? outputs
             : NULL;
}

// The inputs are those that the body was traced with, which whoever applies the op has seen to.
bool lg_infer_control(lg_call *call) {
  const lg_control *c = call->params;
  for (int i = 0; i < call->output_count; i++) {
    const lg_array *type = lg_slot_type(c->body, call->input_count + i);
    int64_t shape[LG_MAX_DIMS + 1] = {c->length};
    int extra = lg_is_stacked(c, call->input_count + i);
    memcpy(shape + extra, type->shape, type->ndim * sizeof *shape);
    if (call->device && call->device != type->device)
      return lg_fail("tensors are on different devices: %s and %s", call->device->name,
                     type->device->name);
    call->device = type->device;
    if (!lg_infer(call, i, type->dtype, shape, extra + type->ndim)) return false;
  }
  return true;
}

// ---- jvp

void lg_control_tangent(const lg_rule *rule, lg_tensor **tangents) {
  lg_control c = *(const lg_control *)rule->params;
  bool *marked = lg_scratch(lg_slot_count(c.body), sizeof(bool));
  lg_tensor **inputs = lg_tensor_list(2 * rule->input_count), **next = inputs;
  if (!marked || !inputs) return;
  for (int i = 0; i < rule->input_count; i++) marked[i] = rule->seeds[i];
  if (!lg_spread_to_outputs(c.body, LG_TANGENTS, c.carry_count, marked)) return;
  for (int i = 0; i < rule->input_count; i++) {
    *next++ = rule->inputs[i];
    if (marked[i])
      *next++ = rule->seeds[i] ? rule->seeds[i] : lg_constant(&rule->input_types[i], 0);
  }
  c.xs_count += lg_count_marked(marked + c.carry_count, c.xs_count);
  c.carry_count += lg_count_marked(marked, c.carry_count);
  c.body = lg_subgraph_jvp(c.body, marked);
  lg_tensor **outputs = lg_apply_control(&c, inputs);
  for (int i = 0; outputs && i < rule->output_count; i++) {
    bool has_tangent = marked[rule->input_count + i];
    tangents[i] = has_tangent ? outputs[1] : lg_constant(&rule->output_types[i], 0);
    outputs += 1 + has_tangent;
  }
}

// ---- vmap

bool lg_batch_control(const lg_batch *batch) {
  const lg_control *own = batch->example->params;
  int inputs = own->body->input_count;
  bool *marked = lg_scratch(lg_slot_count(own->body), sizeof(bool));
  if (!marked) return false;
  memcpy(marked, batch->mapped, inputs);
  if (!lg_spread_to_outputs(own->body, LG_BATCHES, own->carry_count, marked)) return false;
  for (int i = 0; i < inputs; i++) {
    lg_tensor **x = &batch->inputs[i];
    if (marked[i] && !batch->mapped[i]) *x = lg_repeat_in_front(*x, batch->size);
    if (marked[i] && lg_is_stacked(own, i)) *x = lg_transpose(*x, 1, 2);
  }
  lg_control batched = *own;
  batched.body = lg_subgraph_vmap(own->body, marked, batch->size);
  lg_tensor **outputs = lg_apply_control(&batched, batch->inputs);
  for (int i = 0; outputs && i < own->body->output_count; i++) {
    batch->is_shared[i] = !marked[inputs + i];
    bool is_swapped = marked[inputs + i] && lg_is_stacked(own, inputs + i);
    batch->results[i] = is_swapped ? lg_transpose(outputs[i], 1, 2) : outputs[i];
  }
  return outputs;
}

// ---- Residuals

// A dynamic body has none: its gradient starts again from its inputs.
bool lg_has_residuals(const lg_call *call) {
  const lg_subgraph *f = ((const lg_control *)call->params)->body;
  for (int i = 0; !f->base && i < call->input_count; i++)
    if (call->inputs[i]->edge.node && !(f->varies && f->varies[i])) return false;
  return true;
}

bool lg_apply_with_residuals(const lg_call *call) {
  lg_control c = *(const lg_control *)call->params;
  bool *marked = lg_scratch(call->input_count, sizeof(bool));
  if (!marked) return false;
  for (int i = 0; i < call->input_count; i++) marked[i] = call->inputs[i]->edge.node;
  c.body = lg_with_residuals(c.body, marked, c.carry_count, (lg_saving)c.saving);
  lg_tensor **outputs = lg_apply_control(&c, call->inputs);
  for (int i = 0; outputs && i < call->output_count; i++) {
    // The tape gives every float output a history.
    if (!c.body->varies[call->input_count + i]) lg_drop_edge(outputs[i]);
    call->outputs[i] = outputs[i];
  }
  return outputs;
}

bool lg_saves_residual(const void *params, int slot) {
  const lg_subgraph *f = ((const lg_control *)params)->body;
  return f->is_saved ? f->is_saved[slot] : slot < f->input_count;
}

// ---- Gradients

bool *lg_slots_of_rule(const lg_rule *rule) {
  bool *marked = lg_scratch(rule->input_count + rule->output_count + 1, sizeof(bool));
  if (!marked) return NULL;
  memcpy(marked, rule->wanted, rule->input_count);
  for (int i = 0; i < rule->output_count; i++) marked[rule->input_count + i] = rule->seeds[i];
  return marked;
}

int lg_list_saved(const lg_rule *rule, lg_tensor **list) {
  const lg_subgraph *f = ((const lg_control *)rule->params)->body;
  int count = 0;
  for (int i = 0, slot = f->input_count; i < f->output_count; i++, slot++) {
    if (f->is_saved[slot])
      list[count++] = f->varies[slot] ? rule->outputs[i] : lg_alias(rule->outputs[i]);
  }
  for (int i = 0; i < f->input_count; i++)
    if (f->is_saved[i]) list[count++] = rule->inputs[i];
  return count;
}

void lg_give_gradients(const lg_rule *rule, const bool *marked, lg_tensor *const *found,
                       lg_tensor **gradients) {
  for (int i = 0; i < rule->input_count; i++)
    if (marked[i]) gradients[i] = found ? *found++ : NULL;
}
