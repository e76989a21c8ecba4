// Calling a graph: as planned launches, or as ops where the tape or a level has to see it.
#include "autodiff/tape.h"
#include "graph/kept_weights.h"
#include "graph/replay.h"

enum { FEW = 64 };

int64_t *lg_draw_keys(const lg_graph *graph) {
  int64_t *keys = lg_scratch(graph->key_draws.count, sizeof *keys);
  if (!keys) return NULL;
  uint64_t seed, draws;
  lg_random_state(&seed, &draws);
  for (size_t i = 0; i < graph->key_draws.count; i++)
    keys[i] = lg_random_key(seed, draws + graph->key_draws.at[i]);
  lg_set_random_state(graph->reseeds ? graph->seed : seed,
                      graph->draws + (graph->reseeds ? 0 : draws));
  return keys;
}

typedef enum way { AS_PLANNED, AS_CALL_OPS, OP_BY_OP, BY_FUNCTION } way;

static bool replay_graph(lg_graph *graph, way how, lg_tensor *const *inputs, lg_tensor **outputs,
                         bool *took_effect) {
  lg_program *program = how == AS_CALL_OPS ? lg_outline(graph) : &graph->records;
  lg_replay replay = {0};
  bool ok = program && lg_replay_begin(&replay, graph) && (replay.keys = lg_draw_keys(graph));
  for (size_t i = 0; ok && i < graph->inputs.count; i++)
    lg_replay_give(&replay, graph->inputs.at[i].value, inputs[i]);
  ok = ok && lg_replay_program(&replay, program);
  for (size_t i = 0; ok && i < graph->outputs.count; i++) {
    const lg_output *output = &graph->outputs.at[i];
    lg_tensor *x = lg_replay_value(&replay, output->value);
    // Two outputs may be aliases of one value, and a leaf must not be an input.
    ok = (outputs[i] = output->is_leaf ? lg_detach(x) : x);
  }
  *took_effect = replay.took_effect;
  lg_replay_end(&replay);
  return ok;
}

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

static way choose_way(const lg_graph *graph, lg_tensor *const *inputs) {
  const lg_context *context = lg_current_context();
  bool is_transformed = context->transform && (graph->key_draws.count || graph->changes_inputs);
  for (int i = 0; i < graph->argument_count; i++) is_transformed |= inputs[i]->level != NULL;
  // Only running the function itself can detect that a write has overwritten a value that its
  // backward passes need.
  bool may_spoil = graph->has_pass && graph->writes_inputs;
  bool needs_real_inputs =
      graph->changes_inputs || may_spoil || graph->outer_targets || graph->older_nodes.count;
  bool is_nested = is_transformed || context->tracer;
  if (graph->cannot_run || (needs_real_inputs && is_nested) || !lg_histories_hold(graph, inputs)) {
    return BY_FUNCTION;
  }
  bool collides = !is_nested && lg_inputs_collide(graph, inputs);
  if (!is_nested && !collides && !context->dispatch_target && !graph->is_differentiable)
    return AS_PLANNED;
  if (graph->cannot_replay || (collides && may_spoil)) return BY_FUNCTION;
  // Another trace can fuse these ops with its own. Under a transform, no overlap has been ruled
  // out.
  bool may_collide = collides || (is_nested && graph->writes_inputs);
  return context->dispatch_target || may_collide ? OP_BY_OP : AS_CALL_OPS;
}

static lg_graph_outcome call_with(lg_graph *graph, lg_tensor *const *arguments, bool replays,
                                  lg_tensor **inputs, lg_tensor **results) {
  lg_graph_outcome outcome = lg_bind_inputs(graph, arguments, !replays, inputs);
  if (outcome != LG_GRAPH_DONE) return outcome;
  way how = replays ? OP_BY_OP : choose_way(graph, inputs);
  if (how == BY_FUNCTION) return LG_GRAPH_NEEDS_FUNCTION;

  uint64_t seed, draws;
  lg_random_state(&seed, &draws);
  lg_tensor **outputs = inputs + graph->inputs.count;
  bool took_effect = false;
  if (how == AS_PLANNED) lg_watch_weights(graph);
  bool ran = how == AS_PLANNED ? lg_run_plan(graph, inputs, outputs, &took_effect)
                               : replay_graph(graph, how, inputs, outputs, &took_effect);
  lg_stop_watching_weights(graph);
  if (ran && hand_out(graph, inputs, outputs, results)) return LG_GRAPH_DONE;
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

void lg_graph_forbid_replay(lg_graph *graph) { graph->cannot_replay = true; }
