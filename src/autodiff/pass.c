// Running a backward pass. A task runs one node's vjp. It succeeds whole or changes nothing, so a
// pass can always be resumed.
#include "autodiff/pass.h"

#include "core/profile.h"

enum { FEW = 8, MAX_NARROW_TERMS = 8 };

lg_tensor lg_no_gradient;

// Most nodes are small enough for the stack.
#define ARRAY(type, count) \
  ((count) <= FEW ? (type[FEW]){0} : (type *)lg_scratch(count, sizeof(type)))

// A sum in a half type soon stops growing, so a sum of many terms stays float32 until its last
// term.
bool lg_add_gradient(lg_pass *pass, size_t place, lg_tensor *gradient, lg_tensor **earlier) {
  lg_tensor *sum = lg_accumulate(pass->gradients[place], gradient);
  if (sum && pass->awaited[place] >= MAX_NARROW_TERMS) sum = lg_widen(sum);
  if (sum && pass->awaited[place] == 0) sum = lg_cast(sum, gradient->dtype);
  if (!sum) return false;
  *earlier = pass->gradients[place];
  pass->gradients[place] = lg_hold(sum);
  return true;
}

lg_tensor *lg_restore(const lg_pass *pass, lg_node *node, int slot) {
  lg_tensor *saved = node->saved[slot].tensor;
  if (!pass->creates_graph || lg_is_number(saved)) return saved;
  return lg_alias_with_edge(saved, slot < node->input_count
                                       ? node->edges[slot]
                                       : (lg_edge){&node->history, slot - node->input_count});
}

static void finish_task(lg_pass *pass) {
  const lg_task *task = lg_next_task(pass);
  lg_node *node = task->node;
  for (int i = 0; !task->is_target && i < node->output_count; i++) {
    lg_drop(pass->gradients[task->first_gradient + i]);
    pass->gradients[task->first_gradient + i] = NULL;
  }
  if (node->values == LG_VALUES_HELD && (!pass->retains_graph || node->checkpoint))
    lg_release_values(node, pass->retains_graph ? LG_VALUES_TO_RECOMPUTE : LG_VALUES_FREED);
  pass->tasks_left--;
}

bool lg_deliver(lg_pass *pass, lg_tensor *const *gradients) {
  const lg_task *task = lg_next_task(pass);
  const size_t *destinations = pass->destinations + task->first_destination;
  int count = task->node->input_count, sent = 0;
  lg_tensor **earlier = ARRAY(lg_tensor *, count);
  if (!earlier) return false;
  for (; sent < count; sent++) {
    size_t place = destinations[sent];
    if (place == LG_NOWHERE) continue;
    pass->awaited[place]--;
    const lg_type *type = &task->node->types[sent];
    bool is_none = gradients[sent] == &lg_no_gradient;
    if (is_none && !pass->gradients[place]) continue;
    lg_tensor *gradient = is_none ? lg_constant(type, 0) : lg_fit_gradient(gradients[sent], type);
    if (lg_add_gradient(pass, place, gradient, &earlier[sent])) continue;
    pass->awaited[place]++;
    break;
  }
  for (int i = sent - 1; i >= 0; i--) {
    if (destinations[i] == LG_NOWHERE) continue;
    lg_drop(sent == count ? earlier[i] : pass->gradients[destinations[i]]);
    if (sent == count) continue;
    pass->gradients[destinations[i]] = earlier[i];
    pass->awaited[destinations[i]]++;
  }
  if (sent == count) finish_task(pass);
  return sent == count;
}

