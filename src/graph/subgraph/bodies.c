// lg_scan, lg_while_loop and lg_when: from a trace of the user's function to an op's body.
//
// A body takes what the function closed over as inputs, so it depends only on the trace's ops and
// types. Bodies are kept by those, and a new trace of the same ops finds its kernels built.
#include <stdlib.h>
#include <string.h>

#include "backend/codegen.h"
#include "graph/subgraph/control.h"

enum { MAX_BODIES = 64 };

struct lg_bodies {
  lg_lru by_signature;
  lg_trace_set *arena;
};

lg_bodies *lg_bodies_new(void) {
  lg_bodies *bodies = lg_calloc(1, sizeof *bodies);
  if (bodies && (bodies->arena = lg_trace_set_new())) return bodies;
  free(bodies);
  return NULL;
}

void lg_bodies_clear(lg_bodies *bodies) {
  lg_lru_free(&bodies->by_signature);
  lg_trace_set_release_memory(bodies->arena);
}

void lg_bodies_free(lg_bodies *bodies) {
  lg_lru_free(&bodies->by_signature);
  lg_drop(bodies->arena);
  free(bodies);
}

const char *lg_graph_impurity(const lg_graph *graph) {
  if (graph->writes_inputs) return "writes to a tensor that it did not make";
  if (graph->changes_inputs || graph->outer_targets || graph->older_nodes.count ||
      graph->cannot_run)
    return "takes a gradient through tensors that it did not make";
  if (graph->cannot_replay) return "has a custom op or a checkpoint";
  if (graph->reseeds) return "sets the seed";
  LG_EACH(input, graph->inputs) {
    if (input->grad_found != LG_GRAD_UNREAD) return "reads a .grad";
  }
  LG_EACH(buffer, graph->buffers) {
    if (buffer->device != graph->buffers.at->device) return "uses two devices";
  }
  LG_EACH(record, graph->records) {
    if (lg_is_collective_op(record->op, record->input_count, record->output_count))
      return "talks to other processes";
  }
  return NULL;
}

// ---- Finding the body

// A trace, and its results in the order that the op wants.
typedef struct source {
  const lg_graph *graph;
  const int64_t *picks;
  int count;
} source;

static int result_value(source s, int i) {
  return s.graph->outputs.at[s.graph->results.at[s.picks[i] - 1]].value;
}

static void sign_value(lg_text *text, const lg_graph *graph, int index) {
  const lg_value *value = &graph->values.at[index];
  const lg_array *type = value->place.layout;
  int64_t facts[] = {index, (intptr_t)type->device, type->dtype, type->ndim, 0};
  if (value->number) memcpy(&facts[4], type->data, lg_dtype_size(type->dtype));
  if (value->number) facts[3] = value->number->promotes_as;
  if (lg_is_key(graph, index)) facts[4] = (int64_t)graph->key_draws.at[value->place.offset];
  lg_append(text, facts, sizeof facts);
  lg_append(text, type->shape, type->ndim * sizeof(int64_t));
}

static void sign(lg_text *text, source s) {
  const lg_graph *graph = s.graph;
  size_t counts[] = {graph->inputs.count, s.count};
  lg_append(text, counts, sizeof counts);
  LG_EACH(input, graph->inputs) sign_value(text, graph, input->value);
  for (int i = 0; i < s.count; i++) sign_value(text, graph, result_value(s, i));
  LG_EACH(record, graph->records) {
    intptr_t facts[] = {(intptr_t)record->op, record->input_count, record->output_count,
                        record->recording};
    lg_append(text, facts, sizeof facts);
    if (record->op && record->op->params_size)
      lg_append(text, record->params, record->op->params_size);
    for (int i = 0; i < record->input_count + record->output_count; i++)
      sign_value(text, graph, record->values[i]);
  }
}

static bool draws(const lg_graph *graph) { return graph->key_draws.count; }

