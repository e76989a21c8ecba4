// The gradient of a scan is a scan the other way, over the body's backward graph.
//
// The gradient of a constant is a sum over the steps. It is split into terms, joined by additions
// and views that are applied once, after the loop. A term that is a matrix product is not computed
// in the loop at all: its factors are stacked, and one large product gives the whole sum.
#include <string.h>

#include "graph/subgraph/control.h"

typedef struct terms {
  int *sums, sum_count;
  const lg_traced_op **products;
  int product_count;
} terms;

static bool is_addition(const lg_graph *graph, const lg_traced_op *record) {
  if (record->op != &lg_map_op || record->input_count != 2) return false;
  if (((const lg_map_params *)record->params)->formula != lg_scalar_formula(LG_SCALAR_add))
    return false;
  return !graph->values.at[record->values[0]].number && !graph->values.at[record->values[1]].number;
}

// A view of all of its input, which is therefore no larger to add up.
static bool is_rearrangement(const lg_graph *graph, const lg_traced_op *record) {
  return record->op && record->op->view &&
         lg_array_size(lg_place_of(graph, record->values[0])->layout) <=
             lg_array_size(lg_place_of(graph, record->values[1])->layout);
}

static bool is_deferred(const lg_graph *graph, const lg_traced_op *record, bool saves_memory) {
  return !saves_memory && lg_record_runs(record, "matmul") &&
         lg_place_of(graph, record->values[2])->layout->ndim == 2;
}

// The outputs from `first` on are the constants' gradients.
static bool find_terms(const lg_subgraph *f, const lg_derivation *how, terms *t) {
  const lg_graph *graph = f->graph;
  bool *is_term = lg_scratch(graph->values.count, sizeof(bool));
  *t = (terms){.sums = lg_scratch(graph->values.count, sizeof(int)),
               .products = lg_scratch(graph->records.count, sizeof(lg_traced_op *))};
  if (!is_term || !t->sums || !t->products) return false;
  for (int slot = f->input_count + (int)how->options[0]; slot < lg_slot_count(f); slot++)
    is_term[lg_slot_value(f, slot)] = true;
  for (const lg_traced_op *record = graph->records.at + graph->records.count;
       record-- != graph->records.at;) {
    int value = record->output_count == 1 ? record->values[record->input_count] : LG_NONE;
    if (value == LG_NONE || !is_term[value] || lg_touches_written(graph, record)) continue;
    if (is_deferred(graph, record, how->options[1])) {
      t->products[t->product_count++] = record;
      is_term[value] = false;
    } else if (lg_passes_on(record, LG_GRADIENTS) &&
               (is_rearrangement(graph, record) || is_addition(graph, record))) {
      for (int i = 0; i < record->input_count; i++) is_term[record->values[i]] = true;
      is_term[value] = false;
    }
  }
  for (size_t value = 0; value < graph->values.count; value++)
    if (is_term[value]) t->sums[t->sum_count++] = (int)value;
  return true;
}

// Takes the terms' totals, the sums' first, and gives the constants' gradients.
static lg_subgraph *make_finish(lg_subgraph *f, const lg_derivation *how) {
  terms t;
  int first = f->input_count + (int)how->options[0], count = lg_slot_count(f) - first;
  int *gradients = lg_scratch(count, sizeof(int));
  if (!gradients || !find_terms(f, how, &t)) return NULL;
  for (int i = 0; i < t.product_count; i++) t.sums[t.sum_count + i] = t.products[i]->values[2];
  for (int i = 0; i < count; i++) gradients[i] = lg_slot_value(f, first + i);
  return lg_extract(f->arena, &(lg_part){f->graph, t.sums, gradients, t.sum_count + t.product_count,
                                         count, SIZE_MAX});
}

// Its outputs are the sums' terms, the outputs before `first`, and two factors for each product.
// The totals so far come before its inputs. Half types add up in float32.
static bool apply_step(lg_subgraph *f, const lg_derivation *how, lg_tensor *const *inputs,
                       lg_tensor **outputs) {
  int sum_count = (int)how->options[0];
  if (!lg_subgraph_apply(f, inputs + sum_count, outputs)) return false;
  for (int i = 0; i < sum_count; i++) outputs[i] = lg_plus(inputs[i], lg_widen(outputs[i]));
  for (int i = (int)how->options[1]; i < f->output_count; i += 2)
    outputs[i] = lg_transposed(outputs[i]);
  return true;
}

