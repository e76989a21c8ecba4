// Guards: whether the tensors of a call still match what the trace assumed.
#include <stdlib.h>

#include "core/views.h"
#include "graph/graph.h"

static lg_graph_outcome differs(const lg_graph *graph, const lg_input *input, const char *what,
                                const char *before, const char *now) {
  const char *part = input->origin == LG_GRADIENT ? "the .grad of " : "";
  if (input->origin == LG_GRADIENT) input = &graph->inputs.at[input->source];
  if (input->origin == LG_ARGUMENT) {
    lg_fail("%stensor argument %d has %s%s, not %s", part, (int)(input - graph->inputs.at) + 1,
            what, now, before);
  } else {
    lg_fail("%sa tensor that it closes over has %s%s, not %s", part, what, now, before);
  }
  return LG_GRAPH_DIFFERS;
}

static const char *truth(bool value) { return value ? "true" : "false"; }

static bool same_sizes(const int64_t *a, const int64_t *b, int count) {
  for (int d = 0; d < count; d++) {
    if (a[d] != b[d]) return false;
  }
  return true;
}

static lg_graph_outcome check_type(const lg_graph *graph, const lg_input *input,
                                   const lg_tensor *x) {
  const lg_array *traced = lg_place_of(graph, input->value)->layout;
  if (x->ndim != traced->ndim || !same_sizes(x->shape, traced->shape, x->ndim)) {
    return differs(graph, input, "shape ", LG_SHAPE_TEXT(traced), LG_SHAPE_TEXT(x));
  }
  if (x->dtype != traced->dtype) {
    return differs(graph, input, "dtype ", lg_dtype_name(traced->dtype), lg_dtype_name(x->dtype));
  }
  if (x->device == traced->device) return LG_GRAPH_DONE;
  return differs(graph, input, "device ", traced->device->name, x->device->name);
}

static bool involves_gradients(const lg_input *input) {
  return input->requires_grad || input->sets_grad || input->grad_found != LG_GRAD_UNREAD;
}

// A proxy has a history and a .grad of its own, which would be wrong for such a tensor.
static bool is_also_captured(const lg_graph *graph, const lg_input *argument, const lg_tensor *x) {
  int captured = lg_input_of(graph, x);
  return captured != LG_NONE && !argument->pinned &&
         (involves_gradients(argument) || involves_gradients(&graph->inputs.at[captured]));
}

bool lg_graph_has_captured_argument(const lg_graph *graph, int64_t position) {
  if (!graph->is_tracing || position < 1 || position > graph->argument_count) return false;
  const lg_input *argument = &graph->inputs.at[position - 1];
  return is_also_captured(graph, argument, argument->actual);
}

static lg_graph_outcome check_aliasing(const lg_graph *graph, int position,
                                       lg_tensor *const *inputs) {
  const lg_input *input = &graph->inputs.at[position];
  const lg_tensor *x = inputs[position];
  const lg_storage *storage = lg_innermost(x)->storage;
  int first = storage->object.references == 1 && !x->level ? position : 0;
  while (first < position && lg_innermost(inputs[first])->storage != storage) first++;
  bool is_alike = first == input->same_storage &&
                  (input->pinned ? x == input->actual : !is_also_captured(graph, input, x));
  for (int i = first; i < position; i++) is_alike &= inputs[i] != x;
  if (is_alike) return LG_GRAPH_DONE;
  lg_fail("tensor argument %d shares its memory with other tensors than before", position + 1);
  return LG_GRAPH_DIFFERS;
}

static lg_graph_outcome check_details(const lg_graph *graph, const lg_input *input,
                                      const lg_tensor *x) {
  const lg_array *traced = lg_place_of(graph, input->value)->layout;
  if (input->origin != LG_CAPTURED && !same_sizes(x->strides, traced->strides, x->ndim)) {
    return differs(graph, input, "strides ", lg_format_shape(traced->strides, x->ndim).text,
                   lg_format_shape(x->strides, x->ndim).text);
  }
  if (lg_requires_grad(x) != input->requires_grad) {
    return differs(graph, input, "requires_grad ", truth(input->requires_grad),
                   truth(!input->requires_grad));
  }
  if (graph->changes_inputs && lg_has_no_history(x) != input->is_leaf) {
    return differs(graph, input, "", input->is_leaf ? "none" : "one",
                   input->is_leaf ? "a history" : "no history");
  }
  return LG_GRAPH_DONE;
}

static lg_graph_outcome bind(const lg_graph *graph, const lg_input *input, lg_tensor *x,
                             bool exactly) {
  lg_graph_outcome outcome = LG_GRAPH_DONE;
  if (input->origin != LG_CAPTURED) {
    outcome = check_type(graph, input, x);
  } else if (x->storage != graph->buffers.at[lg_place_of(graph, input->value)->buffer].storage) {
    lg_fail("a tensor that it closes over has been given another dtype or device");
    return LG_GRAPH_STALE;
  }
  if (outcome == LG_GRAPH_DONE && exactly) outcome = check_details(graph, input, x);
  if (outcome != LG_GRAPH_DONE || input->grad_found == LG_GRAD_UNREAD) return outcome;
  bool had_grad = input->grad_found == LG_GRAD_PRESENT;
  if (lg_has_grad(x) == had_grad) return LG_GRAPH_DONE;
  return differs(graph, input, "", had_grad ? "one" : "none", had_grad ? "no .grad" : "a .grad");
}

