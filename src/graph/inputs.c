// What a traced function takes from outside: its arguments, the tensors it closes over, and their
// gradients. Tracing changes none of them.
#include "autodiff/tape.h"
#include "graph/graph.h"

static int add_input(lg_graph *graph, lg_origin origin, lg_tensor *x, int value) {
  lg_input input = {.origin = origin, .value = value, .tensor = x, .grad_output = LG_NONE};
  input.requires_grad = x->edge.node;
  input.is_leaf = lg_has_no_history(x);
  int *index = value == LG_NONE ? NULL : lg_table_at(&graph->input_indices, &x, sizeof x);
  if (!index || !LG_PUSH(graph->inputs, input)) return LG_NONE;
  lg_hold(x);
  return *index = (int)graph->inputs.count - 1;
}

int lg_capture(lg_graph *graph, lg_tensor *x) {
  int input = lg_input_of(graph, x);
  if (input != LG_NONE) return input;
  if (!lg_refresh(x)) return LG_NONE;
  lg_storage *storage = x->storage;
  int *buffer = lg_table_at(&graph->buffer_indices, &storage, sizeof storage);
  if (!buffer) return LG_NONE;
  if (*buffer == LG_NONE) {
    *buffer = lg_add_buffer(graph, (lg_buffer){.origin = LG_CAPTURED,
                                               .device = x->device,
                                               .bytes = storage->bytes,
                                               .input = (int)graph->inputs.count,
                                               .storage = storage,
                                               .version = storage->version});
    if (*buffer != LG_NONE) lg_hold(storage);
  }
  return add_input(graph, LG_CAPTURED, x, lg_add_value(graph, &x->array, *buffer, x->offset));
}

// ---- Proxies

static lg_buffer buffer_around(const lg_array *x) {
  int64_t lowest = 0, highest = -1, size = (int64_t)lg_dtype_size(x->dtype);
  if (lg_array_size(x)) lg_array_reach(x, &lowest, &highest);
  return (lg_buffer){
      .device = x->device, .bytes = (highest - lowest + 1) * size, .lowest = lowest * size};
}

// Shaped like `x`, with no data, in `storage` or else in its own.
static lg_tensor *hollow_copy(const lg_array *x, lg_storage *storage) {
  lg_tensor *copy = lg_blank_tensor();
  if (!copy) return NULL;
  copy->array = *x;
  copy->data = NULL;
  copy->storage = storage ? lg_hold(storage) : lg_storage_new(x->device, buffer_around(x).bytes);
  return copy->storage ? copy : NULL;
}

lg_tensor *lg_placeholder(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device) {
  if (!device || !lg_check_shape(shape, ndim) || !lg_check_dtype(dtype)) return NULL;
  lg_array like = {.device = device, .dtype = dtype};
  lg_set_shape(&like, shape, ndim);
  lg_set_row_major(&like);
  return hollow_copy(&like, NULL);
}

// A proxy has its own buffer even if it shares `storage`, which serves only the tape's version
// checks.
static int add_proxy(lg_graph *graph, lg_origin origin, lg_tensor *x, lg_storage *storage) {
  lg_tensor *proxy = hollow_copy(&x->array, storage);
  if (!proxy) return LG_NONE;
  proxy->offset = lg_innermost(x)->offset;
  lg_buffer buffer = buffer_around(&x->array);
  buffer.origin = origin;
  buffer.input = (int)graph->inputs.count;
  int value = lg_add_value(graph, &x->array, lg_add_buffer(graph, buffer), 0);
  if (value == LG_NONE) return LG_NONE;
  lg_mark_traced(graph, proxy, value);
  if (lg_requires_grad(x) && !lg_set_requires_grad(proxy, true)) return LG_NONE;
  int index = add_input(graph, origin, proxy, value);
  if (index == LG_NONE) return LG_NONE;
  graph->inputs.at[index].actual = lg_hold(x);
  graph->inputs.at[index].is_leaf = lg_has_no_history(x);
  return index;
}

lg_tensor *lg_graph_argument(lg_graph *graph, lg_tensor *x, bool pinned) {
  if (!lg_check_tensor(x) || !lg_refresh(x)) return NULL;
  int position = graph->argument_count, first = 0;
  if (!graph->is_tracing || graph->inputs.count > (size_t)position) {
    return LG_FAIL_NULL("a graph's arguments come before its ops");
  }
  const lg_storage *storage = lg_innermost(x)->storage;
  if (storage->object.references == 1) first = position;
  while (first < position && lg_innermost(graph->inputs.at[first].actual)->storage != storage)
    first++;
  lg_storage *shared = first < position ? graph->inputs.at[first].tensor->storage : NULL;
  if (add_proxy(graph, LG_ARGUMENT, x, shared) == LG_NONE) return NULL;
  lg_input *input = &graph->inputs.at[graph->argument_count++];
  input->same_storage = first;
  graph->has_pins |= input->pinned = pinned;
  return pinned ? x : input->tensor;
}

