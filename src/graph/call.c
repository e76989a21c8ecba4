// Calling a graph: as planned launches, or op by op where a level has to see each op.
#include "autodiff/tape.h"
#include "graph/graph.h"

enum { FEW = 64 };

int64_t *lg_draw_keys(const lg_graph *graph) {
  int64_t *keys = lg_scratch(graph->key_count, sizeof *keys);
  if (!keys) return NULL;
  uint64_t seed, draws;
  lg_random_state(&seed, &draws);
  for (int i = 0; i < graph->key_count; i++) keys[i] = lg_next_random_key();
  lg_set_random_state(graph->reseeds ? graph->seed : seed,
                      graph->draws + (graph->reseeds ? 0 : draws));
  return keys;
}

// ---- Replaying

typedef struct replay {
  const lg_graph *graph;
  lg_tensor **values;  // held until their last record
  const int64_t *keys;
  bool recording;
} replay;

static lg_tensor *operand(const replay *r, int index) {
  const lg_value *value = &r->graph->values.at[index];
  if (value->number) return value->number;
  bool is_key = r->graph->buffers.at[value->place.buffer].origin == LG_KEYS;
  return is_key ? lg_integer(r->keys[value->place.offset]) : r->values[index];
}

static bool apply_record(const replay *r, const lg_traced_op *record) {
  int count = record->input_count + record->output_count;
  bool writes = record->op && record->op->flags & LG_OP_WRITES;
  lg_tensor **tensors = lg_scratch(count, sizeof(lg_tensor *));
  if (!tensors) return false;
  for (int i = 0; i < (writes ? count : record->input_count); i++) {
    tensors[i] = operand(r, record->values[i]);
  }
  lg_context *context = lg_current_context();
  context->recording = record->recording && r->recording;
  context->in_backward |= record->in_backward;
  lg_tensor **outputs = tensors + record->input_count;
  if (!record->op) {
    if (!(outputs[0] = lg_without_graph(tensors[0]))) return false;
  } else if ((writes &&
              !lg_check_write(outputs, record->output_count, tensors, record->input_count)) ||
             !lg_apply(record->op, record->params, tensors, record->input_count, outputs,
                       record->output_count)) {
    return lg_fail_in(lg_op_label(record->op, record->params));
  }
  for (int i = record->input_count; !writes && i < count; i++) {
    r->values[record->values[i]] = lg_hold(tensors[i]);
  }
  return true;
}

static bool replay_records(const replay *r, bool *took_effect) {
  const lg_graph *graph = r->graph;
  lg_context *context = lg_current_context();
  bool ok = true, in_backward = context->in_backward;
  for (int index = 0; ok && index < (int)graph->records.count; index++) {
    const lg_traced_op *record = &graph->records.at[index];
    size_t mark = lg_pool_mark();
    ok = apply_record(r, record);
    lg_pool_drain(mark);
    context->recording = r->recording;
    context->in_backward = in_backward;
    *took_effect |= ok && graph->writes_inputs && record->op && record->op->flags & LG_OP_WRITES;
    for (int i = 0; i < record->input_count + record->output_count; i++) {
      int value = record->values[i];
      if (graph->values.at[value].last_record != index) continue;
      lg_drop(r->values[value]);
      r->values[value] = NULL;
    }
  }
  return ok;
}

static bool replay_graph(lg_graph *graph, lg_tensor *const *inputs, lg_tensor **outputs,
                         bool *took_effect) {
  replay r = {graph, lg_scratch(graph->values.count, sizeof(lg_tensor *)), lg_draw_keys(graph),
              lg_is_recording()};
  if (!r.values || !r.keys) return false;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    r.values[graph->inputs.at[i].value] = lg_hold(inputs[i]);
  }
  bool ok = replay_records(&r, took_effect);
  for (size_t i = 0; ok && i < graph->outputs.count; i++) {
    const lg_output *output = &graph->outputs.at[i];
    lg_tensor *x = r.values[output->value];
    // Two outputs may be aliases of one value, and a leaf must not be an input.
    ok = (outputs[i] = output->is_leaf ? lg_detach(x) : lg_pool_add(lg_hold(x)));
  }
  for (size_t i = 0; i < graph->values.count; i++) lg_drop(r.values[i]);
  return ok;
}

// ---- Either way