lg_graph_outcome lg_bind_inputs(const lg_graph *graph, lg_tensor *const *arguments, bool exactly,
                                lg_tensor **inputs) {
  if (exactly && lg_is_recording() != graph->recording) {
    lg_fail("it is called both inside and outside no_grad");
    return LG_GRAPH_DIFFERS;
  }
  if (lg_misses_hooks(graph)) {
    lg_fail("a tensor that it differentiates has been given a hook");
    return LG_GRAPH_STALE;
  }
  for (int i = 0; i < (int)graph->inputs.count; i++) {
    const lg_input *input = &graph->inputs.at[i];
    lg_tensor *x = input->origin == LG_ARGUMENT   ? arguments[i]
                   : input->origin == LG_GRADIENT ? lg_grad(inputs[input->source])
                                                  : input->tensor;
    if (!lg_check_tensor(inputs[i] = x) || !lg_refresh(x)) return LG_GRAPH_FAILED;
    lg_graph_outcome outcome = bind(graph, input, x, exactly);
    if (outcome == LG_GRAPH_DONE && exactly && input->origin == LG_ARGUMENT) {
      outcome = check_aliasing(graph, i, inputs);
    }
    if (outcome != LG_GRAPH_DONE) return outcome;
  }
  return LG_GRAPH_DONE;
}

lg_graph_outcome lg_graph_check(const lg_graph *graph, lg_tensor *const *arguments, int count) {
  if (count != graph->argument_count) {
    lg_fail("expected %d tensors, got %d", graph->argument_count, count);
    return LG_GRAPH_FAILED;
  }
  lg_tensor **inputs = lg_scratch(graph->inputs.count, sizeof(lg_tensor *));
  return inputs ? lg_bind_inputs(graph, arguments, true, inputs) : LG_GRAPH_FAILED;
}

bool lg_graph_capture(lg_graph *graph, lg_tensor *x) {
  return !lg_refresh(x) || !graph->is_tracing || !x->data || x->level ||
         lg_capture(graph, x) != LG_NONE;
}

// ---- Overlaps

enum { FEW_SPANS = 64 };

typedef struct span {
  uintptr_t begin, end;
  bool written;
} span;

// Empty for an input whose memory is covered by another's, or that has none.
static span span_of(const lg_graph *graph, size_t input, const lg_tensor *x) {
  int64_t index = lg_place_of(graph, graph->inputs.at[input].value)->buffer;
  const lg_buffer *buffer = &graph->buffers.at[index];
  if (!x->data || graph->inputs.at[input].pinned || buffer->input != (int)input) return (span){0};
  uintptr_t begin = (uintptr_t)(buffer->storage ? buffer->storage->data : x->data + buffer->lowest);
  return (span){begin, begin + buffer->bytes, buffer->written};
}

// Tracing has already told captured storages apart, unless their memory is borrowed.
static bool may_share(const lg_input *input, const lg_tensor *x) {
  bool is_held = x->storage->object.references > 1 || x->object.references > 1;
  return x->storage->borrowed || (input->origin != LG_CAPTURED && is_held);
}

static int compare_spans(const void *a, const void *b) {
  uintptr_t first = ((const span *)a)->begin, second = ((const span *)b)->begin;
  return (first > second) - (first < second);
}

bool lg_inputs_collide(const lg_graph *graph, lg_tensor *const *inputs) {
  span suspect = {UINTPTR_MAX, 0, false};
  for (size_t i = 0; graph->writes_inputs && i < graph->inputs.count; i++) {
    if (!may_share(&graph->inputs.at[i], inputs[i])) continue;
    span own = span_of(graph, i, inputs[i]);
    if (own.begin < own.end && own.begin < suspect.begin) suspect.begin = own.begin;
    if (own.end > suspect.end) suspect.end = own.end;
  }
  if (suspect.begin >= suspect.end) return false;
  span few[FEW_SPANS], *spans = few;
  if (graph->inputs.count > FEW_SPANS && !(spans = lg_scratch(graph->inputs.count, sizeof *spans)))
    return true;
  size_t count = 0;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    span own = span_of(graph, i, inputs[i]);
    if (own.begin < own.end && own.begin < suspect.end && suspect.begin < own.end)
      spans[count++] = own;
  }
  qsort(spans, count, sizeof *spans, compare_spans);
  uintptr_t end = 0, written_end = 0;
  for (const span *s = spans; s < spans + count; s++) {
    if (s->begin < (s->written ? end : written_end)) return true;
    if (s->end > end) end = s->end;
    if (s->written) written_end = s->end;
  }
  return false;
}
