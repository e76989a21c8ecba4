// The tracer: a dispatch target that notes each op, and gives its outputs storage with no data.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "autodiff/tape.h"
#include "graph/graph.h"
#include "ops/ops.h"

// ---- Values

static int intern(lg_graph *graph, const lg_array *given) {
  int64_t key[2 * LG_MAX_DIMS + 3] = {(intptr_t)given->device, given->dtype};
  if (!given->device) memcpy(&key[2], given->data, lg_dtype_size(given->dtype));
  memcpy(key + 3, given->shape, given->ndim * sizeof *key);
  memcpy(key + 3 + given->ndim, given->strides, given->ndim * sizeof *key);
  int *index = lg_table_at(&graph->layout_indices, key, (3 + 2 * given->ndim) * sizeof *key);
  if (!index || *index != LG_NONE) return index ? *index : LG_NONE;
  lg_array *layout = lg_region_copy(&graph->region, given, sizeof *given);
  char *number = given->device ? NULL : lg_region_copy(&graph->region, &key[2], sizeof *key);
  if (!layout || !(given->device || number) || !LG_PUSH(graph->layouts, layout)) return LG_NONE;
  layout->data = number;
  return *index = (int)graph->layouts.count - 1;
}

const lg_array *lg_intern_layout(lg_graph *graph, const lg_array *layout) {
  int index = intern(graph, layout);
  return index == LG_NONE ? NULL : graph->layouts.at[index];
}

int lg_add_buffer(lg_graph *graph, lg_buffer buffer) {
  return LG_PUSH(graph->buffers, buffer) ? (int)graph->buffers.count - 1 : LG_NONE;
}

int lg_add_value(lg_graph *graph, const lg_array *layout, int buffer, int64_t offset) {
  if (layout->device && buffer == LG_NONE) return LG_NONE;
  lg_value value = {
      {lg_intern_layout(graph, layout), offset, buffer}, NULL, (int)graph->values.count};
  return value.place.layout && LG_PUSH(graph->values, value) ? (int)graph->values.count - 1
                                                             : LG_NONE;
}

int lg_traced_value(const lg_graph *graph, const lg_tensor *x) {
  return x->traced >> 32 == graph->id ? (int)(uint32_t)x->traced : LG_NONE;
}

static int number_value(lg_graph *graph, lg_tensor *number) {
  int key[] = {intern(graph, &number->array), number->promotes_as};
  int *value = key[0] == LG_NONE ? NULL : lg_table_at(&graph->number_values, key, sizeof key);
  if (value && *value == LG_NONE) {
    *value = lg_add_value(graph, &number->array, LG_NONE, 0);
    if (*value != LG_NONE) graph->values.at[*value].number = lg_hold(number);
  }
  return value ? *value : LG_NONE;
}

int lg_value_of(lg_graph *graph, lg_tensor *x) {
  if (lg_is_number(x)) return number_value(graph, x);
  int value = lg_traced_value(graph, x);
  if (value != LG_NONE) return value;
  int input = lg_capture(graph, x);
  return input == LG_NONE ? LG_NONE : graph->inputs.at[input].value;
}

// ---- Random draws
//
// Tracing uses a seed of its own, so each key identifies the draw that it came from. Any other key
// comes from a seed that the function set, and is a constant.

static uint64_t own_seed(const lg_graph *graph) { return 0x7472616365000000U ^ graph->id; }

int lg_key_value(lg_graph *graph, uint64_t draw, lg_device *device) {
  int *index = lg_table_at(&graph->key_indices, &draw, sizeof draw);
  if (!index || (*index == LG_NONE && !LG_PUSH(graph->key_draws, draw))) return LG_NONE;
  if (*index == LG_NONE) *index = (int)graph->key_draws.count - 1;
  int *keys = lg_table_at(&graph->buffer_indices, &device, sizeof device);
  if (!keys) return LG_NONE;
  if (*keys == LG_NONE)
    *keys = lg_add_buffer(graph, (lg_buffer){.origin = LG_KEYS, .device = device});
  return lg_add_value(graph, &(lg_array){.device = device, .dtype = LG_INT64}, *keys, *index);
}