static bool run_rule(lg_pass *pass) {
  bool is_done = false;
  if (!lg_try_clear_written(pass, &is_done) || !lg_try_list_rows(pass, &is_done) ||
      !lg_try_slice_grad(pass, &is_done))
    return false;
  if (is_done) {
    finish_task(pass);
    return true;
  }
  const lg_task *task = lg_next_task(pass);
  lg_node *node = task->node;
  int inputs = node->input_count, count = inputs + node->output_count;
  lg_tensor **values = ARRAY(lg_tensor *, count), **gradients = ARRAY(lg_tensor *, inputs);
  bool *wanted = ARRAY(bool, inputs);
  if (!values || !gradients || !wanted) return false;
  for (int i = 0; i < count; i++)
    if (node->saved[i].tensor && !(values[i] = lg_restore(pass, node, i))) return false;
  for (int i = 0; i < inputs; i++)
    wanted[i] = pass->destinations[task->first_destination + i] != LG_NOWHERE;
  lg_rule rule = {node->params,
                  values,
                  values + inputs,
                  node->types,
                  node->types + inputs,
                  pass->gradients + task->first_gradient,
                  wanted,
                  inputs,
                  node->output_count};
  if (node->op->gradient) {
    node->op->gradient(&rule, gradients);
  } else {
    lg_differentiate_composite(node->op, &rule, gradients);
  }
  return lg_deliver(pass, gradients);
}

// A gradient's ops belong to the line that called the op.
static bool run_rule_at_site(lg_pass *pass, lg_string *site) {
  if (!site) return run_rule(pass);
  lg_context *context = lg_current_context();
  lg_string *outer = context->site;
  context->site = lg_hold(site);
  bool done = run_rule(pass);
  context->site = outer;
  lg_drop(site);
  return done;
}

static bool has_seed(const lg_pass *pass, const lg_task *task) {
  for (int i = 0; i < task->node->output_count; i++)
    if (pass->gradients[task->first_gradient + i]) return true;
  return false;
}

static bool deliver_none(lg_pass *pass, int count) {
  lg_tensor **gradients = ARRAY(lg_tensor *, count);
  for (int i = 0; gradients && i < count; i++) gradients[i] = &lg_no_gradient;
  return gradients && lg_deliver(pass, gradients);
}

static void blame(const lg_node *node) {
  if (lg_error_status() == LG_OUT_OF_MEMORY) return;
  lg_fail("in the gradient of %s%s%s: %s", lg_op_label(node->op, node->params),
          node->site ? ", called at " : "", node->site ? node->site->text : "", lg_error_message());
}

static lg_pass_state run_tasks(lg_pass *pass, size_t mark) {
  while (pass->tasks_left > pass->pause) {
    lg_task *task = lg_next_task(pass);
    if (task->node->hooks && !lg_find_due_hooks(pass, task)) return LG_PASS_FAILED;
    if (pass->hooked) return LG_PASS_NEEDS_RULE;
    if (!lg_add_slice_grads(pass, task) || (task->row_grads && !lg_add_row_grads(pass, task, true)))
      return LG_PASS_FAILED;
    if (!task->runs) {
      pass->tasks_left--;
      continue;
    }
    if (!has_seed(pass, task)) {
      if (!deliver_none(pass, task->node->input_count)) return LG_PASS_FAILED;
      continue;
    }
    if (!lg_check_values(pass, task)) return LG_PASS_FAILED;
    if (task->node->values == LG_VALUES_TO_RECOMPUTE && !lg_recompute(task->node->checkpoint))
      return LG_PASS_FAILED;
    if (task->node->host_rule) return LG_PASS_NEEDS_RULE;
    lg_profile *profile = lg_current_context()->profile;
    if (profile) lg_profile_rule(profile, lg_op_label(task->node->op, task->node->params));
    bool done = run_rule_at_site(pass, task->node->site);
    if (profile) lg_profile_rule(profile, NULL);
    if (!done) {
      blame(task->node);
      return LG_PASS_FAILED;
    }
    lg_pool_drain(mark);
  }
  if (!pass->pauses) return LG_PASS_DONE;
  // Whoever takes a leaf's gradient at the pause must get what its hooks make of it.
  for (lg_task *task = pass->tasks; task < pass->tasks + pass->tasks_left; task++) {
    if (task->node->op || pass->awaited[task->first_gradient]) continue;
    if (!lg_find_due_hooks(pass, task)) return LG_PASS_FAILED;
    if (pass->hooked) return LG_PASS_NEEDS_RULE;
  }
  pass->pauses = false;
  pass->pause = 0;
  return LG_PASS_PAUSED;
}

static bool replace(lg_tensor **place, lg_tensor *value) {
  if (!lg_hold(value)) return false;
  lg_drop(*place);
  *place = value;
  return true;
}

