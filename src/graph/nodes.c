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

static void add_option(lg_options *options, const char *name, lg_option_kind kind, double value) {
  options->at[options->count++] =
      (lg_option){.name = name, .kind = kind, .count = 1, .values = {value}};
}

static void list_scan_options(const lg_control *scan, lg_options *options) {
  add_option(options, "length", LG_OPTION_NUMBER, (double)scan->length);
  add_option(options, "reverse", LG_OPTION_FLAG, scan->reverse);
  add_option(options, "carries", LG_OPTION_NUMBER, scan->carry_count);
  add_option(options, "xs", LG_OPTION_NUMBER, scan->xs_count);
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
  node->kernel = op ? lg_op_kernel_name(op) : node->op;
  if (!op) return true;
  if (strcmp(node->kernel, "map") == 0)
    node->formula = ((const lg_map_params *)record->params)->formula;
  // Dimensions are those of the first input, or of a write's target.
  int subject = node->writes ? record->input_count : 0;
  int ndim = subject < record->input_count + record->output_count
                 ? lg_place_of(graph, record->values[subject])->layout->ndim
                 : 0;
  lg_list_options(op, record->params, ndim, &node->options);
  if (op == &lg_scan_op) list_scan_options(record->params, &node->options);
  return true;
}

static lg_subgraph *body_of(const lg_traced_op *record) {
  return record->op && record->op->infer == lg_infer_control
             ? ((const lg_control *)record->params)->body
             : NULL;
}

int lg_graph_can_open_node(const lg_graph *graph, int64_t position) {
  const lg_traced_op *record = record_at(graph, position);
  if (!record || !record->op) return false;
  // The graph of a dynamic body gives only its types.
  return body_of(record) ? !body_of(record)->base : record->op->composite != NULL;
}

typedef struct graph_node {
  const lg_graph *graph;
  const lg_traced_op *record;
} graph_node;

static bool apply_composite(const void *state, lg_tensor *const *tensors, lg_tensor **outputs) {
  const graph_node *node = state;
  const lg_traced_op *r = node->record;
  lg_tensor **inputs = lg_tensor_list(r->input_count);
  if (!inputs) return false;
  for (int i = 0; i < r->input_count; i++) {
    lg_tensor *number = node->graph->values.at[r->values[i]].number;
    inputs[i] = number ? number : *tensors++;
  }
  for (int i = 0; i < r->output_count; i++)
    if (!(outputs[i] = lg_blank_tensor())) return false;
  lg_call call = {r->op, r->params, inputs, outputs, r->input_count, r->output_count, r->device, 0};
  return r->op->infer(&call) && r->op->composite(&call);
}

static lg_subgraph *trace_composite(const lg_graph *graph, const lg_traced_op *record) {
  lg_tensor **examples = lg_tensor_list(record->input_count);
  int count = 0;
  for (int i = 0; examples && i < record->input_count; i++) {
    const lg_value *value = &graph->values.at[record->values[i]];
    if (!value->number) examples[count++] = lg_placeholder_like(value->place.layout);
  }
  return lg_trace_subgraph(NULL, apply_composite, &(graph_node){graph, record}, examples, count,
                           record->output_count);
}

lg_graph *lg_graph_open_node(const lg_graph *graph, int64_t position) {
  if (!lg_graph_can_open_node(graph, position)) return LG_FAIL_NULL("the node has no parts");
  const lg_traced_op *record = record_at(graph, position);
  const lg_subgraph *f = body_of(record) ? body_of(record) : trace_composite(graph, record);
  return f ? lg_hold(f->graph) : NULL;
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
  if (layout->dtype == LG_INT64) memcpy(&value->integer, layout->data, sizeof value->integer);
  return true;
}

int lg_formula_read_step(const lg_formula *formula, int64_t position, lg_step_view *view) {
  if (position < 1 || position > formula->step_count) return false;
  const lg_step *step = &formula->steps[position - 1];
  *view = (lg_step_view){step->op == LG_STEP_INPUT ? "input" : "constant", step->args, 0,
                         step->constant};
  if (step->op < 0) return true;
  view->op = lg_scalar_ops[step->op].name;
  view->arg_count = lg_scalar_ops[step->op].input_count;
  return true;
}

int lg_formula_result_step(const lg_formula *formula, int64_t position) {
  return position >= 1 && position <= formula->result_count ? formula->results[position - 1] + 1
                                                            : 0;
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