// A loop of no steps takes a key and no draw.
static int key_value(lg_graph *graph, lg_tensor *key, lg_device *device) {
  uint64_t draw = (uint64_t)key->number.integer - (uint64_t)lg_random_key(own_seed(graph), 0);
  bool is_own = graph->generator->seed == own_seed(graph) && draw <= graph->generator->draws;
  if (!is_own && lg_table_get(&graph->key_indices, &draw, sizeof draw) == LG_NONE)
    return number_value(graph, key);
  return lg_key_value(graph, draw, device);
}

// ---- Records

static int output_value(lg_graph *graph, const lg_call *call, lg_tensor *y, const int *inputs) {
  if (call->op->flags & LG_OP_WRITES) {
    int value = lg_value_of(graph, y);
    if (value == LG_NONE) return LG_NONE;
    lg_buffer *buffer = &graph->buffers.at[lg_place_of(graph, value)->buffer];
    buffer->written = true;
    graph->writes_inputs |= buffer->origin != LG_MADE;
    y->storage->version = lg_next_sequence();
    return value;
  }
  lg_place place = {NULL, 0, LG_NONE};
  if (call->op->view) {
    place = *lg_place_of(graph, inputs[0]);
    place.offset += y->offset - call->inputs[0]->offset;
  } else if (lg_give_storage(y, false)) {
    lg_buffer made = {.origin = LG_MADE, .device = y->device, .bytes = y->storage->bytes};
    place.buffer = lg_add_buffer(graph, made);
  }
  int value = lg_add_value(graph, &y->array, (int)place.buffer, place.offset);
  if (value == LG_NONE) return LG_NONE;
  if (call->op->view && call->op->gradient)
    graph->values.at[value].base = graph->values.at[inputs[0]].base;
  lg_mark_traced(graph, y, value);
  return value;
}

static bool add_record(lg_graph *graph, lg_traced_op record) {
  const lg_context *context = lg_current_context();
  record.recording = context->recording;
  record.in_backward = context->in_backward;
  graph->has_pass |= context->in_backward;
  graph->checkpoint_runs += context->checkpoint != graph->last_checkpoint;
  graph->last_checkpoint = context->checkpoint;
  record.checkpoint_run = context->checkpoint ? graph->checkpoint_runs : 0;
  graph->watches |= record.op == &lg_watch_op;
  record.site = context->site;
  return lg_program_add(&graph->records, record);
}

static bool check_tracing(const lg_graph *graph) {
  return graph->is_tracing || lg_fail("the trace that this belongs to has ended");
}

static bool record_call(lg_graph *graph, const lg_call *call) {
  lg_op *op = call->op;
  if (!op->view && !lg_op_kernel(op, call->device)) {
    return lg_fail("%s has no kernel for %s", call->device->name, op->name);
  }
  int count = call->input_count + call->output_count;
  int *values = lg_region_take(&graph->region, count * sizeof *values);
  const void *params = lg_region_copy(&graph->region, call->params, op->params_size);
  if (!values || !params) return false;
  for (int i = 0; i < count; i++) {
    lg_tensor *x = i < call->input_count ? call->inputs[i] : call->outputs[i - call->input_count];
    if (i >= call->input_count) {
      values[i] = output_value(graph, call, x, values);
    } else if (op->flags & LG_OP_RANDOM && lg_is_number(x) && x->dtype == LG_INT64) {
      values[i] = key_value(graph, x, call->device);
    } else {
      values[i] = lg_value_of(graph, x);
    }
    if (values[i] == LG_NONE) return false;
  }
  return add_record(graph, (lg_traced_op){op, params, call->device, values, call->input_count,
                                          call->output_count, false, false, 0, NULL, 0, 0});
}

static bool for_each(bool (*visit)(lg_graph *, const lg_tensor *), lg_graph *graph,
                     lg_tensor *const *tensors, int count) {
  for (int i = 0; i < count; i++) {
    if (!visit(graph, tensors[i])) return false;
  }
  return true;
}

