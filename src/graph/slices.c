// The rewrite rules that turn "concat" and "unslice" into writes to parts of their results. These
// fuse with the maps that make the parts.
#include <string.h>

#include "graph/rewrite.h"
#include "ops/ops.h"

static lg_place result_of(const lg_graph_node *node) { return node->places[node->input_count]; }

// Its layout is NULL if memory has run out.
static lg_place part_of(const lg_sweep *sweep, lg_place whole, lg_slice_params slice) {
  lg_array layout = *whole.layout;
  int64_t offset = whole.offset + slice.start * LG_STRIDE(&layout, slice.dim);
  LG_SIZE(&layout, slice.dim) = slice.length;
  LG_STRIDE(&layout, slice.dim) *= slice.step;
  return (lg_place){lg_intern_layout(sweep->plan->graph, &layout), offset, whole.buffer};
}

// Inserts a map that does part of the work of `replaced`. The last place is the output.
static bool insert_map(lg_sweep *sweep, const lg_graph_node *replaced, lg_op *op,
                       const lg_formula *formula, const lg_place *places) {
  int inputs = formula->input_count;
  for (int i = 0; i <= inputs; i++) {
    if (!places[i].layout) return false;
  }
  const lg_array *output = places[inputs].layout;
  if (lg_array_size(output) == 0) return true;
  lg_plan *plan = sweep->plan;
  lg_map_params params = {formula, output->device, output->dtype, output->dtype};
  lg_graph_node node = *replaced;
  node.op = op;
  node.params = lg_region_copy(&plan->region, &params, sizeof params);
  node.places = lg_region_copy(&plan->region, places, (inputs + 1) * sizeof *places);
  node.input_count = inputs;
  plan->slots[places[inputs].buffer].written |= op == &lg_write_op;
  return node.params && node.places && lg_insert_node(sweep, node);
}

static bool insert_write(lg_sweep *sweep, const lg_graph_node *replaced, lg_place from,
                         lg_slice_params slice) {
  lg_place to = part_of(sweep, result_of(replaced), slice);
  return insert_map(sweep, replaced, &lg_write_op, &lg_identity, (lg_place[]){from, to});
}

// Removes a node that runs `kernel`, if one of its inputs comes from a map and has no other use.
static bool remove_if_fusable(lg_sweep *sweep, const lg_graph_node *node, const char *kernel) {
  if (!lg_runs_kernel(node, kernel) || lg_is_complex(result_of(node).layout->dtype)) return false;
  LG_EACH_INPUT(input, node) {
    const lg_fact *source = &sweep->facts[input->buffer];
    sweep->is_removed |= source->maker && lg_as_map(source->maker) && source->reads == 1 &&
                         lg_array_size(input->layout);
  }
  if (sweep->is_removed) sweep->plan->slots[result_of(node).buffer].whole = result_of(node).layout;
  return sweep->is_removed;
}

// ---- t = concat(a, b) as pairs; u = f(t[first of each])  ->  t = concat(a, b); u = f(a)

// This is how one complex op reads the parts of another's result.
static bool read_source(const lg_sweep *sweep, lg_place *place) {
  const lg_graph_node *maker = place->buffer == LG_NONE ? NULL : sweep->facts[place->buffer].maker;
  if (!maker || !lg_runs_kernel(maker, "concat") || maker->input_count != 2) return true;
  const lg_place *source = &maker->places[place->offset % 2];
  lg_array layout = *place->layout;
  bool suits = LG_SIZE(result_of(maker).layout, -1) == 2 && LG_SIZE(source->layout, -1) == 1 &&
               source->layout->dtype == layout.dtype && lg_is_row_major(result_of(maker).layout) &&
               lg_is_row_major(source->layout) && !sweep->plan->slots[source->buffer].written;
  for (int d = 0; d < layout.ndim; d++) {
    suits &= layout.shape[d] == 1 || layout.strides[d] % 2 == 0;
    layout.strides[d] /= 2;
  }
  if (!suits) return true;
  *place = (lg_place){lg_intern_layout(sweep->plan->graph, &layout),
                      source->offset + place->offset / 2, source->buffer};
  return place->layout;
}

