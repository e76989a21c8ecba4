// Hooks: Lua functions that see a node's output gradients, and may replace them.
#include "hooks.h"

#include "autodiff/pass.h"
#include "core/tracer.h"

int64_t lg_hooks_of(lg_tensor *x) {
  const lg_node *node = lg_refresh(x) ? lg_node_of(x) : NULL;
  return node && node->hooks ? node->hooks->id : 0;
}

bool lg_set_hooks(lg_tensor *x, int64_t id) {
  if (!lg_check_tensor(x) || !lg_refresh(x)) return false;
  // Each level has a tape of its own, and a hook would be on one alone.
  if (x->level)
    return lg_fail("a tensor of %s cannot have a hook; use custom_op", x->level->kind->name);
  lg_node *node = lg_node_of(x);
  if (!node) return lg_fail("the tensor does not require a gradient");
  if (node->hooks) return lg_fail("the tensor has its hooks already");
  if (!(node->hooks = lg_lua_ref_new())) return false;
  lg_lua_ref_adopt(node->hooks, id);
  if (node->history.leaf == x) x->hooks = lg_hold(node->hooks);
  return true;
}

int64_t lg_output_position(const lg_tensor *x) { return x->edge.output + 1; }

bool lg_is_outside_trace(lg_tensor *x) {
  const lg_level *tracer = lg_current_context()->tracer;
  const lg_node *node = lg_node_of(x);
  return tracer && node && (!node->op || node->sequence < tracer->sequence);
}

bool lg_is_hookable(lg_tensor *x) {
  return x && lg_refresh(x) && !x->level && lg_node_of(x) && !lg_is_outside_trace(x);
}

bool lg_pass_through(lg_tensor *const *tensors, int count, lg_tensor **results) {
  for (int i = 0; i < count; i++)
    if (!lg_check_inexact(tensors[i]) || !(results[i] = lg_lasting_alias(tensors[i]))) return false;
  return lg_record(&(lg_call){&lg_variable_op, NULL, tensors, results, count, count, NULL, NULL},
                   0);
}

// ---- In a pass

static int count_outputs(const lg_task *task) {
  return task->node->op ? task->node->output_count : 1;
}

bool lg_find_due_hooks(lg_pass *pass, lg_task *task) {
  if (!task->node->hooks || task->was_hooked || !(task->runs || task->is_target)) return true;
  if (!lg_add_slice_grads(pass, task) || !lg_add_row_grads(pass, task, false)) return false;
  for (int i = 0; i < count_outputs(task); i++)
    if (pass->gradients[task->first_gradient + i]) pass->hooked = task;
  return true;
}

static lg_tensor **place_of(const lg_pass *pass, int64_t output) {
  if (!pass->hooked || output < 1 || output > count_outputs(pass->hooked)) return NULL;
  lg_tensor **place = &pass->gradients[pass->hooked->first_gradient + output - 1];
  return *place ? place : NULL;
}

bool lg_pass_has_hooked_gradient(const lg_pass *pass, int64_t output) {
  return place_of(pass, output);
}

static bool replace(lg_tensor **place, lg_tensor *gradient) {
  if (!lg_hold(gradient)) return false;
  lg_drop(*place);
  return (*place = gradient);
}

// An alias, since Lua may change the fields of the tensor that it gets.
lg_tensor *lg_pass_hooked_gradient(lg_pass *pass, int64_t output) {
  lg_tensor **place = place_of(pass, output);
  if (!place) return LG_FAIL_NULL("the pass has no such gradient");
  return replace(place, lg_unshared(*place)) ? lg_alias_with_edge(*place, (*place)->edge) : NULL;
}

bool lg_pass_set_hooked_gradient(lg_pass *pass, int64_t output, lg_tensor *gradient) {
  lg_tensor **place = place_of(pass, output);
  if (!place) return lg_fail("a hook gave a gradient where there was none");
  if (!lg_check_tensor(gradient) || !lg_refresh(gradient)) return false;
  const lg_tensor *old = *place;
  if (!lg_same_shape(&old->array, &gradient->array) || old->dtype != gradient->dtype ||
      old->device != gradient->device)
    return lg_fail("a hook gave %s %s on %s for a gradient of %s %s on %s",
                   lg_dtype_name(gradient->dtype), LG_SHAPE_TEXT(gradient), gradient->device->name,
                   lg_dtype_name(old->dtype), LG_SHAPE_TEXT(old), old->device->name);
  return replace(place, pass->creates_graph ? gradient : lg_without_graph(gradient));
}

bool lg_pass_has_hooked_leaf(const lg_pass *pass) {
  return pass->hooked && !pass->target_count && pass->hooked->node->history.leaf;
}

lg_tensor *lg_pass_hooked_leaf(const lg_pass *pass) {
  if (!lg_pass_has_hooked_leaf(pass)) return LG_FAIL_NULL("the pass is not at a leaf");
  return lg_pool_add(lg_hold(pass->hooked->node->history.leaf));
}

bool lg_pass_answer_hooks(lg_pass *pass) {
  if (!pass->hooked) return lg_fail("the pass is not at a hook");
  pass->hooked->was_hooked = true;
  pass->hooked = NULL;
  pass->state = LG_PASS_FAILED;
  return true;
}
