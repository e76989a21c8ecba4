// Running a subgraph from inside a kernel, on memory that is already there.
#include <string.h>

#include "backend/devices.h"
#include "graph/subgraph/subgraph.h"

enum { MAX_LAYOUTS = 8 };

// Each output gets row-major memory of its own. The passes remove the copies that are needless.
static bool apply_and_copy(const void *state, lg_tensor *const *inputs, lg_tensor **outputs) {
  lg_subgraph *f = (lg_subgraph *)state;
  if (!lg_subgraph_apply(f, inputs, outputs)) return false;
  for (int i = 0; i < f->output_count; i++) outputs[i] = lg_row_major_copy(outputs[i]);
  return true;
}

static lg_subgraph *trace_for(lg_subgraph *f, const lg_array *const *inputs) {
  lg_tensor **examples = lg_tensor_list(f->input_count);
  for (int i = 0; examples && i < f->input_count; i++) {
    if (!(examples[i] = lg_placeholder_like(inputs[i]))) return NULL;
    memcpy(examples[i]->strides, inputs[i]->strides, sizeof inputs[i]->strides);
  }
  return lg_trace_subgraph(f->arena, apply_and_copy, f, examples, f->input_count, f->output_count);
}

lg_graph *lg_subgraph_for(lg_subgraph *f, const lg_array *const *inputs) {
  size_t count = 0;
  for (int i = 0; i < f->input_count; i++) count += inputs[i]->ndim;
  int64_t *key = lg_scratch(count, sizeof *key), *next = key;
  if (!key) return NULL;
  for (int i = 0; i < f->input_count; i++) {
    for (int d = 0; d < inputs[i]->ndim; d++)
      *next++ = inputs[i]->shape[d] > 1 ? inputs[i]->strides[d] : 0;
  }
  lg_subgraph *laid_out = lg_lru_find(&f->by_strides, key, count * sizeof *key);
  if (laid_out) return laid_out->graph;
  laid_out = trace_for(f, inputs);
  return laid_out && lg_lru_add(&f->by_strides, key, count * sizeof *key, laid_out, MAX_LAYOUTS)
             ? laid_out->graph
             : NULL;
}

static bool run_eagerly(lg_subgraph *f, const lg_launch *launch) {
  lg_tensor **inputs = lg_scratch(launch->input_count + launch->output_count, sizeof(lg_tensor *));
  lg_context *context = inputs ? lg_context_new(NULL) : NULL, *outer = lg_swap_context(context);
  bool ok = context;
  for (int i = 0; ok && i < launch->input_count; i++) {
    const lg_array *x = launch->inputs[i];
    ok = (inputs[i] =
              lg_borrow(x->data, x->shape, x->ndim, x->strides, x->ndim, x->dtype, x->device, 0));
  }
  if (ok) context->recording = false;
  ok = ok && lg_subgraph_apply(f, inputs, inputs + launch->input_count);
  for (int i = 0; ok && i < launch->output_count; i++) {
    const lg_tensor *y = inputs[launch->input_count + i];
    ok = y && lg_copy_array(launch->outputs[i], &y->array);
  }
  lg_context_free(context);
  lg_swap_context(outer);
  return ok;
}

static bool run_planned(lg_subgraph *f, const lg_launch *launch) {
  lg_graph *graph = lg_subgraph_for(f, launch->inputs);
  char **data = graph ? lg_scratch(lg_slot_count(f), sizeof(char *)) : NULL;
  if (!data) return false;
  for (int i = 0; i < f->input_count; i++) data[i] = launch->inputs[i]->data;
  for (int i = 0; i < f->output_count; i++) data[f->input_count + i] = launch->outputs[i]->data;
  return lg_run_plan_at(graph, f->arena, data, NULL, NULL);
}

bool lg_launch_subgraph(lg_subgraph *f, const lg_launch *launch) {
  size_t mark = lg_pool_mark();
  bool ok = f->base ? run_eagerly(f, launch) : run_planned(f, launch);
  lg_pool_drain(mark);
  return ok;
}