// Its inputs are the first key if it draws any, the arguments, and what it closes over.
static lg_subgraph *extract_whole(lg_trace_set *arena, source s) {
  const lg_graph *graph = s.graph;
  int *values = lg_scratch(1 + graph->inputs.count + s.count, sizeof(int));
  int *next = values;
  if (!values) return NULL;
  if (draws(graph)) *next++ = LG_FIRST_KEY;
  LG_EACH(input, graph->inputs) *next++ = input->value;
  int given_count = (int)(next - values);
  for (int i = 0; i < s.count; i++) *next++ = result_value(s, i);
  return lg_extract(arena,
                    &(lg_part){graph, values, values + given_count, given_count, s.count, 0});
}

static lg_subgraph *find_body(lg_bodies *bodies, source s) {
  const lg_graph *graph = s.graph;
  const char *impurity = graph->is_whole ? lg_graph_impurity(graph) : "was not traced to its end";
  if (impurity) return LG_FAIL_NULL("the function %s", impurity);
  lg_text text = {0};
  sign(&text, s);
  lg_subgraph *f = text.failed ? NULL : lg_lru_find(&bodies->by_signature, text.data, text.size);
  if (f) {
    f = lg_pool_add(lg_hold(f));
  } else if (!text.failed && (f = extract_whole(bodies->arena, s))) {
    if (!lg_lru_add(&bodies->by_signature, text.data, text.size, f, MAX_BODIES)) f = NULL;
  }
  free(text.data);
  // An outer trace must know that these ops suit only the gradients that were wanted here.
  lg_graph *outer = (lg_graph *)lg_current_context()->tracer;
  if (outer) outer->has_pass |= graph->has_pass;
  return f;
}

// The inputs of extract_whole, after `before` empty places. The key is left to the caller.
static lg_tensor **list_inputs(const lg_graph *graph, lg_tensor *const *arguments, int count,
                               int before) {
  if (count != graph->argument_count)
    return LG_FAIL_NULL("expected %d tensors, got %d", graph->argument_count, count);
  lg_tensor **inputs = lg_tensor_list(before + draws(graph) + (int)graph->inputs.count);
  for (int i = 0; inputs && i < (int)graph->inputs.count; i++)
    inputs[before + draws(graph) + i] = i < count ? arguments[i] : lg_closed_over(graph, i);
  return inputs;
}

// ---- Adapting it to each op. The options are the draws of a step, and the op's own inputs.

// The key is a carry.
static bool apply_scan_step(lg_subgraph *f, const lg_derivation *how, lg_tensor *const *inputs,
                            lg_tensor **outputs) {
  if (how->options[0]) *outputs++ = lg_plus(inputs[0], lg_integer(how->options[0]));
  return lg_subgraph_apply(f, inputs, outputs);
}

// The function gives the next predicate after the next state.
static bool apply_while_step(lg_subgraph *f, const lg_derivation *how, lg_tensor *const *inputs,
                             lg_tensor **outputs) {
  int count = (how->options[0] != 0) + f->output_count;
  lg_tensor **next = lg_tensor_list(count);
  if (!next || !apply_scan_step(f, how, inputs + 2, next)) return false;
  outputs[0] = next[count - 1];
  outputs[1] = lg_plus(inputs[1], lg_integer(1));
  memcpy(outputs + 2, next, (count - 1) * sizeof(lg_tensor *));
  return true;
}

static bool apply_branch(lg_subgraph *f, const lg_derivation *how, lg_tensor *const *inputs,
                         lg_tensor **outputs) {
  (void)how;
  return lg_subgraph_apply(f, inputs + 1, outputs);
}

static lg_subgraph *adapt(lg_subgraph *f, const lg_derivation *how) {
  int own = (int)how->options[1];
  lg_tensor **examples = lg_input_examples(f, own, 0);
  if (!examples) return NULL;
  for (int i = 0; i < own; i++)
    examples[i] = lg_placeholder(NULL, 0, i ? LG_INT64 : LG_BOOL, f->graph->buffers.at->device);
  int outputs = f->output_count + (how->options[0] != 0) + (how->apply == apply_while_step);
  return lg_trace_derivation(f, how, examples, own + f->input_count, outputs, false);
}