bool lg_rule_unpair(lg_sweep *sweep, lg_graph_node *node) {
  if (!lg_as_map(node) && !lg_runs_kernel(node, "reduce")) return true;
  LG_EACH_INPUT(input, node) {
    if (!read_source(sweep, input)) return false;
  }
  return true;
}

// ---- t = concat(a, b)  ->  t[first part] <- a; t[second part] <- b

bool lg_rule_concat_to_writes(lg_sweep *sweep, lg_graph_node *node) {
  if (!remove_if_fusable(sweep, node, "concat")) return true;
  lg_slice_params slice = {.dim = ((const lg_concat_params *)node->params)->dim, .step = 1};
  LG_EACH_INPUT(input, node) {
    slice.length = LG_SIZE(input->layout, slice.dim);
    if (!insert_write(sweep, node, *input, slice)) return false;
    slice.start += slice.length;
  }
  return true;
}

// ---- t = unslice(a)  ->  t[around the slice] <- 0; t[slice] <- a

bool lg_rule_unslice_to_writes(lg_sweep *sweep, lg_graph_node *node) {
  if (!remove_if_fusable(sweep, node, "unslice")) return true;
  lg_slice_params slice = *(const lg_slice_params *)node->params;
  int64_t bits = 0, end = slice.step == 1 ? slice.start + slice.length : 0;
  lg_array number = {.data = (char *)&bits, .dtype = LG_INT64};
  lg_place zero = {lg_intern_layout(sweep->plan->graph, &number), 0, LG_NONE};
  lg_slice_params before = {slice.dim, slice.size, 0, 1, end ? slice.start : 0};
  lg_slice_params after = {slice.dim, slice.size, end, 1, slice.size - end};
  return insert_write(sweep, node, zero, before) && insert_write(sweep, node, zero, after) &&
         insert_write(sweep, node, node->places[0], slice);
}

// ---- u = total + unslice(a)  ->  u = copy(total); u[slice] <- u[slice] + a

// The "unslice" whose result is this term of a sum, if its input is sure to be as it was.
static const lg_graph_node *unslice_in_sum(const lg_sweep *sweep, const lg_graph_node *node,
                                           int term) {
  const lg_map_params *map = lg_as_map(node);
  if (!map || node->op == &lg_write_op || map->formula != lg_scalar_formula(LG_SCALAR_add))
    return NULL;
  const lg_place *place = &node->places[term], *sum = &node->places[2];
  const lg_graph_node *maker = place->buffer == LG_NONE ? NULL : sweep->facts[place->buffer].maker;
  if (!maker || !lg_runs_kernel(maker, "unslice")) return NULL;
  bool suits = !memcmp(place, &maker->places[1], sizeof *place) &&
               lg_same_shape(place->layout, sum->layout) && lg_array_size(sum->layout) &&
               !sweep->plan->slots[maker->places[0].buffer].written;
  LG_EACH_PLACE(other, node) suits &= other->layout->dtype == map->dtype;
  return suits ? maker : NULL;
}

// The copy is usually elided, since a total dies as it is added to.
bool lg_rule_accumulate_slice(lg_sweep *sweep, lg_graph_node *node) {
  for (int term = 1; term >= 0; term--) {
    const lg_graph_node *unslice = unslice_in_sum(sweep, node, term);
    if (!unslice) continue;
    sweep->is_removed = true;
    lg_place total = node->places[1 - term], sum = result_of(node);
    lg_place part = part_of(sweep, sum, *(const lg_slice_params *)unslice->params);
    return insert_map(sweep, node, &lg_map_op, &lg_identity, (lg_place[]){total, sum}) &&
           insert_map(sweep, node, &lg_write_op, lg_scalar_formula(LG_SCALAR_add),
                      (lg_place[]){part, unslice->places[0], part});
  }
  return true;
}
