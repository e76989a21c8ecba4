// A graph's traced ops and values, for a host to read and to apply one at a time.
#include <stdlib.h>
#include <string.h>

#include "backend/numbers.h"
#include "graph/plan.h"
#include "graph/replay.h"
#include "graph/subgraph/control.h"
#include "inspect.h"
#include "ops/ops.h"

static const lg_traced_op *record_at(const lg_graph *graph, int64_t position) {
  return position >= 1 && (size_t)position <= graph->records.count
             ? &graph->records.at[position - 1]
             : LG_FAIL_NULL("the graph has no such node");
}

void lg_graph_outline(const lg_graph *graph, lg_graph_counts *counts) {
  *counts = (lg_graph_counts){(int)graph->records.count, graph->argument_count,
                              (int)graph->results.count, (int)graph->key_draws.count};
}

int lg_graph_argument_value(const lg_graph *graph, int64_t position) {
  return graph->inputs.at[position - 1].value;
}

int lg_graph_result_value(const lg_graph *graph, int64_t position) {
  return graph->outputs.at[graph->results.at[position - 1]].value;
}

static void list_scan_options(const lg_control *scan, lg_options *options) {
  options->at[options->count++] = (lg_option){
      .name = "length", .kind = LG_OPTION_NUMBER, .count = 1, .values = {(double)scan->length}};
  options->at[options->count++] =
      (lg_option){.name = "reverse", .kind = LG_OPTION_FLAG, .count = 1, .values = {scan->reverse}};
}

bool lg_graph_read_node(const lg_graph *graph, int64_t position, lg_node_view *node) {
  const lg_traced_op *record = record_at(graph, position);
  if (!record) return false;
  const lg_op *op = record->op;
  *node = (lg_node_view){.op = op ? lg_op_label(op, record->params) : "detach",
                         .source = record->site ? record->site->text : NULL,
                         .values = record->values,
                         .input_count = record->input_count,
                         .output_count = record->output_count,
                         .in_backward = record->in_backward,
                         .is_check = op && strcmp(op->name, "check") == 0,
                         .writes = op && op->flags & LG_OP_WRITES};
  if (!op) return true;
  // Dimensions are those of the first input, or of a write's target.
  int subject = node->writes ? record->input_count : 0;
  int ndim = subject < record->input_count + record->output_count
                 ? lg_place_of(graph, record->values[subject])->layout->ndim
                 : 0;
  lg_list_options(op, record->params, ndim, &node->options);
  if (op == &lg_scan_op) list_scan_options(record->params, &node->options);
  return true;
}

bool lg_graph_read_kernels(lg_graph *graph, void *kernels) {
  const lg_plan *plan = lg_plan_of(graph);
  if (!plan) return false;
  LG_EACH(node, plan->nodes)((int *)kernels)[node->record] = node->job + 1;
  return true;
}

bool lg_graph_read_value(const lg_graph *graph, int64_t index, lg_value_view *value) {
  const lg_place *place = lg_place_of(graph, (int)index);
  const lg_array *layout = place->layout;
  *value = (lg_value_view){.shape = layout->shape,
                           .ndim = layout->ndim,
                           .dtype = layout->dtype,
                           .memory = (int)place->buffer};
  if (place->buffer != LG_NONE) {
    value->device = layout->device->name;
    value->origin = lg_origin_name(graph->buffers.at[place->buffer].origin);
    value->number = (double)place->offset;
    return true;
  }
  lg_host_number number;
  if (!lg_convert_number(layout, LG_FLOAT64, &number)) return false;
  value->number = number.real;
  return true;
}

lg_tensor *lg_graph_captured_tensor(const lg_graph *graph, int64_t value) {
  LG_EACH(input, graph->inputs) {
    if (input->value != value) continue;
    if (input->origin == LG_CAPTURED) return input->tensor;
    const lg_input *owner = &graph->inputs.at[input->source];
    if (input->origin == LG_GRADIENT && owner->origin == LG_CAPTURED && lg_has_grad(owner->tensor))
      return lg_grad(owner->tensor);
  }
  return LG_FAIL_NULL("it needs a .grad that is not among its inputs");
}

bool lg_graph_draw_keys(const lg_graph *graph, void *keys) {
  const int64_t *drawn = lg_draw_keys(graph);
  if (drawn) memcpy(keys, drawn, graph->key_draws.count * sizeof *drawn);
  return drawn;
}

bool lg_graph_apply_node(const lg_graph *graph, int64_t position, lg_operand *const *operands,
                         int count, lg_tensor **results, int result_count) {
  const lg_traced_op *record = record_at(graph, position);
  lg_tensor **tensors = record ? lg_scratch(count + result_count, sizeof(lg_tensor *)) : NULL;
  if (!tensors) return false;
  for (int i = 0; i < count; i++) {
    lg_tensor *number = graph->values.at[record->values[i]].number;
    tensors[i] = number ? number : operands[i];
  }
  bool done = lg_apply_record(record, tensors);
  memcpy(results, tensors + count, result_count * sizeof(lg_tensor *));
  return done;
}

void lg_graph_skip_rules(lg_graph *graph, int64_t rules) {
  lg_forget_plans(graph);
  graph->skipped_rules = (lg_rules)rules;
}
