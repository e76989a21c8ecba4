// Custom ops, whose vjp is written in Lua. A backward pass stops at one, and goes on once Lua has
// answered.
#include <string.h>

#include "autodiff/pass.h"

static const char *label(const void *name) { return name; }

static lg_kept keeps_everything(const void *params, int input) {
  (void)params, (void)input;
  return ~(lg_kept)0;
}

static lg_op host_op = {.name = "custom", .label = label, .keeps_for = keeps_everything};

lg_tensor *lg_record_rule(const char *name, int64_t id, lg_tensor *output, lg_tensor *const *inputs,
                          int count) {
  bool is_recorded = false;
  for (int i = 0; i < count; i++) {
    if (!lg_check_tensor(inputs[i]) || !lg_refresh(inputs[i])) return NULL;
    is_recorded = is_recorded || (inputs[i]->edge.node && lg_is_recording());
  }
  lg_lua_ref *rule = lg_check_tensor(output) ? lg_pool_add(lg_lua_ref_new()) : NULL;
  if (!rule || !(output = lg_alias(output))) return NULL;
  if (is_recorded && lg_is_inexact(output->dtype)) {
    lg_call call = {&host_op, name, inputs, &output, count, 1, NULL, NULL};
    lg_node *node = lg_record(&call, strlen(name) + 1);
    if (!node) return NULL;
    node->host_rule = lg_hold(rule);
  }
  lg_lua_ref_adopt(rule, id);
  return output;
}

int64_t lg_pass_request(const lg_pass *pass) {
  if (pass && pass->hooked) return pass->hooked->node->hooks->id;
  const lg_lua_ref *rule =
      pass && pass->state == LG_PASS_NEEDS_RULE ? lg_next_task(pass)->node->host_rule : NULL;
  return rule ? rule->id : 0;
}

// Lua may have run other passes over the same nodes since this one stopped.
static lg_node *waiting_node(const lg_pass *pass) {
  return lg_check_pass_state(pass, LG_PASS_NEEDS_RULE) && lg_check_values(pass, lg_next_task(pass))
             ? lg_next_task(pass)->node
             : NULL;
}

lg_tensor *lg_pass_rule_argument(lg_pass *pass, int64_t position) {
  lg_node *node = waiting_node(pass);
  if (!node || !lg_resolve_position(&position, node->input_count + 2)) return NULL;
  if (node->values != LG_VALUES_HELD)
    return LG_FAIL_NULL("another pass released the rule's values");
  lg_tensor *x =
      position == 0 ? pass->gradients[lg_next_task(pass)->first_gradient]
                    : lg_restore(pass, node, position == 1 ? node->input_count : (int)position - 2);
  // An alias, since Lua may change the fields of the tensor that it gets.
  return x ? lg_alias_with_edge(x, x->edge) : NULL;
}

static lg_tensor *checked_gradient(lg_operand *gradient, const lg_type *input, int position) {
  if (!gradient) return NULL;
  if (lg_is_number(gradient)) return lg_constant(input, lg_number_value(gradient));
  lg_array wanted = gradient->array;
  if (gradient->device != input->device)
    return LG_FAIL_NULL("gradient %d is on %s, and its input on %s", position,
                        gradient->device->name, input->device->name);
  if (!lg_broadcast_into(&wanted, input->shape, input->ndim) ||
      !lg_same_shape(&wanted, &gradient->array))
    return LG_FAIL_NULL("gradient %d has shape %s, and its input %s", position,
                        LG_SHAPE_TEXT(gradient), LG_SHAPE_TEXT(input));
  return lg_is_recording() ? gradient : lg_without_graph(gradient);
}

bool lg_pass_answer_rule(lg_pass *pass, lg_operand *const *gradients, int count) {
  const lg_node *node = waiting_node(pass);
  if (!node) return false;
  if (count != node->input_count)
    return lg_fail("expected a gradient for each of %d inputs, got %d", node->input_count, count);
  const size_t *destinations = pass->destinations + lg_next_task(pass)->first_destination;
  size_t mark = lg_pool_mark();
  bool was_recording = lg_swap_recording(pass->creates_graph);
  lg_tensor **checked = lg_scratch(count, sizeof(lg_tensor *));
  bool done = checked;
  for (int i = 0; done && i < count; i++)
    done = destinations[i] == LG_NOWHERE ||
           (checked[i] = checked_gradient(gradients[i], &node->types[i], i + 1));
  done = done && lg_deliver(pass, checked);
  if (done) pass->state = LG_PASS_FAILED;
  lg_swap_recording(was_recording);
  lg_pool_drain(mark);
  return done;
}

bool lg_pass_rule_wants(const lg_pass *pass, int64_t input) {
  const lg_node *node = waiting_node(pass);
  return node && lg_resolve_position(&input, node->input_count) &&
         pass->destinations[lg_next_task(pass)->first_destination + input] != LG_NOWHERE;
}