static bool note_call(lg_level *level, lg_call *call) {
  lg_graph *graph = (lg_graph *)level;
  if (!check_tracing(graph)) return false;
  if (!graph->dynamic_slices.count || call->op->view) return record_call(graph, call);
  int targets = call->op->flags & LG_OP_WRITES ? call->output_count : 0;
  return for_each(lg_refresh_dynamic_slice, graph, call->inputs, call->input_count) &&
         for_each(lg_refresh_dynamic_slice, graph, call->outputs, targets) &&
         record_call(graph, call) &&
         for_each(lg_write_back_dynamic_slice, graph, call->outputs, targets);
}

static size_t begin_composite(lg_level *level, const lg_call *call) {
  (void)call;
  return ((lg_graph *)level)->records.count;
}

static bool end_composite(lg_level *level, const lg_call *call, size_t begun) {
  lg_graph *graph = (lg_graph *)level;
  int count = call->input_count + call->output_count;
  lg_traced_op record = {
      .op = call->op,
      .params = lg_region_copy(&graph->region, call->params, call->op->params_size),
      .device = call->device,
      .values = lg_region_take(&graph->region, count * sizeof(int)),
      .input_count = call->input_count,
      .output_count = call->output_count,
      .first_part = (int)graph->parts.count,
      .part_count = (int)(graph->records.count - begun)};
  if (!record.params || !record.values) return false;
  for (int i = 0; i < count; i++) {
    lg_tensor *x = i < call->input_count ? call->inputs[i] : call->outputs[i - call->input_count];
    if ((record.values[i] = lg_value_of(graph, x)) == LG_NONE) return false;
  }
  lg_program *parts = &graph->parts;
  if (!lg_reserve(&parts->at, &parts->capacity, parts->count + record.part_count, sizeof record))
    return false;
  for (size_t i = begun; i < graph->records.count; i++)
    parts->at[parts->count++] = graph->records.at[i];
  graph->records.count = begun;
  return add_record(graph, record);
}

static bool note_alias(lg_level *level, const lg_tensor *x, lg_tensor *alias) {
  lg_graph *graph = (lg_graph *)level;
  int value = check_tracing(graph) ? lg_value_of(graph, (lg_tensor *)x) : LG_NONE;
  if (value != LG_NONE) lg_mark_traced(graph, alias, value);
  return value != LG_NONE;
}

static bool note_cut(lg_level *level, lg_tensor *alias) {
  lg_graph *graph = (lg_graph *)level;
  int *values = lg_region_take(&graph->region, 2 * sizeof *values);
  if (!values || (values[0] = lg_value_of(graph, alias)) == LG_NONE) return false;
  lg_place place = *lg_place_of(graph, values[0]);
  values[1] = lg_add_value(graph, place.layout, (int)place.buffer, place.offset);
  if (values[1] == LG_NONE) return false;
  lg_mark_traced(graph, alias, values[1]);
  return add_record(graph, (lg_traced_op){.values = values, .input_count = 1, .output_count = 1});
}

static const lg_tracer_kind tracer_kind = {{.name = "trace", .apply = note_call},
                                           note_alias,
                                           note_cut,
                                           lg_note_leaf,
                                           lg_traced_grad,
                                           lg_note_dynamic_slice,
                                           lg_follows_write,
                                           lg_note_pass,
                                           begin_composite,
                                           end_composite,
                                           lg_lift_wrapper};

// ---- Beginning and ending

static void stop_tracing(lg_graph *graph) {
  if (!graph->is_tracing) return;
  graph->is_tracing = false;
  graph->seed = graph->generator->seed;
  graph->draws = graph->generator->draws;
  graph->reseeds = graph->seed != own_seed(graph);
  lg_drop_dynamic_slices(graph);
  lg_restore_inputs(graph);
}