static lg_subgraph *body_for(lg_bodies *bodies, source s, lg_transformer apply, uint64_t draw_count,
                             int own_inputs) {
  lg_subgraph *f = find_body(bodies, s);
  return lg_derive(f, lg_derivation_new(f, apply, (int64_t)draw_count, own_inputs), adapt);
}

// ---- The ops

typedef struct generator_state {
  uint64_t seed, draws;
} generator_state;

static generator_state generator_now(void) {
  generator_state now;
  lg_random_state(&now.seed, &now.draws);
  return now;
}

// A failure leaves the generator as it was, so that a second try draws the same numbers.
static bool finish(lg_tensor **outputs, int skipped, lg_tensor **results, int count,
                   generator_state before) {
  if (outputs) memcpy(results, outputs + skipped, count * sizeof(lg_tensor *));
  if (!outputs) lg_set_random_state(before.seed, before.draws);
  return outputs;
}

bool lg_scan(lg_bodies *bodies, const lg_graph *step, lg_tensor *const *arguments, int count,
             int carries, int xs, int64_t length, bool reverse, bool recomputes,
             const int64_t *picks, int pick_count, lg_tensor **results) {
  generator_state before = generator_now();
  uint64_t draw_count = draws(step) ? step->draws : 0;
  lg_control scan = {
      body_for(bodies, (source){step, picks, pick_count}, apply_scan_step, draw_count, 0),
      &lg_scan_op,
      length,
      draws(step) + carries,
      xs,
      reverse,
      recomputes ? LG_RECOMPUTE_ALL : LG_RECOMPUTE_MAPS};
  lg_tensor **inputs = scan.body ? list_inputs(step, arguments, count, 0) : NULL;
  if (!inputs) return false;
  if (draws(step)) inputs[0] = lg_take_keys(draw_count * length, step->buffers.at->device);
  return finish(lg_apply_hoisted(&scan, inputs), draws(step), results, pick_count, before);
}

bool lg_while_loop(lg_bodies *bodies, const lg_graph *step, lg_tensor *predicate,
                   lg_tensor *const *arguments, int count, const int64_t *picks, int pick_count,
                   lg_tensor **results) {
  generator_state before = generator_now();
  uint64_t draw_count = draws(step) ? step->draws : 0;
  lg_control loop = {
      .body = body_for(bodies, (source){step, picks, pick_count}, apply_while_step, draw_count, 2),
      .op = &lg_while_op,
      .carry_count = 1 + draws(step) + pick_count};
  lg_tensor **inputs = loop.body ? list_inputs(step, arguments, count, 2) : NULL;
  if (!inputs) return false;
  inputs[0] = predicate;
  inputs[1] = lg_full(NULL, 0, lg_integer(0), LG_INT64, predicate->device);
  // The number of draws is not known in advance, so its keys start from a random one.
  if (draws(step)) inputs[2] = lg_randint(INT64_MIN, INT64_MAX, NULL, 0, predicate->device);
  lg_tensor **outputs = lg_apply_control(&loop, inputs);
  if (outputs) results[pick_count - 1] = outputs[0];
  return finish(outputs, 2 + draws(step), results, pick_count - 1, before);
}

bool lg_when(lg_bodies *bodies, const lg_graph *branch, lg_tensor *predicate,
             lg_tensor *const *arguments, int count, const int64_t *picks, int pick_count,
             lg_tensor **results) {
  generator_state before = generator_now();
  lg_control when = {
      .body = body_for(bodies, (source){branch, picks, pick_count}, apply_branch, 0, 1),
      .op = &lg_when_op};
  lg_tensor **inputs = when.body ? list_inputs(branch, arguments, count, 1) : NULL;
  if (!inputs) return false;
  inputs[0] = predicate;
  if (draws(branch)) inputs[1] = lg_take_keys(branch->draws, predicate->device);
  return finish(lg_apply_control(&when, inputs), 0, results, pick_count, before);
}