static lg_subgraph *make_step(lg_subgraph *f, const lg_derivation *how) {
  terms t;
  int first = (int)how->options[0];
  if (!find_terms(f, how, &t)) return NULL;
  int *given = lg_scratch(f->input_count, sizeof(int)), count = t.sum_count;
  int *wanted = lg_scratch(t.sum_count + first + 2 * t.product_count, sizeof(int));
  lg_tensor **examples = lg_input_examples(f, t.sum_count, 0);
  if (!given || !wanted || !examples) return NULL;
  for (int i = 0; i < t.sum_count; i++) {
    const lg_array *type = lg_place_of(f->graph, wanted[i] = t.sums[i])->layout;
    examples[i] =
        lg_placeholder(type->shape, type->ndim, lg_compute_dtype(type->dtype), type->device);
  }
  for (int i = 0; i < f->input_count; i++) given[i] = lg_slot_value(f, i);
  for (int i = 0; i < first; i++) wanted[count++] = lg_slot_value(f, f->input_count + i);
  for (int i = 0; i < 2 * t.product_count; i++) wanted[count++] = t.products[i / 2]->values[i % 2];
  lg_subgraph *split =
      lg_extract(f->arena, &(lg_part){f->graph, given, wanted, f->input_count, count, 0});
  lg_derivation *adding = lg_derivation_new(split, apply_step, t.sum_count, t.sum_count + first);
  return adding ? lg_trace_derivation(split, adding, examples, t.sum_count + f->input_count, count,
                                      false)
                : NULL;
}

// {steps, k, m} and {steps, k, n} give {m, n}.
static lg_tensor *sum_of_products(lg_tensor *a, lg_tensor *b) {
  int64_t rows = a->shape[0] * a->shape[1];
  return lg_matmul(lg_transposed(lg_reshape_to(a, (int64_t[]){rows, a->shape[2]}, 2)),
                   lg_reshape_to(b, (int64_t[]){rows, b->shape[2]}, 2));
}

// Puts the constants' gradients after the `first` others.
static lg_tensor **finish_sums(lg_subgraph *finish, lg_tensor **outputs, int sum_count, int first) {
  lg_tensor **totals = lg_tensor_list(finish->input_count);
  lg_tensor **gradients = lg_tensor_list(first + finish->output_count);
  if (!outputs || !totals || !gradients) return NULL;
  lg_tensor **factors = outputs + sum_count + first;
  for (int i = 0; i < sum_count; i++)
    totals[i] = lg_cast(outputs[i], lg_slot_type(finish, i)->dtype);
  for (int i = sum_count; i < finish->input_count; i++, factors += 2)
    totals[i] = sum_of_products(factors[0], factors[1]);
  memcpy(gradients, outputs + sum_count, first * sizeof(lg_tensor *));
  return lg_subgraph_apply(finish, totals, gradients + first) ? gradients : NULL;
}

void lg_scan_gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_control *forward = rule->params;
  const lg_subgraph *body = forward->body;
  bool *marked = lg_slots_of_rule(rule);
  if (!marked) return;
  for (int i = 0; i < forward->carry_count; i++)
    marked[i] = marked[rule->input_count + i] = body->varies[i];
  bool *is_reached = lg_scratch(rule->input_count, sizeof(bool));
  if (!is_reached || !lg_find_reached(body, marked, is_reached)) return;
  for (int i = forward->carry_count; i < rule->input_count; i++) {
    marked[i] &= is_reached[i];
    if (!marked[i]) gradients[i] = &lg_no_gradient;
  }
  int first_constant = forward->carry_count + forward->xs_count;
  int first = lg_count_marked(marked, first_constant);
  lg_subgraph *backward = lg_backward_of(forward->body, marked);
  lg_derivation *how =
      lg_derivation_new(backward, NULL, first, forward->saving == LG_RECOMPUTE_ALL);
  lg_subgraph *step = lg_derive(backward, how, make_step);
  lg_subgraph *finish = lg_derive(backward, how, make_finish);
  lg_tensor **inputs = step && finish ? lg_tensor_list(step->input_count) : NULL;
  if (!inputs) return;

  int sum_count = step->input_count - backward->input_count, count = sum_count;
  for (int i = 0; i < sum_count; i++) {
    const lg_array *type = lg_slot_type(step, i);
    inputs[i] = lg_constant(&(lg_type){type->shape, type->device, type->ndim, type->dtype}, 0);
  }
  for (int i = 0; i < rule->output_count; i++)
    if (marked[rule->input_count + i]) inputs[count++] = lg_seed(rule, i);
  lg_list_saved(rule, inputs + count);
  lg_control scan = *forward;
  scan.body = step;
  scan.reverse = !forward->reverse;
  scan.carry_count = sum_count + lg_count_marked(marked, forward->carry_count);
  scan.xs_count =
      step->input_count - scan.carry_count -
      lg_count_marked(body->is_saved + first_constant, rule->input_count - first_constant);
  lg_tensor **outputs = lg_apply_control(&scan, inputs);
  lg_give_gradients(rule, marked, finish_sums(finish, outputs, sum_count, first), gradients);
}
