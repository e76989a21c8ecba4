// Helpers for the rules that fuse elementwise ops into the kernel before them, as its epilogue.
#pragma once

#include "backend/nn_primitives.h"
#include "graph/rewrite.h"

// Whether the node's device has the op's kernel, and its dtype is one that rounds no further.
bool lg_can_fuse_into(lg_op *op, const lg_graph_node *node);
// A map with one new result, which has the dtype that it calculates in.
bool lg_is_plain_map(const lg_graph_node *node);
bool lg_lie_alike(const lg_array *a, const lg_array *b);
// False unless it is a number, other than NaN.
bool lg_read_bound(const lg_place *place, double *bound);
// False unless the map is relu, or clamp between such numbers.
bool lg_read_bounds(const lg_graph_node *map, double *low, double *high);

// NULL for a number, and for a buffer that is an input or is written to.
const lg_graph_node *lg_maker_of(const lg_sweep *sweep, const lg_place *place);
bool lg_is_sole_reader(const lg_sweep *sweep, const lg_place *place);
// In a forward sweep that is at `node`: whether the inputs of an earlier one are as they were.
bool lg_could_run_here(const lg_sweep *sweep, const lg_graph_node *earlier,
                       const lg_graph_node *node);
// `places` has the new inputs, and then the node's outputs.
bool lg_replace_node(lg_sweep *sweep, lg_graph_node *node, lg_op *op, const void *params,
                     const lg_place *places, int input_count);