// With a graph, a gradient is a value that later ops may have saved, so it is not overwritten.
static bool adds_in_place(const lg_pass *pass, const lg_tensor *grad) {
  return grad && !pass->creates_graph && !grad->edge.node && !lg_overlaps_itself(&grad->array);
}

// Everything that allocates comes first, so that running out of memory changes no leaf.
static bool give_to_leaves(lg_pass *pass, size_t mark, bool commits) {
  for (lg_task *task = pass->tasks; task < pass->tasks + pass->task_count; task++) {
    lg_tensor *leaf = task->node->history.leaf, **gradient = &pass->gradients[task->first_gradient];
    if (!leaf || !*gradient) continue;
    lg_tensor *grad = lg_read_grad(leaf);
    bool in_place = task->is_target && adds_in_place(pass, grad) && !lg_is_packed(grad, leaf) &&
                    !lg_is_packed(*gradient, leaf);
    if (commits) {
      if (!(in_place
                ? lg_map_into(lg_scalar_formula(LG_SCALAR_add), &grad, 1, LG_LIST(grad, *gradient))
                : lg_write_grad(leaf, *gradient)))
        return false;
      lg_drop(*gradient);
      *gradient = NULL;
    } else if (task->is_target && !in_place) {
      if (!replace(gradient, grad ? lg_add_grads(leaf, grad, *gradient) : lg_unshared(*gradient)))
        return false;
      task->is_target = false;
    }
    lg_pool_drain(mark);
  }
  return true;
}

lg_pass_state lg_pass_run(lg_pass *pass) {
  if (!pass) return LG_PASS_FAILED;
  size_t mark = lg_pool_mark();
  bool was_recording = lg_swap_recording(pass->creates_graph);
  lg_context *context = lg_current_context();
  bool was_in_backward = context->in_backward;
  context->in_backward = true;
  pass->state = run_tasks(pass, mark);
  if (pass->state == LG_PASS_DONE && !pass->target_count &&
      !(give_to_leaves(pass, mark, false) && give_to_leaves(pass, mark, true)))
    pass->state = LG_PASS_FAILED;
  context->in_backward = was_in_backward;
  lg_swap_recording(was_recording);
  lg_pool_drain(mark);
  return pass->state;
}

lg_tensor *lg_pass_gradient(const lg_pass *pass, int target) {
  size_t place = pass->targets[target].gradient;
  if (place != LG_NOWHERE && pass->gradients[place]) return pass->gradients[place];
  lg_type type = lg_type_of(pass->targets[target].input);
  return lg_constant(&type, 0);
}

bool lg_check_pass_state(const lg_pass *pass, lg_pass_state state) {
  return pass && (pass->state == state || lg_fail("the pass is not at that point"));
}

lg_tensor *lg_pass_result(lg_pass *pass, int64_t input) {
  if (!lg_check_pass_state(pass, LG_PASS_DONE) || !lg_resolve_position(&input, pass->target_count))
    return NULL;
  bool was_recording = lg_swap_recording(pass->creates_graph);
  lg_tensor *result = lg_pass_gradient(pass, (int)input);
  if (result) result = lg_unshared(result);
  lg_swap_recording(was_recording);
  if (result && pass->creates_graph && !result->edge.node) return lg_variable(result);
  return lg_pool_add(lg_hold(result));
}

bool lg_backward(lg_tensor *output, lg_operand *seed) {
  lg_pass *pass = lg_pass_new(&output, 1, &seed, 1, NULL, 0, 0);
  lg_pass_state state = lg_pass_run(pass);
  lg_pass_free(pass);
  return state == LG_PASS_DONE ||
         (state != LG_PASS_FAILED && lg_fail("this gradient has a rule in Lua, so take it there"));
}

lg_tensor *lg_gradient_by(lg_tensor *output, lg_operand *seed, lg_tensor *input,
                          bool create_graph) {
  int flags = LG_RETAIN_GRAPH | (create_graph ? LG_CREATE_GRAPH : 0);
  lg_pass *pass = lg_pass_new(&output, 1, &seed, 1, &input, 1, flags);
  lg_tensor *gradient = lg_pass_run(pass) == LG_PASS_FAILED ? NULL : lg_pass_result(pass, 1);
  lg_pass_free(pass);
  return gradient;
}