static bool hand_out(const lg_graph *graph, lg_tensor *const *inputs, lg_tensor **outputs,
                     lg_tensor **results) {
  for (size_t i = 0; i < graph->outputs.count; i++) {
    if (graph->outputs.at[i].is_leaf && !lg_set_requires_grad(outputs[i], true)) return false;
    // A gradient that is constant may still be differentiated, which must give zeros.
    bool lost_history = graph->outputs.at[i].has_history && graph->has_pass && lg_is_recording() &&
                        !lg_requires_grad(outputs[i]);
    if (lost_history && !(outputs[i] = lg_variable(outputs[i]))) return false;
  }
  for (size_t i = 0; graph->changes_inputs && i < graph->inputs.count; i++) {
    const lg_input *input = &graph->inputs.at[i];
    if (input->toggles && !lg_set_requires_grad(inputs[i], !input->requires_grad)) return false;
    if (!input->sets_grad) continue;
    lg_tensor *grad = input->grad_output == LG_NONE ? NULL : outputs[input->grad_output];
    if (!lg_write_grad(inputs[i], grad)) return false;
  }
  for (size_t i = 0; i < graph->results.count; i++) results[i] = outputs[graph->results.at[i]];
  return true;
}

static lg_graph_outcome choose_way(const lg_graph *graph, lg_tensor *const *inputs) {
  const lg_context *context = lg_current_context();
  bool is_transformed = context->transform && (graph->key_count || graph->changes_inputs);
  for (int i = 0; i < graph->argument_count; i++) is_transformed |= inputs[i]->level != NULL;
  // Only running the function itself can detect that a write has overwritten a value that its
  // backward passes need.
  bool may_spoil = graph->has_pass && graph->writes_inputs;
  bool needs_real_inputs =
      graph->changes_inputs || may_spoil || graph->outer_targets || graph->older_nodes.count;
  bool is_nested = is_transformed || context->tracer;
  if (graph->cannot_run || (needs_real_inputs && is_nested) || !lg_histories_hold(graph, inputs)) {
    return LG_GRAPH_NEEDS_FUNCTION;
  }
  bool collides = !is_nested && lg_inputs_collide(graph, inputs);
  if (collides && may_spoil) return LG_GRAPH_NEEDS_FUNCTION;
  if (is_nested || collides || context->dispatch_target || graph->is_differentiable) {
    return graph->cannot_replay ? LG_GRAPH_NEEDS_FUNCTION : LG_GRAPH_NEEDS_REPLAY;
  }
  return LG_GRAPH_DONE;
}

static lg_graph_outcome call_with(lg_graph *graph, lg_tensor *const *arguments, bool replays,
                                  lg_tensor **inputs, lg_tensor **results) {
  lg_graph_outcome outcome = lg_bind_inputs(graph, arguments, !replays, inputs);
  if (outcome == LG_GRAPH_DONE && !replays) outcome = choose_way(graph, inputs);
  if (outcome != LG_GRAPH_DONE) return outcome;

  uint64_t seed, draws;
  lg_random_state(&seed, &draws);
  lg_tensor **outputs = inputs + graph->inputs.count;
  bool took_effect = false;
  if ((replays ? replay_graph : lg_run_plan)(graph, inputs, outputs, &took_effect) &&
      hand_out(graph, inputs, outputs, results)) {
    return LG_GRAPH_DONE;
  }
  if (!took_effect) lg_set_random_state(seed, draws);
  // The caller retries after running out of memory, and a retry here would write twice.
  if (took_effect && lg_error_status() == LG_OUT_OF_MEMORY)
    lg_fail("out of memory, after some writes were made");
  return LG_GRAPH_FAILED;
}

static lg_graph_outcome call(lg_graph *graph, lg_tensor *const *arguments, int count, bool replays,
                             lg_tensor **results) {
  if (!graph->is_whole || count != graph->argument_count) {
    lg_fail(graph->is_whole ? "expected %d tensors, got %d" : "the trace is not complete",
            graph->argument_count, count);
    return LG_GRAPH_FAILED;
  }
  size_t mark = lg_pool_mark(), total = graph->inputs.count + graph->outputs.count;
  lg_tensor *few[FEW], **tensors = total <= FEW ? few : lg_scratch(total, sizeof(lg_tensor *));
  lg_graph_outcome outcome =
      tensors ? call_with(graph, arguments, replays, tensors, results) : LG_GRAPH_FAILED;
  bool kept = lg_pool_keep(mark, results, outcome == LG_GRAPH_DONE ? (int)graph->results.count : 0);
  return kept ? outcome : LG_GRAPH_FAILED;
}

lg_graph_outcome lg_graph_run(lg_graph *graph, lg_tensor *const *arguments, int count,
                              lg_tensor **results) {
  return call(graph, arguments, count, false, results);
}

// A backward pass depends on what required a gradient when it was traced.
bool lg_graph_is_general(const lg_graph *graph) {
  return graph->recording && !graph->has_pass && !graph->has_pins && !graph->changes_inputs &&
         !graph->cannot_replay && !graph->cannot_run;
}

bool lg_graph_replay(lg_graph *graph, lg_tensor *const *arguments, int count, lg_tensor **results) {
  return call(graph, arguments, count, true, results) == LG_GRAPH_DONE;
}