lg_tensor *lg_lift_wrapper(lg_level *tracer, lg_tensor *x) {
  lg_graph *graph = (lg_graph *)tracer;
  LG_EACH(lifted, graph->lifted) {
    if (lifted->wrapper == x) return lifted->proxy;
  }
  lg_tensor *proxy = lg_placeholder(x->shape, x->ndim, x->dtype, x->device);
  if (!proxy || (lg_requires_grad(x) && !lg_make_leaf(proxy)) ||
      !LG_PUSH(graph->lifted, (lg_lifted){x, proxy}))
    return NULL;
  lg_hold(x);
  return lg_hold(proxy);
}

lg_tensor *lg_closed_over(const lg_graph *graph, int input) {
  lg_tensor *x = graph->inputs.at[input].tensor;
  LG_EACH(lifted, graph->lifted) {
    if (lifted->proxy == x) return lifted->wrapper;
  }
  return x;
}

void lg_graph_lift_transforms(lg_graph *graph) { graph->level.lifts = true; }

// ---- Gradients

static bool is_outside(const lg_graph *graph, const lg_tensor *x) {
  return x->storage && (lg_traced_value(graph, x) == LG_NONE || lg_input_of(graph, x) != LG_NONE);
}

bool lg_note_leaf(lg_level *tracer, lg_tensor *x) {
  lg_graph *graph = (lg_graph *)tracer;
  if (!graph->is_tracing || !is_outside(graph, x)) return true;
  int index = lg_capture(graph, x);
  if (index == LG_NONE) return false;
  // A replay would not know which ops came before the change.
  graph->cannot_replay = true;
  graph->cannot_run |= !graph->inputs.at[index].is_leaf;
  return true;
}

// A call changes the memory of its inputs, and never their histories. A dynamic slice's base would
// not get the new history either.
bool lg_follows_write(lg_level *tracer, lg_tensor *base) {
  lg_graph *graph = (lg_graph *)tracer;
  const lg_tensor *plain = lg_base_of((lg_tensor *)lg_innermost(base));
  bool follows =
      !is_outside(graph, plain) &&
      !graph->buffers.at[lg_place_of(graph, lg_traced_value(graph, plain))->buffer].dynamic_slice;
  graph->rewrites_history = true;
  graph->cannot_run |= !follows;
  return follows;
}

static lg_tensor **find_grad(lg_graph *graph, lg_tensor *x, bool replaces) {
  if (!graph->is_tracing || !is_outside(graph, x)) return &x->grad;
  int index = lg_capture(graph, x);
  if (index == LG_NONE) return NULL;
  lg_input *input = &graph->inputs.at[index];
  if (!replaces && !input->sets_grad && input->grad_found == LG_GRAD_UNREAD) {
    lg_tensor *grad = input->actual ? input->actual->grad : x->grad;
    int proxy = grad ? add_proxy(graph, LG_GRADIENT, grad, NULL) : LG_NONE;
    if (grad && proxy == LG_NONE) return NULL;
    input = &graph->inputs.at[index];
    input->grad_found = grad ? LG_GRAD_PRESENT : LG_GRAD_ABSENT;
    if (grad) {
      graph->inputs.at[proxy].source = index;
      input->grad = lg_hold(graph->inputs.at[proxy].tensor);
    }
  }
  input->sets_grad |= replaces;
  graph->changes_inputs |= replaces;
  // Eagerly, the gradient would flow on into the history of such an argument.
  graph->cannot_run |= replaces && !input->is_leaf;
  return &input->grad;
}

lg_tensor **lg_traced_grad(lg_level *tracer, lg_tensor *x, bool replaces) {
  lg_tensor **grad = find_grad((lg_graph *)tracer, x, replaces);
  ((lg_graph *)tracer)->lost_a_grad |= !grad;
  return grad;
}

void lg_restore_inputs(lg_graph *graph) {
  LG_EACH(buffer, graph->buffers) {
    if (buffer->storage) buffer->storage->version = buffer->version;
  }
  LG_EACH(input, graph->inputs) {
    input->toggles = input->requires_grad != lg_requires_grad(input->tensor);
    graph->changes_inputs |= input->toggles;
    if (input->toggles) lg_set_requires_grad(input->tensor, input->requires_grad);
    lg_drop(input->grad);
    input->grad = NULL;
    if (input->pinned) continue;
    lg_drop(input->actual);
    input->actual = NULL;
  }
}
