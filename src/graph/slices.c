// Turns "concat" and "unslice" into writes to parts of their results. These fuse with the maps that
// make the parts, and a slice's gradient is added to a total without the zeros around it.
#include <stdlib.h>
#include <string.h>

#include "graph/plan.h"
#include "ops/ops.h"

typedef struct origin {
  const lg_graph_node *maker;
  int reads;
} origin;

typedef struct pass {
  lg_plan *plan;
  origin *origins;
  const lg_graph_node *node;  // the one being replaced
} pass;

// Its layout is NULL if memory has run out.
static lg_place part_of(const pass *p, lg_place whole, lg_slice_params slice) {
  lg_array layout = *whole.layout;
  int64_t offset = whole.offset + slice.start * LG_STRIDE(&layout, slice.dim);
  LG_SIZE(&layout, slice.dim) = slice.length;
  LG_STRIDE(&layout, slice.dim) *= slice.step;
  return (lg_place){lg_intern_layout(p->plan->graph, &layout), offset, whole.buffer};
}

// The last place is the output.
static bool add_map(const pass *p, lg_op *op, const lg_formula *formula, const lg_place *places) {
  int inputs = formula->input_count;
  for (int i = 0; i <= inputs; i++) {
    if (!places[i].layout) return false;
  }
  const lg_array *output = places[inputs].layout;
  if (lg_array_size(output) == 0) return true;
  lg_plan *plan = p->plan;
  lg_map_params params = {formula, output->device, output->dtype, output->dtype};
  lg_graph_node node = *p->node;
  node.op = op;
  node.params = lg_region_copy(&plan->region, &params, sizeof params);
  node.places = lg_region_copy(&plan->region, places, (inputs + 1) * sizeof *places);
  node.input_count = inputs;
  plan->slots[places[inputs].buffer].written |= op == &lg_write_op;
  return node.params && node.places && LG_PUSH(plan->nodes, node);
}

static bool add_write(const pass *p, lg_place from, lg_slice_params slice) {
  lg_place to = part_of(p, p->node->places[p->node->input_count], slice);
  return add_map(p, &lg_write_op, &lg_identity, (lg_place[]){from, to});
}

static bool lower_concat(const pass *p) {
  lg_slice_params slice = {.dim = ((const lg_concat_params *)p->node->params)->dim, .step = 1};
  LG_EACH_INPUT(input, p->node) {
    slice.length = LG_SIZE(input->layout, slice.dim);
    if (!add_write(p, *input, slice)) return false;
    slice.start += slice.length;
  }
  return true;
}

static bool lower_unslice(const pass *p) {
  lg_slice_params slice = *(const lg_slice_params *)p->node->params;
  int64_t bits = 0, end = slice.step == 1 ? slice.start + slice.length : 0;
  lg_array number = {.data = (char *)&bits, .dtype = LG_INT64};
  lg_place zero = {lg_intern_layout(p->plan->graph, &number), 0, LG_NONE};
  lg_slice_params before = {slice.dim, slice.size, 0, 1, end ? slice.start : 0};
  lg_slice_params after = {slice.dim, slice.size, end, 1, slice.size - end};
  return add_write(p, zero, before) && add_write(p, zero, after) &&
         add_write(p, p->node->places[0], slice);
}

static bool has_fusable_input(const pass *p) {
  LG_EACH_INPUT(input, p->node) {
    const origin *source = &p->origins[input->buffer];
    bool is_fusable = source->maker && lg_as_map(source->maker) && source->reads == 1;
    if (is_fusable && lg_array_size(input->layout)) return true;
  }
  return false;
}

// The "unslice" whose result is this term of a sum, if its input is sure to be as it was.
static const lg_graph_node *unslice_in_sum(const pass *p, int term) {
  const lg_graph_node *node = p->node;
  const lg_map_params *map = lg_as_map(node);
  if (!map || node->op == &lg_write_op || map->formula != lg_row_formula(LG_ROW_add)) return NULL;
  const lg_place *place = &node->places[term], *sum = &node->places[2];
  const lg_graph_node *maker = place->buffer == LG_NONE ? NULL : p->origins[place->buffer].maker;
  if (!maker || !lg_runs_kernel(maker, "unslice")) return NULL;
  bool suits = !memcmp(place, &maker->places[1], sizeof *place) &&
               lg_same_shape(place->layout, sum->layout) && lg_array_size(sum->layout) &&
               !p->plan->slots[maker->places[0].buffer].written;
  LG_EACH_PLACE(other, node) suits &= other->layout->dtype == map->dtype;
  return suits ? maker : NULL;
}

// The copy is usually elided, since a total dies as it is added to.
static bool lower_sum(const pass *p, const lg_graph_node *unslice, lg_place total) {
  lg_place sum = p->node->places[2];
  lg_place part = part_of(p, sum, *(const lg_slice_params *)unslice->params);
  return add_map(p, &lg_map_op, &lg_identity, (lg_place[]){total, sum}) &&
         add_map(p, &lg_write_op, lg_row_formula(LG_ROW_add),
                 (lg_place[]){part, unslice->places[0], part});
}

static bool lower_node(const pass *p) {
  const lg_graph_node *node = p->node;
  for (int term = 1; term >= 0; term--) {
    const lg_graph_node *unslice = unslice_in_sum(p, term);
    if (unslice) return lower_sum(p, unslice, node->places[1 - term]);
  }
  bool is_concat = lg_runs_kernel(node, "concat");
  if (!(is_concat || lg_runs_kernel(node, "unslice")) || !has_fusable_input(p)) {
    return LG_PUSH(p->plan->nodes, *node);
  }
  p->plan->slots[node->places[node->input_count].buffer].whole =
      node->places[node->input_count].layout;
  return is_concat ? lower_concat(p) : lower_unslice(p);
}

bool lg_lower_slices(lg_plan *plan) {
  pass p = {plan, LG_PER_SLOT(plan, origin), NULL};
  if (!p.origins) return false;
  __auto_type nodes = plan->nodes;
  LG_EACH(node, nodes) {
    LG_EACH_INPUT(input, node) {
      if (input->buffer != LG_NONE) p.origins[input->buffer].reads++;
    }
    LG_EACH_OUTPUT(output, node) {
      if (!plan->slots[output->buffer].written) p.origins[output->buffer].maker = node;
    }
  }
  memset(&plan->nodes, 0, sizeof plan->nodes);
  bool ok = true;
  for (p.node = nodes.at; ok && p.node != nodes.at + nodes.count; p.node++) ok = lower_node(&p);
  free(nodes.at);
  free(p.origins);
  return ok;
}