static void destroy_graph(lg_object *object) {
  lg_graph *graph = (lg_graph *)object;
  lg_forget_plans(graph);
  lg_drop(graph->trace_set);
  lg_drop(graph->generator);
  LG_EACH(buffer, graph->buffers) lg_drop(buffer->storage);
  LG_EACH(value, graph->values) lg_drop(value->number);
  lg_program_free(&graph->records);
  lg_program_free(&graph->parts);
  lg_program_free(&graph->outlined);
  LG_EACH(lifted, graph->lifted) lg_drop(lifted->wrapper), lg_drop(lifted->proxy);
  LG_EACH(input, graph->inputs) {
    lg_drop(input->tensor);
    lg_drop(input->actual);
  }
  LG_EACH(output, graph->outputs) lg_drop(output->edge.node);
  LG_EACH(node, graph->older_nodes) lg_drop(*node);
  LG_EACH(node, graph->unhooked_nodes) lg_drop(*node);
  lg_table *tables[] = {&graph->layout_indices, &graph->number_values, &graph->input_indices,
                        &graph->buffer_indices, &graph->key_indices};
  for (int i = 0; i < LG_COUNT(tables); i++) lg_table_free(tables[i]);
  void *vectors[] = {graph->layouts.at,        graph->buffers.at,       graph->values.at,
                     graph->inputs.at,         graph->lifted.at,        graph->key_draws.at,
                     graph->outputs.at,        graph->results.at,       graph->older_nodes.at,
                     graph->dynamic_slices.at, graph->unhooked_nodes.at};
  for (int i = 0; i < LG_COUNT(vectors); i++) free(vectors[i]);
  lg_region_free(&graph->region);
  lg_level_destroy(object);
}

lg_graph *lg_graph_begin(lg_context *context) {
  static atomic_uint ids;
  lg_level *level =
      lg_begin_level(context, &context->dispatch_target, &tracer_kind.level, sizeof(lg_graph));
  if (!level) return NULL;
  level->object.destroy = destroy_graph;
  lg_graph *graph = (lg_graph *)level;
  graph->id = ++ids;
  if (!lg_context_set_generator(context, own_seed(graph), 0)) return NULL;
  graph->generator = lg_hold(context->generator);
  graph->is_tracing = true;
  graph->recording = context->recording;

  // A graph is of plain tensors. Outer transforms and checkpoints meet its ops when it is replayed.
  lg_drop(context->transform);
  lg_drop(context->checkpoint);
  context->transform = NULL;
  context->checkpoint = NULL;
  context->in_backward = false;
  context->tracer = level;
  return lg_hold(graph);
}

void lg_graph_free(lg_graph *graph) {
  if (graph) stop_tracing(graph);
  lg_drop(graph);
}

static int add_output(lg_graph *graph, lg_table *known, lg_tensor *x) {
  if (!lg_refresh(x)) return LG_NONE;
  if (x && x->level && graph->level.lifts && x->level->sequence < graph->level.sequence)
    x = lg_lift_wrapper(&graph->level, x);
  if (!lg_check_tensor(x)) return LG_NONE;
  // Its level belongs to one call of an outer transform, so nothing of this trace can be reused.
  graph->cannot_run |= x->level != NULL;
  x = (lg_tensor *)lg_innermost(x);
  int *index = lg_refresh_dynamic_slice(graph, x) ? lg_table_at(known, &x, sizeof x) : NULL;
  if (!index || *index != LG_NONE) return index ? *index : LG_NONE;
  int value = lg_value_of(graph, x);
  lg_output output = {.value = value, .input = lg_input_of(graph, x), .base = LG_NONE};
  if (value == LG_NONE || !LG_PUSH(graph->outputs, output)) return LG_NONE;
  *index = (int)graph->outputs.count - 1;
  return lg_review_history(graph, x, &graph->outputs.at[*index]) ? *index : LG_NONE;
}

// The buffer that eager code would have a value in.
static int64_t eager_buffer(const lg_graph *graph, int value) {
  int64_t buffer = lg_place_of(graph, value)->buffer;
  int index = graph->buffers.at[buffer].dynamic_slice - 1;
  if (index == LG_NONE) return buffer;
  const lg_tensor *base = graph->dynamic_slices.at[index].base;
  int base_value = lg_traced_value(graph, base);
  return base_value == LG_NONE ? LG_NONE : eager_buffer(graph, base_value);
}

