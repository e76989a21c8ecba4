// Dynamic slices: ranges whose start is not known while tracing. Each is a gathered copy, which the
// tracer keeps equal to the view that eager code would have. Writes go back to the base, and a copy
// whose base has changed is gathered again before it is used.
#include "graph/graph.h"
#include "ops/ops.h"

static int dynamic_slice_of(const lg_graph *graph, const lg_tensor *x) {
  int value = lg_is_number(x) ? LG_NONE : lg_traced_value(graph, x);
  return value == LG_NONE ? LG_NONE
                          : graph->buffers.at[lg_place_of(graph, value)->buffer].dynamic_slice - 1;
}

bool lg_note_dynamic_slice(lg_level *tracer, lg_tensor *copy, lg_tensor *base, int64_t dim,
                           lg_tensor *positions) {
  lg_graph *graph = (lg_graph *)tracer;
  lg_dynamic_slice slice = {lg_alias(copy),         lg_alias(base),         positions,        dim,
                            base->storage->version, lg_requires_grad(base), lg_is_recording()};
  if (!slice.copy || !slice.base || !LG_PUSH(graph->dynamic_slices, slice)) return false;
  lg_hold(slice.copy), lg_hold(slice.base), lg_hold(positions);
  int64_t buffer = lg_place_of(graph, lg_traced_value(graph, copy))->buffer;
  graph->buffers.at[buffer].dynamic_slice = (int)graph->dynamic_slices.count;
  return true;
}

void lg_drop_dynamic_slices(lg_graph *graph) {
  LG_EACH(slice, graph->dynamic_slices) {
    lg_drop(slice->copy), lg_drop(slice->base), lg_drop(slice->positions);
  }
  graph->dynamic_slices.count = 0;
}

// Copies one way or the other, by ops that treat this slice as plain memory.
static bool synchronize(lg_graph *graph, int index, bool to_base) {
  lg_dynamic_slice w = graph->dynamic_slices.at[index];
  int64_t buffer = lg_place_of(graph, lg_traced_value(graph, w.copy))->buffer;
  lg_context *context = lg_current_context(), before = *context;
  if (!to_base) context->recording = w.was_recorded;
  context->dispatch_target = context->tracer = &graph->level;
  graph->buffers.at[buffer].dynamic_slice = 0;
  bool done = to_base ? lg_put_positions(w.base, w.dim, w.positions, w.copy)
                      : lg_copy(w.copy, lg_take_positions("narrow", w.base, w.dim, w.positions));
  graph->buffers.at[buffer].dynamic_slice = index + 1;
  *context = before;
  graph->dynamic_slices.at[index].version = w.base->storage->version;
  return done;
}

bool lg_refresh_dynamic_slice(lg_graph *graph, const lg_tensor *x) {
  int index = dynamic_slice_of(graph, x);
  if (index == LG_NONE) return true;
  const lg_dynamic_slice *slice = &graph->dynamic_slices.at[index];
  if (!lg_refresh_dynamic_slice(graph, slice->base)) return false;
  if (slice->version == slice->base->storage->version) return true;
  // Eagerly, the tape would see the write to the base. Here it sees a write to the copy, or none.
  graph->cannot_run |=
      slice->has_history || graph->rewrites_history || lg_current_context()->in_backward;
  return graph->cannot_run || synchronize(graph, index, false);
}

bool lg_write_back_dynamic_slice(lg_graph *graph, const lg_tensor *x) {
  int index = dynamic_slice_of(graph, x);
  return index == LG_NONE || synchronize(graph, index, true);
}
