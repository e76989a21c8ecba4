#include "graph/replay.h"

#include <stdlib.h>

#include "ops/ops.h"

enum { FEW = 16 };

bool lg_replay_begin(lg_replay *replay, const lg_graph *graph) {
  *replay = (lg_replay){.graph = graph};
  if (!(replay->values = lg_scratch(graph->values.count, sizeof(lg_tensor *)))) return false;
  LG_EACH(input, graph->inputs) {
    if (input->origin == LG_CAPTURED) lg_replay_give(replay, input->value, input->tensor);
  }
  return true;
}

void lg_replay_give(lg_replay *replay, int value, lg_tensor *x) {
  lg_hold(x);
  lg_drop(replay->values[value]);
  replay->values[value] = x;
}

static lg_tensor *operand(const lg_replay *replay, int index) {
  const lg_graph *graph = replay->graph;
  const lg_value *value = &graph->values.at[index];
  if (replay->values[index]) return replay->values[index];
  if (value->number) return value->number;
  if (!lg_is_key(graph, index)) return LG_FAIL_NULL("a graph lacks one of its values");
  if (replay->keys) return lg_integer(replay->keys[value->place.offset]);
  return lg_plus(replay->first_key, lg_integer((int64_t)graph->key_draws.at[value->place.offset]));
}

lg_tensor *lg_replay_value(const lg_replay *replay, int value) {
  return lg_pool_add(lg_hold(operand(replay, value)));
}

static bool apply(const lg_traced_op *record, lg_tensor **inputs) {
  lg_tensor **outputs = inputs + record->input_count;
  if (!record->op) return (outputs[0] = lg_without_graph(inputs[0]));
  if (lg_apply(record->op, record->params, inputs, record->input_count, outputs,
               record->output_count))
    return true;
  return lg_fail_in(lg_op_label(record->op, record->params));
}

bool lg_apply_record(const lg_traced_op *record, lg_tensor **tensors) {
  lg_context *context = lg_current_context();
  bool was_recording = context->recording, was_in_backward = context->in_backward;
  lg_string *site = context->site;
  context->recording &= record->recording;
  context->in_backward |= record->in_backward;
  if (record->site) context->site = record->site;
  bool ok = apply(record, tensors);
  context->recording = was_recording;
  context->in_backward = was_in_backward;
  context->site = site;
  return ok;
}

bool lg_replay_record(lg_replay *replay, const lg_traced_op *record) {
  size_t mark = lg_pool_mark();
  int count = record->input_count + record->output_count;
  bool writes = record->op && record->op->flags & LG_OP_WRITES;
  lg_tensor *few[FEW], **tensors = count <= FEW ? few : lg_scratch(count, sizeof(lg_tensor *));
  bool ok = tensors;
  for (int i = 0; ok && i < (writes ? count : record->input_count); i++)
    ok = (tensors[i] = operand(replay, record->values[i]));
  ok = ok && lg_apply_record(record, tensors);
  for (int i = record->input_count; ok && !writes && i < count; i++)
    lg_replay_give(replay, record->values[i], tensors[i]);
  replay->took_effect |= ok && writes && replay->graph->writes_inputs;
  lg_pool_drain(mark);
  return ok;
}

void lg_replay_end(lg_replay *replay) {
  for (size_t i = 0; replay->values && i < replay->graph->values.count; i++)
    lg_drop(replay->values[i]);
}

// ---- Programs

bool lg_program_add(lg_program *program, lg_traced_op record) {
  if (!LG_PUSH(*program, record)) return false;
  lg_hold(record.site);
  lg_hold(lg_held_by(record.op, record.params));
  return true;
}

void lg_program_free(lg_program *program) {
  LG_EACH(record, *program) {
    lg_drop(record->site);
    lg_drop(lg_held_by(record->op, record->params));
  }
  free(program->at);
  free(program->last_uses);
  *program = (lg_program){0};
}

static bool find_last_uses(const lg_graph *graph, lg_program *program) {
  if (!(program->last_uses = lg_calloc(graph->values.count + 1, sizeof(lg_traced_op *))))
    return false;
  LG_EACH(record, *program) {
    for (int i = 0; i < record->input_count + record->output_count; i++)
      program->last_uses[record->values[i]] = record;
  }
  LG_EACH(output, graph->outputs) program->last_uses[output->value] = NULL;
  return true;
}

bool lg_replay_program(lg_replay *replay, lg_program *program) {
  if (!program->last_uses && !find_last_uses(replay->graph, program)) return false;
  LG_EACH(record, *program) {
    if (!lg_replay_record(replay, record)) return false;
    for (int i = 0; i < record->input_count + record->output_count; i++) {
      int value = record->values[i];
      if (program->last_uses[value] == record) lg_replay_give(replay, value, NULL);
    }
  }
  return true;
}
