// An op log holds no tensor that it can recompute. It identifies one by its stamp, which aliases
// share.
#include "autodiff/op_log.h"

#include <stdlib.h>
#include <string.h>

// Its parameters follow it in one block. A write has no outputs, and its targets follow its inputs.
typedef struct lg_op_log_step {
  lg_op *op;
  const void *params;
  int input_count, target_count, output_count;
  bool recording;  // a trace notes it
  bool is_planned;
  size_t first_output, inputs[];
} step;

// ---- Logging

static int by_stamp(const void *stamp, const void *entry) {
  uint64_t a = *(const uint64_t *)stamp, b = ((const lg_log_entry *)entry)->stamp;
  return (a > b) - (a < b);
}

static lg_log_entry *base_of(const lg_op_log *op_log, size_t place) {
  return &op_log->entries[op_log->entries[place].base];
}

static int count_operands(const step *s) { return s->input_count + s->target_count; }

// NULL unless `x` still holds what the steps made. A tensor that was converted in place has newer
// storage.
static const lg_log_entry *made(const lg_op_log *op_log, const lg_tensor *x) {
  const lg_storage *storage = x->storage;
  if (!storage || storage->exposed || storage->stamp < op_log->began || storage->stamp > x->stamp ||
      !op_log->count)
    return NULL;
  const lg_log_entry *found =
      bsearch(&x->stamp, op_log->entries, op_log->count, sizeof *found, by_stamp);
  if (!found) return NULL;
  const lg_log_entry *base = &op_log->entries[found->base];
  return !base->is_stale && base->version == storage->version ? found : NULL;
}

static bool make_room(lg_op_log *op_log, size_t more) {
  return lg_reserve(&op_log->entries, &op_log->capacity, op_log->count + more,
                    sizeof(lg_log_entry));
}

bool lg_op_log_find(lg_op_log *op_log, lg_tensor *x, size_t *place) {
  const lg_log_entry *found = made(op_log, x);
  *place = found ? (size_t)(found - op_log->entries) : op_log->count;
  if (found) return true;
  lg_tensor *source = lg_is_number(x) ? x : lg_alias(x);
  if (!source || !make_room(op_log, 1)) return false;
  op_log->entries[op_log->count++] = (lg_log_entry){.stamp = lg_next_sequence(),
                                                    .is_source = true,
                                                    .base = *place,
                                                    .tensor = lg_hold(source),
                                                    .version = lg_version_of(x)};
  return true;
}

// State that the logged code updates, or has a pointer to, may change before the ops are repeated.
static bool is_volatile(const lg_op_log *op_log, const lg_tensor *x) {
  const lg_storage *storage = x->storage;
  return storage && (storage->exposed > op_log->began ||
                     (storage->version > op_log->began && !made(op_log, x)));
}

// The outputs of a call that is not logged become sources when a later op uses them.
static bool is_worth_listing(const lg_op_log *op_log, const lg_call *call) {
  if (call->op->flags & LG_OP_EFFECT) return false;
  for (int i = 0; call->op->flags & LG_OP_WRITES && i < call->output_count; i++)
    if (!made(op_log, call->outputs[i])) return false;
  if (call->op->view) return made(op_log, call->inputs[0]);
  for (int i = 0; i < call->input_count; i++)
    if (is_volatile(op_log, call->inputs[i])) return false;
  return true;
}

static step *new_step(lg_op_log *op_log, const lg_call *call) {
  size_t params_size = call->op->params_size;
  int inputs = call->input_count, targets = call->op->flags & LG_OP_WRITES ? call->output_count : 0;
  step *s = lg_malloc(sizeof *s + (inputs + targets) * sizeof(size_t) + params_size);
  if (!s) return NULL;
  *s = (step){call->op,          NULL,  inputs, targets, call->output_count - targets,
              lg_is_recording(), false, 0};
  if (params_size) s->params = memcpy(s->inputs + inputs + targets, call->params, params_size);
  for (int i = 0; i < inputs + targets; i++) {
    lg_tensor *x = i < inputs ? call->inputs[i] : call->outputs[i - inputs];
    if (lg_op_log_find(op_log, x, &s->inputs[i])) continue;
    free(s);
    return NULL;
  }
  return s;
}

