// The ops "call" and "when", which run a subgraph at most once.
#include "backend/devices.h"
#include "graph/subgraph/control.h"

static int list_seeds(const lg_rule *rule, lg_tensor **list) {
  int count = 0;
  for (int i = 0; i < rule->output_count; i++)
    if (rule->seeds[i]) list[count++] = rule->seeds[i];
  return count;
}

// The same op again, on the body's vjp. A predicate stays in front.
static void recompute_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_control c = *(const lg_control *)rule->params;
  bool *marked = lg_slots_of_rule(rule);
  lg_tensor **inputs = lg_tensor_list(lg_slot_count(c.body));
  if (!marked || !inputs) return;
  for (int i = 0; i < rule->input_count; i++) inputs[i] = rule->inputs[i];
  list_seeds(rule, inputs + rule->input_count);
  c.body = lg_subgraph_vjp(c.body, marked, false);
  lg_give_gradients(rule, marked, lg_apply_control(&c, inputs), gradients);
}

// ---- call

static void call_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_control c = *(const lg_control *)rule->params;
  if (c.body->base) {
    recompute_gradient(rule, gradients);
    return;
  }
  bool *marked = lg_slots_of_rule(rule);
  lg_tensor **inputs = lg_tensor_list(2 * lg_slot_count(c.body));
  if (!marked || !inputs) return;
  lg_list_saved(rule, inputs + list_seeds(rule, inputs));
  c.body = lg_backward_of(c.body, marked);
  lg_give_gradients(rule, marked, lg_apply_control(&c, inputs), gradients);
  for (int i = 0; i < rule->input_count; i++)
    if (gradients[i] && !c.body->is_reached[i]) gradients[i] = &lg_no_gradient;
}

static bool run_call(const lg_launch *launch) {
  return lg_launch_subgraph(((const lg_control *)launch->params)->body, launch);
}

lg_op lg_call_op = {.name = "a compiled function",
                    LG_CONTROL_RULES,
                    LG_RESIDUAL_RULES,
                    .run = run_call,
                    .gradient = call_gradient,
                    .batch = lg_batch_control};

// ---- when

bool lg_read_predicate(const lg_array *predicate, const char *data, bool *is_true) {
  uint8_t byte = 0;
  bool ok = predicate->device->backend->download(predicate->device, &byte, data, 1);
  *is_true = byte;
  return ok;
}

static bool run_when(const lg_launch *launch) {
  bool is_true;
  if (!lg_read_predicate(launch->inputs[0], launch->inputs[0]->data, &is_true)) return false;
  if (is_true) return run_call(launch);
  lg_array zero = {.data = (char *)&(int64_t){0}, .dtype = LG_INT64};
  for (int i = 0; i < launch->output_count; i++)
    if (!lg_copy_array(launch->outputs[i], &zero)) return false;
  return true;
}

lg_tensor *lg_any_of(lg_tensor *predicates) {
  return LG_MAP("n", "n > 0", lg_sum(predicates, (int64_t[]){1}, 1, false));
}

lg_tensor *lg_choose(lg_tensor *predicate, lg_tensor *on_true, lg_tensor *on_false) {
  while (predicate && on_true && predicate->ndim < on_true->ndim)
    predicate = lg_unsqueeze(predicate, -1);
  return lg_map3(lg_scalar_formula(LG_SCALAR_where), predicate, on_true, on_false);
}

// An example that does not take the branch runs on a copy of one that does. So it can raise no
// error, loop for no longer, and put no NaN into a gradient.
static bool copy_active_example(const lg_batch *batch, lg_tensor *active) {
  lg_tensor *first = lg_argmax(lg_cast(active, LG_UINT8), (int64_t[]){1}, 1, true);
  for (int i = 1; i < batch->example->input_count; i++) {
    lg_tensor **x = &batch->inputs[i];
    if (batch->mapped[i] && !(*x = lg_choose(active, *x, lg_index_select(lg_detach(*x), 1, first))))
      return false;
  }
  return true;
}

static bool batch_when(const lg_batch *batch) {
  if (!batch->mapped[0]) return lg_batch_control(batch);
  lg_tensor *active = batch->inputs[0];
  bool *mapped = lg_scratch(batch->example->input_count, sizeof(bool));
  if (!mapped || (batch->size && !copy_active_example(batch, active))) return false;
  for (int i = 1; i < batch->example->input_count; i++) mapped[i] = batch->mapped[i];
  lg_batch if_any = *batch;
  if_any.mapped = mapped;
  batch->inputs[0] = lg_any_of(active);
  if (!lg_batch_control(&if_any)) return false;
  for (int i = 0; i < batch->example->output_count; i++) {
    lg_tensor *y = batch->results[i];
    if (batch->is_shared[i]) y = lg_repeat_in_front(y, batch->size);
    if (!y) return false;
    batch->is_shared[i] = false;
    batch->results[i] =
        lg_choose(active, y, lg_constant(&(lg_type){NULL, y->device, 0, y->dtype}, 0));
  }
  return true;
}

static bool saves_inputs(const void *params, int slot) {
  return slot < ((const lg_control *)params)->body->input_count;
}

lg_op lg_when_op = {.name = "cond",
                    LG_CONTROL_RULES,
                    .run = run_when,
                    .gradient = recompute_gradient,
                    .saves = saves_inputs,
                    .batch = batch_when};