// Whether an output is a dynamic slice, which is a copy, of memory that the caller can see.
static bool hands_out_dynamic_view(const lg_graph *graph) {
  LG_EACH(output, graph->outputs) {
    int64_t copy = lg_place_of(graph, output->value)->buffer;
    if (!graph->buffers.at[copy].dynamic_slice) continue;
    int64_t base = eager_buffer(graph, output->value);
    if (base == LG_NONE || graph->buffers.at[base].origin != LG_MADE) return true;
    LG_EACH(other, graph->outputs) {
      bool is_apart = lg_place_of(graph, other->value)->buffer != copy;
      if (is_apart && eager_buffer(graph, other->value) == base) return true;
    }
  }
  return false;
}

// A later write to a view must reach the history of its base, and of that one's other views. So a
// base that the caller can reach becomes an output too. Ops that are replayed need no such help.
static bool add_bases(lg_graph *graph, lg_table *known, lg_tensor *const *results, int count) {
  if (graph->is_differentiable || graph->level.lifts || graph->cannot_run) return true;
  int *viewers = lg_scratch(graph->values.count, sizeof *viewers);
  if (!viewers) return false;
  LG_EACH(output, graph->outputs) viewers[graph->values.at[output->value].base]++;
  LG_EACH(input, graph->inputs) viewers[input->value]++;
  for (int i = 0; i < count; i++) {
    const lg_output *output = &graph->outputs.at[graph->results.at[i]];
    lg_tensor *base = results[i]->base;
    if (!base || output->input != LG_NONE || viewers[graph->values.at[output->value].base] < 2)
      continue;
    int index = add_output(graph, known, base);
    if ((graph->outputs.at[graph->results.at[i]].base = index) == LG_NONE) return false;
  }
  return true;
}

static bool add_outputs(lg_graph *graph, lg_table *known, lg_tensor *const *results, int count) {
  for (int i = 0; i < count; i++) {
    int output = add_output(graph, known, results[i]);
    if (output == LG_NONE || !LG_PUSH(graph->results, output)) return false;
  }
  for (size_t i = 0; i < graph->inputs.count; i++) {
    if (!graph->inputs.at[i].sets_grad || !graph->inputs.at[i].grad) continue;
    int output = add_output(graph, known, graph->inputs.at[i].grad);
    if ((graph->inputs.at[i].grad_output = output) == LG_NONE) return false;
  }
  // A call makes its leaves last of all, so no other output's gradient could reach one.
  bool has_leaf = false, has_history = false;
  LG_EACH(output, graph->outputs) {
    has_leaf |= output->is_leaf;
    has_history |= output->has_history && !output->edge.node;
  }
  graph->cannot_run |= has_leaf && has_history;
  // A loop's results are new tensors, whatever its body returns.
  graph->cannot_run |= !graph->level.lifts && hands_out_dynamic_view(graph);
  return add_bases(graph, known, results, count);
}

// A captured tensor that only the graph still holds, such as a table of numbers, cannot change.
static void find_constants(lg_graph *graph) {
  LG_EACH(buffer, graph->buffers) {
    if (buffer->origin == LG_KEYS) buffer->bytes = graph->key_draws.count * sizeof(int64_t);
    if (buffer->origin != LG_CAPTURED || buffer->written) continue;
    const lg_storage *storage = buffer->storage;
    const lg_tensor *x = graph->inputs.at[buffer->input].tensor;
    bool is_ours =
        x->object.references == 1 && lg_is_sole_user(x, 1) && storage->data && !storage->borrowed;
    if (is_ours) buffer->origin = LG_CONSTANT;
  }
  LG_EACH(output, graph->outputs) {
    lg_buffer *buffer = &graph->buffers.at[lg_place_of(graph, output->value)->buffer];
    if (buffer->origin == LG_CONSTANT) buffer->origin = LG_CAPTURED;
  }
}

bool lg_graph_end(lg_graph *graph, lg_tensor *const *results, int count) {
  if (!check_tracing(graph)) return false;
  lg_table known = {0};
  graph->is_whole = !graph->lost_a_grad && add_outputs(graph, &known, results, count);
  // The trace ends either way, so the failure must not invite a second try.
  if (!graph->is_whole && (graph->lost_a_grad || lg_error_status() == LG_OUT_OF_MEMORY))
    lg_fail("ran out of memory while tracing");
  lg_table_free(&known);
  stop_tracing(graph);
  find_constants(graph);
  return graph->is_whole;
}
