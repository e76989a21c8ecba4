// The op "scan", and the kernel that it shares with "while": one plan, run again and again.
#include "backend/devices.h"
#include "graph/subgraph/control.h"

typedef struct loop {
  const lg_control *control;
  const lg_launch *launch;
  char **data;     // of each slot, in the next step
  int64_t *steps;  // the bytes by which each stacked slot moves
  int64_t steps_left;
  bool failed;
} loop;

static lg_array first_step(const lg_array *stacked) {
  lg_array step = *stacked;
  step.ndim--;
  for (int d = 0; d < step.ndim; d++) {
    step.shape[d] = stacked->shape[d + 1];
    step.strides[d] = stacked->strides[d + 1];
  }
  return step;
}

// One plan then serves every length and layout of the xs.
static bool accepts_steps(const lg_call *call, int input) {
  if (!lg_is_stacked(call->params, input)) return true;
  lg_array step = first_step(&call->inputs[input]->array);
  return lg_is_row_major(&step);
}

static bool goes_on(loop *l) {
  if (l->control->op == &lg_scan_op) return l->steps_left-- > 0;
  bool is_true = false;
  l->failed = !lg_read_predicate(l->launch->inputs[0], l->data[0], &is_true);
  return is_true;
}

// A step reads the carries from one place and writes them to another, and then the two swap.
static bool advance(void *state) {
  loop *l = state;
  int inputs = l->launch->input_count, count = inputs + l->launch->output_count;
  for (int i = 0; i < l->control->carry_count; i++) {
    char *read = l->data[i];
    l->data[i] = l->data[inputs + i];
    l->data[inputs + i] = read;
  }
  for (int i = 0; i < count; i++) l->data[i] += l->steps[i];
  return goes_on(l);
}

// Points each slot at the first step, with the carries in the outputs and in spare tensors.
static lg_graph *prepare(loop *l) {
  const lg_control *c = l->control;
  const lg_launch *launch = l->launch;
  int count = lg_slot_count(c->body);
  lg_array *arrays = lg_scratch(count, sizeof *arrays);
  const lg_array **inputs = lg_scratch(launch->input_count, sizeof(lg_array *));
  l->data = lg_scratch(count, sizeof(char *));
  l->steps = lg_scratch(count, sizeof(int64_t));
  if (!arrays || !inputs || !l->data || !l->steps) return NULL;
  for (int slot = 0; slot < count; slot++) {
    bool is_input = slot < launch->input_count;
    int index = is_input ? slot : slot - launch->input_count;
    const lg_array *whole = is_input ? launch->inputs[index] : launch->outputs[index];
    arrays[slot] = *whole;
    if (lg_is_stacked(c, slot)) {
      int64_t step = whole->strides[0] * (int64_t)lg_dtype_size(whole->dtype);
      arrays[slot] = first_step(whole);
      arrays[slot].data += c->reverse && c->length ? (c->length - 1) * step : 0;
      l->steps[slot] = c->reverse ? -step : step;
    } else if (index < c->carry_count && is_input) {
      arrays[slot] = *launch->outputs[index];
      if (!lg_copy_array(&arrays[slot], whole)) return NULL;
    } else if (index < c->carry_count) {
      lg_tensor *spare = lg_blank_tensor();
      if (spare) spare->array = *whole;
      if (!spare || !lg_give_storage(spare, true)) return NULL;
      arrays[slot] = spare->array;
    }
    l->data[slot] = arrays[slot].data;
    if (is_input) inputs[slot] = &arrays[slot];
  }
  return lg_subgraph_for(c->body, inputs);
}

bool lg_run_loop(const lg_launch *launch) {
  size_t mark = lg_pool_mark();
  loop l = {.control = launch->params, .launch = launch};
  l.steps_left = l.control->length;
  lg_graph *step = prepare(&l);
  bool ok = step &&
            (!goes_on(&l) || lg_run_plan_at(step, l.control->body->arena, l.data, advance, &l)) &&
            !l.failed;
  for (int i = 0; ok && i < l.control->carry_count; i++) {
    lg_array last = *launch->outputs[i];
    last.data = l.data[i];
    ok = last.data == launch->outputs[i]->data || lg_copy_array(launch->outputs[i], &last);
  }
  lg_pool_drain(mark);
  return ok;
}

lg_op lg_scan_op = {.name = "scan",
                    .kernel = "loop",
                    LG_CONTROL_RULES,
                    LG_RESIDUAL_RULES,
                    .run = lg_run_loop,
                    .accepts = accepts_steps,
                    .gradient = lg_scan_gradient,
                    .batch = lg_batch_control};
