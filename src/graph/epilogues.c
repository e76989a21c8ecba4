#include "graph/epilogues.h"

#include <math.h>

#include "backend/numbers.h"
#include "ops/ops.h"

bool lg_can_fuse_into(lg_op *op, const lg_graph_node *node) {
  lg_dtype dtype = node->places[0].layout->dtype;
  return dtype == lg_compute_dtype(dtype) && lg_holds_data(node->device) &&
         lg_op_kernel(op, node->device);
}

bool lg_is_plain_map(const lg_graph_node *node) {
  const lg_map_params *map = lg_as_map(node);
  return map && !(node->op->flags & LG_OP_WRITES) && node->output_count == 1 &&
         map->dtype == node->places[node->input_count].layout->dtype;
}

bool lg_lie_alike(const lg_array *a, const lg_array *b) {
  return a->device == b->device && a->dtype == b->dtype && lg_same_shape(a, b) &&
         lg_same_strides(a, b);
}

bool lg_read_bound(const lg_place *place, double *bound) {
  lg_host_number number;
  if (place->buffer != LG_NONE || !lg_convert_number(place->layout, LG_FLOAT64, &number))
    return false;
  return !isnan(*bound = number.real);
}

bool lg_read_bounds(const lg_graph_node *map, double *low, double *high) {
  const lg_formula *formula = lg_as_map(map)->formula;
  if (formula == lg_scalar_formula(LG_SCALAR_relu)) return *low = 0, *high = INFINITY, true;
  return formula == lg_scalar_formula(LG_SCALAR_clamp) && lg_read_bound(&map->places[1], low) &&
         lg_read_bound(&map->places[2], high);
}

const lg_graph_node *lg_maker_of(const lg_sweep *sweep, const lg_place *place) {
  return place->buffer == LG_NONE ? NULL : sweep->facts[place->buffer].maker;
}

bool lg_is_sole_reader(const lg_sweep *sweep, const lg_place *place) {
  return sweep->facts[place->buffer].reads == 1 &&
         lg_is_temporary(&sweep->plan->slots[place->buffer]);
}

bool lg_could_run_here(const lg_sweep *sweep, const lg_graph_node *earlier,
                       const lg_graph_node *node) {
  LG_EACH_INPUT(input, earlier) {
    if (input->buffer == LG_NONE) continue;
    const lg_fact *fact = &sweep->facts[input->buffer];
    if (fact->version && fact->last_write >= sweep->now - (node - earlier)) return false;
  }
  return true;
}

bool lg_replace_node(lg_sweep *sweep, lg_graph_node *node, lg_op *op, const void *params,
                     const lg_place *places, int input_count) {
  lg_region *region = &sweep->plan->region;
  node->op = op;
  node->params = lg_region_copy(region, params, op->params_size);
  node->places =
      lg_region_copy(region, places, (input_count + node->output_count) * sizeof *places);
  node->input_count = input_count;
  return node->params && node->places;
}
