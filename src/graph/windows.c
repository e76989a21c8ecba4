// Dynamic slices: ranges whose start is not known while tracing. Each is a gathered copy, which the
// tracer keeps equal to the view that eager code would have. Writes go back to the base, and a copy
// whose base has changed is gathered again before it is used.
#include "graph/graph.h"
#include "ops/ops.h"

static int window_of(const lg_graph *graph, const lg_tensor *x) {
  int value = lg_is_number(x) ? LG_NONE : lg_traced_value(graph, x);
  return value == LG_NONE ? LG_NONE
                          : graph->buffers.at[lg_place_of(graph, value)->buffer].window - 1;
}

bool lg_note_window(lg_level *tracer, lg_tensor *copy, lg_tensor *base, int64_t dim,
                    lg_tensor *positions) {
  lg_graph *graph = (lg_graph *)tracer;
  lg_traced_window window = {lg_alias(copy),         lg_alias(base),        positions, dim,
                             base->storage->version, lg_requires_grad(base)};
  if (!window.copy || !window.base || !LG_PUSH(graph->windows, window)) return false;
  lg_hold(window.copy), lg_hold(window.base), lg_hold(positions);
  int64_t buffer = lg_place_of(graph, lg_traced_value(graph, copy))->buffer;
  graph->buffers.at[buffer].window = (int)graph->windows.count;
  return true;
}

void lg_drop_windows(lg_graph *graph) {
  LG_EACH(window, graph->windows) {
    lg_drop(window->copy), lg_drop(window->base), lg_drop(window->positions);
  }
  graph->windows.count = 0;
}

// Copies one way or the other, by ops that treat this window as plain memory.
static bool synchronize(lg_graph *graph, int index, bool to_base) {
  lg_traced_window w = graph->windows.at[index];
  int64_t buffer = lg_place_of(graph, lg_traced_value(graph, w.copy))->buffer;
  lg_context *context = lg_current_context(), before = *context;
  context->recording = false;
  context->dispatch_target = context->tracer = &graph->level;
  graph->buffers.at[buffer].window = 0;
  bool done = to_base ? lg_put_positions(w.base, w.dim, w.positions, w.copy)
                      : lg_copy(w.copy, lg_take_positions("narrow", w.base, w.dim, w.positions));
  graph->buffers.at[buffer].window = index + 1;
  *context = before;
  graph->windows.at[index].version = w.base->storage->version;
  return done;
}

bool lg_refresh_window(lg_graph *graph, const lg_tensor *x) {
  int index = window_of(graph, x);
  if (index == LG_NONE) return true;
  const lg_traced_window *window = &graph->windows.at[index];
  if (!lg_refresh_window(graph, window->base)) return false;
  if (window->version == window->base->storage->version) return true;
  // Eagerly, the tape would see the write to the base. Here it sees a write to the copy, or none.
  graph->cannot_run |= window->has_history || lg_current_context()->in_backward;
  return graph->cannot_run || synchronize(graph, index, false);
}

bool lg_write_back_window(lg_graph *graph, const lg_tensor *x) {
  int index = window_of(graph, x);
  return index == LG_NONE || synchronize(graph, index, true);
}
