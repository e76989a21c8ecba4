// The rewrite rules that give a convolution its epilogue, and let it keep its weight packed. Both
// need a "fused_convolution" kernel.
#include <math.h>
#include <string.h>

#include "graph/epilogues.h"
#include "graph/kept_weights.h"
#include "ops/ops.h"

static lg_op fused_op = {.name = "fused_convolution",
                         .params_size = sizeof(lg_fused_convolution_params)};

// x, the weight, a bias, a norm's three, a residual and the output.
enum { MAX_PLACES = 8 };

typedef struct fusion {
  lg_fused_convolution_params params;
  lg_place places[MAX_PLACES];
  int input_count;
} fusion;

// False unless the node is a convolution that could have an epilogue.
static bool start_fusion(const lg_graph_node *node, fusion *f) {
  bool transposes = lg_runs_kernel(node, "convolution_transpose");
  if (node->op == &fused_op) {
    f->params = *(const lg_fused_convolution_params *)node->params;
  } else if (transposes || lg_runs_kernel(node, "convolution")) {
    if (!lg_can_fuse_into(&fused_op, node)) return false;
    f->params =
        (lg_fused_convolution_params){.convolution = *(const lg_convolution_params *)node->params,
                                      .low = -INFINITY,
                                      .high = INFINITY,
                                      .transposes = transposes,
                                      .bias = node->input_count > 2 ? 2 : 0};
  } else {
    return false;
  }
  f->input_count = node->input_count;
  memcpy(f->places, node->places, node->input_count * sizeof(lg_place));
  return true;
}

// The node keeps its output.
static bool become(lg_sweep *sweep, lg_graph_node *node, fusion *f) {
  f->places[f->input_count] = node->places[node->input_count];
  return lg_replace_node(sweep, node, &fused_op, &f->params, f->places, f->input_count);
}

// ---- t = convolution(x, w)  ->  the same, with w packed only when it has changed

bool lg_rule_keep_packed_weights(lg_sweep *sweep, lg_graph_node *node) {
  fusion f;
  if (node->op == &fused_op || !start_fusion(node, &f)) return true;
  lg_fused_convolution_params *p = &f.params;
  return lg_keep_weight(sweep->plan, &f.places[1], p->convolution.groups, p->transposes,
                        &p->kept) &&
         (!p->kept || become(sweep, node, &f));
}

// ---- t = convolution(x, w); u = map(t, ...)  ->  u = fused_convolution(x, w, ...)

// scaled_difference(x, mean, scale) + shift, which is batch norm with running statistics.
static bool is_norm(const lg_formula *formula) {
  if (formula->input_count != 4 || formula->step_count != 6 || formula->results[0] != 5)
    return false;
  const lg_step *first = &formula->steps[4], *last = first + 1;
  return first->op == LG_SCALAR_scaled_difference &&
         !memcmp(first->args, (int[]){0, 1, 2}, sizeof first->args) && last->op == LG_SCALAR_add &&
         last->args[0] == 4 && last->args[1] == 3;
}

static bool add_norm(fusion *f, const lg_graph_node *node) {
  if (f->params.norm || f->params.residual) return false;
  const lg_array *y = node->places[0].layout;
  f->params.norm = (int8_t)f->input_count;
  for (const lg_place *place = node->places + 1; place < node->places + 4; place++) {
    const lg_array *a = place->layout;
    if (a->dtype != y->dtype || a->ndim < y->ndim - 1 || LG_SIZE(a, 1 - y->ndim) != y->shape[1] ||
        lg_array_size(a) != y->shape[1] || !lg_is_row_major(a))
      return false;
    f->places[f->input_count++] = *place;
  }
  return true;
}

static bool add_residual(fusion *f, const lg_place *residual, const lg_array *y) {
  if (f->params.residual || !lg_lie_alike(residual->layout, y)) return false;
  f->places[f->params.residual = (int8_t)f->input_count++] = *residual;
  return true;
}

// Whether the map, whose input `from` is the convolution's result, is a next step of the epilogue.
static bool add_step(fusion *f, const lg_graph_node *node, int from) {
  const lg_formula *formula = lg_as_map(node)->formula;
  lg_fused_convolution_params *p = &f->params;
  if (p->clamps) return false;
  if (formula == lg_scalar_formula(LG_SCALAR_add))
    return add_residual(f, &node->places[1 - from], node->places[from].layout);
  if (from != 0) return false;
  return is_norm(formula) ? add_norm(f, node)
                          : (p->clamps = lg_read_bounds(node, &p->low, &p->high));
}

// The convolution itself is then dead.
bool lg_rule_fuse_epilogues(lg_sweep *sweep, lg_graph_node *node) {
  if (!lg_is_plain_map(node)) return true;
  LG_EACH_INPUT(input, node) {
    const lg_graph_node *maker = lg_maker_of(sweep, input);
    fusion f;
    if (maker && lg_is_sole_reader(sweep, input) && start_fusion(maker, &f) &&
        !memcmp(input, &maker->places[maker->input_count], sizeof *input) &&
        lg_lie_alike(input->layout, node->places[node->input_count].layout) &&
        lg_could_run_here(sweep, maker, node) && add_step(&f, node, (int)(input - node->places)))
      return become(sweep, node, &f);
  }
  return true;
}
