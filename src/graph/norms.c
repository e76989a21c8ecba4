// The rewrite rules that take relu or clamp into the channels-last norm before it, in both passes.
// The norm's own result is then never stored.
#include <string.h>

#include "backend/clamped_primitives.h"
#include "graph/epilogues.h"
#include "ops/formulas/partials.h"
#include "ops/ops.h"

static lg_op forward_op = {.name = "clamped_normalize",
                           .params_size = sizeof(lg_clamped_normalize_params)};
static lg_op gradient_op = {.name = "clamped_normalize_gradient",
                            .params_size = sizeof(lg_clamped_normalize_params)};

enum { X, WEIGHT, BIAS, Y };

// Of a place that has all of a norm's result, in whatever shape.
static lg_graph_node *norm_behind(const lg_sweep *sweep, const lg_place *place) {
  const lg_graph_node *norm = lg_maker_of(sweep, place);
  if (!norm || !lg_runs_kernel(norm, "normalize") || !lg_can_fuse_into(&forward_op, norm))
    return NULL;
  const lg_place *y = &norm->places[Y];
  bool suits = lg_normalizes_nhwc(norm->params, y->layout) && place->buffer == y->buffer &&
               place->offset == 0 && lg_array_size(place->layout) == lg_array_size(y->layout);
  return suits ? (lg_graph_node *)norm : NULL;
}

// The norm whose result the node clamps, element by element as they lie.
static lg_graph_node *clamped_norm(const lg_sweep *sweep, const lg_graph_node *node,
                                   lg_clamped_normalize_params *params) {
  if (!node || !lg_is_plain_map(node) || !lg_read_bounds(node, &params->low, &params->high) ||
      !lg_lie_alike(node->places[0].layout, node->places[node->input_count].layout))
    return NULL;
  lg_graph_node *norm = norm_behind(sweep, &node->places[0]);
  if (norm) params->normalize = *(const lg_normalize_params *)norm->params;
  return norm;
}

// ---- t = normalize(x); u = clamp(t)  ->  u = clamped_normalize(x)

// The sweep runs backwards, so it has not yet reached the norm.
bool lg_rule_fuse_norm_activation(lg_sweep *sweep, lg_graph_node *node) {
  lg_clamped_normalize_params params = {0};
  lg_graph_node *norm = clamped_norm(sweep, node, &params);
  if (!norm || !lg_is_sole_reader(sweep, &node->places[0])) return true;
  norm->op = &forward_op;
  norm->places[Y].buffer = node->places[node->input_count].buffer;
  sweep->is_removed = true;
  return (norm->params = lg_region_copy(&sweep->plan->region, &params, sizeof params));
}

// ---- h = g where t was not clamped; normalize_gradient(h, ...)  ->  clamped_normalize_gradient(g,
// ...)

// If the map is the gradient of that op by its first input, this sorts its places into the op's
// inputs, the seed and the op's value.
static bool is_gradient_of(lg_scalar_op_id op, const lg_graph_node *map, lg_place *sources) {
  const lg_formula *formula = lg_scalar_formula(op);
  const lg_partial *partial = formula ? lg_partial_of(formula, 0) : NULL;
  if (!partial || lg_as_map(map)->formula != partial->formula) return false;
  for (int i = 0; i < map->input_count; i++) sources[partial->sources[i]] = map->places[i];
  return true;
}

// The norm by whose result the map masks `seed`.
static const lg_graph_node *masking_norm(const lg_sweep *sweep, const lg_graph_node *mask,
                                         lg_place *seed, lg_clamped_normalize_params *params) {
  const lg_array *result = mask->places[mask->input_count].layout;
  lg_place s[LG_MAX_ARITY + 2];
  if (is_gradient_of(LG_SCALAR_relu, mask, s)) {
    const lg_graph_node *relu = lg_maker_of(sweep, &s[2]);
    *seed = s[1], params->is_relu = true;
    bool suits = relu && relu->input_count == 1 && !memcmp(&s[2], &relu->places[1], sizeof *s);
    return suits && lg_lie_alike(s[2].layout, result) ? clamped_norm(sweep, relu, params) : NULL;
  }
  if (!is_gradient_of(LG_SCALAR_clamp, mask, s) || !lg_lie_alike(s[0].layout, result) ||
      !lg_read_bound(&s[1], &params->low) || !lg_read_bound(&s[2], &params->high))
    return NULL;
  *seed = s[3];
  return norm_behind(sweep, &s[0]);
}

bool lg_rule_fuse_norm_gradient(lg_sweep *sweep, lg_graph_node *node) {
  if (!lg_runs_kernel(node, "normalize_gradient")) return true;
  const lg_place *given = node->places;
  const lg_graph_node *mask = lg_maker_of(sweep, given);
  if (!mask || !lg_is_plain_map(mask) || !lg_is_sole_reader(sweep, given) || given->offset ||
      !lg_could_run_here(sweep, mask, node))
    return true;
  lg_place seed;
  lg_clamped_normalize_params params = {.normalize = *(const lg_normalize_params *)node->params};
  const lg_graph_node *norm = masking_norm(sweep, mask, &seed, &params);
  if (!norm || norm != lg_maker_of(sweep, &given[3]) || !lg_could_run_here(sweep, norm, node) ||
      !lg_lie_alike(seed.layout, mask->places[mask->input_count].layout))
    return true;
  seed.layout = given->layout;
  lg_place places[] = {seed,     given[1], given[2], given[3], norm->places[BIAS],
                       given[4], given[5], given[6]};
  return lg_replace_node(sweep, node, &gradient_op, &params, places, 5);
}