bool lg_op_log_dispatch(lg_op_log *op_log, lg_level *target, lg_call *call) {
  if (!is_worth_listing(op_log, call)) return lg_dispatch(target, call);
  step *s = new_step(op_log, call);
  if (!s || !make_room(op_log, s->output_count) ||
      !lg_reserve(&op_log->steps, &op_log->step_capacity, op_log->step_count + 1, sizeof(step *)) ||
      !lg_dispatch(target, call)) {
    free(s);
    return false;
  }
  s->first_output = op_log->count;
  op_log->steps[op_log->step_count++] = s;
  lg_hold(lg_held_by(s->op, s->params));
  for (int i = 0; i < s->output_count; i++) {
    lg_tensor *y = call->outputs[i];
    // An op log around this one may have stamped it.
    if (!y->stamp) y->stamp = lg_next_sequence();
    if (!call->op->view) y->storage->stamp = y->stamp;
    size_t base = call->op->view ? op_log->entries[s->inputs[0]].base : op_log->count;
    op_log->entries[op_log->count++] = (lg_log_entry){.stamp = y->stamp, .base = base};
  }
  for (int i = 0; i < s->target_count; i++)
    base_of(op_log, s->inputs[s->input_count + i])->version = call->outputs[i]->storage->version;
  return true;
}

void lg_op_log_review(lg_op_log *op_log) {
  lg_log_entry *all = op_log->entries;
  for (size_t i = 0; i < op_log->count; i++)
    all[i].is_stale = all[i].is_source && lg_version_of(all[i].tensor) != all[i].version;
  for (size_t k = 0; k < op_log->step_count; k++) {
    const step *s = op_log->steps[k];
    bool is_stale = false;
    for (int i = 0; i < count_operands(s); i++) is_stale |= base_of(op_log, s->inputs[i])->is_stale;
    for (int i = s->input_count; i < count_operands(s); i++)
      base_of(op_log, s->inputs[i])->is_stale = is_stale;
    for (int i = 0; i < s->output_count; i++) all[s->first_output + i].is_stale = is_stale;
  }
}

// ---- Repeating. A last use is the number of a step, from 1.

static bool is_needed(const lg_op_log *op_log, const step *s) {
  for (int i = s->input_count; i < count_operands(s); i++)
    if (base_of(op_log, s->inputs[i])->is_read) return true;
  for (int i = 0; i < s->output_count; i++)
    if (op_log->entries[s->first_output + i].last_use != LG_UNUSED) return true;
  return false;
}

void lg_op_log_plan(lg_op_log *op_log) {
  for (size_t i = 0; i < op_log->count; i++)
    base_of(op_log, i)->is_read |= op_log->entries[i].last_use == LG_WANTED;
  for (size_t number = op_log->step_count; number > 0; number--) {
    step *s = op_log->steps[number - 1];
    if (!(s->is_planned = is_needed(op_log, s))) continue;
    for (int i = 0; i < count_operands(s); i++) {
      base_of(op_log, s->inputs[i])->is_read = true;
      lg_log_entry *input = &op_log->entries[s->inputs[i]];
      if (input->last_use == LG_UNUSED) input->last_use = number;
    }
  }
}

static void put_away(lg_log_entry *entry) {
  lg_drop(entry->tensor);
  entry->tensor = NULL;
}

static bool run_step(lg_log_entry *all, const step *s, size_t number) {
  lg_tensor **inputs = lg_scratch(count_operands(s) + s->output_count, sizeof(lg_tensor *));
  if (!inputs) return false;
  lg_tensor **outputs = inputs + s->input_count;
  for (int i = 0; i < count_operands(s); i++) inputs[i] = all[s->inputs[i]].tensor;
  bool was_recording = lg_swap_recording(s->recording);
  bool done = lg_apply(s->op, s->params, inputs, s->input_count, outputs,
                       s->target_count + s->output_count);
  lg_swap_recording(was_recording);
  if (!done) return false;
  for (int i = 0; i < s->output_count; i++) {
    lg_log_entry *output = &all[s->first_output + i];
    if (output->last_use != LG_UNUSED) output->tensor = lg_hold(outputs[i]);
  }
  for (int i = 0; i < count_operands(s); i++)
    if (all[s->inputs[i]].last_use == number) put_away(&all[s->inputs[i]]);
  return true;
}

bool lg_op_log_run(lg_op_log *op_log) {
  size_t mark = lg_pool_mark();
  bool done = true;
  for (size_t k = 0; done && k < op_log->step_count; k++) {
    const step *s = op_log->steps[k];
    done = !s->is_planned || run_step(op_log->entries, s, k + 1);
    lg_pool_drain(mark);
  }
  return done;
}

void lg_op_log_clear(lg_op_log *op_log) {
  for (size_t i = 0; i < op_log->count; i++) {
    put_away(&op_log->entries[i]);
    op_log->entries[i].last_use = LG_UNUSED;
    op_log->entries[i].is_read = false;
  }
}

void lg_op_log_free(lg_op_log *op_log) {
  lg_op_log_clear(op_log);
  for (size_t k = 0; k < op_log->step_count; k++) {
    lg_drop(lg_held_by(op_log->steps[k]->op, op_log->steps[k]->params));
    free(op_log->steps[k]);
  }
  free(op_log->steps);
  free(op_log->entries);
}
