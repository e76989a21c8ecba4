// The rewrite rules that give a convolution or a matrix product its epilogue, and let it keep its
// weight packed. They need the kernels "fused_convolution" and "fused_product".
#include <math.h>
#include <string.h>

#include "graph/epilogues.h"
#include "graph/kept_weights.h"
#include "ops/ops.h"

static lg_op convolution_op = {.name = "fused_convolution",
                               .params_size = sizeof(lg_epilogue_params)};
static lg_op product_op = {.name = "fused_product", .params_size = sizeof(lg_epilogue_params)};

// A smaller product is in the first cache anyway. One of more rows repays packing at each call.
enum { MIN_PRODUCT_ELEMENTS = 2048, MAX_KEPT_ROWS = 256 };

// x, the weight, a bias, a norm's three, a residual and the output.
enum { MAX_PLACES = 8 };

typedef struct fusion {
  lg_op *op;
  lg_epilogue_params params;
  lg_place places[MAX_PLACES];
  int input_count;
} fusion;

static bool is_fused(const lg_graph_node *node) {
  return node->op == &convolution_op || node->op == &product_op;
}

// Whether it has one number for each of `channels`, side by side, along dimension `dim` of y.
static bool is_by_channel(const lg_array *a, const lg_array *y, int dim, int64_t channels) {
  return a->device && a->dtype == y->dtype && a->ndim >= -dim && y->ndim >= -dim &&
         LG_SIZE(a, dim) == channels && LG_SIZE(y, dim) == channels &&
         lg_array_size(a) == channels && lg_is_row_major(a);
}

static bool start_product(const lg_graph_node *node, fusion *f) {
  const lg_array *y = node->places[node->input_count].layout;
  f->op = &product_op, f->params.transposes = lg_runs_kernel(node, "linear");
  if (y->ndim != 2 || lg_array_size(y) < MIN_PRODUCT_ELEMENTS || y->shape[1] == 1 ||
      node->places[1].layout->dtype != y->dtype)
    return false;
  if (!f->params.transposes) return true;
  double number;
  if (lg_read_bound(&node->places[2], &number) && number == 0) return true;
  f->params.bias = 2;
  return is_by_channel(node->places[2].layout, y, -1, y->shape[1]);
}

// False unless the node could have an epilogue.
static bool start_fusion(const lg_graph_node *node, fusion *f) {
  bool transposes = lg_runs_kernel(node, "convolution_transpose");
  f->params = (lg_epilogue_params){.low = -INFINITY, .high = INFINITY};
  if (is_fused(node)) {
    f->op = node->op, f->params = *(const lg_epilogue_params *)node->params;
  } else if (transposes || lg_runs_kernel(node, "convolution")) {
    f->op = &convolution_op, f->params.convolution = *(const lg_convolution_params *)node->params;
    f->params.transposes = transposes, f->params.bias = node->input_count > 2 ? 2 : 0;
  } else if (!(lg_runs_kernel(node, "matmul") || lg_runs_kernel(node, "linear")) ||
             !start_product(node, f)) {
    return false;
  }
  f->input_count = node->input_count;
  memcpy(f->places, node->places, node->input_count * sizeof(lg_place));
  return lg_can_fuse_into(f->op, node);
}

// The node keeps its output.
static bool become(lg_sweep *sweep, lg_graph_node *node, fusion *f) {
  f->places[f->input_count] = node->places[node->input_count];
  return lg_replace_node(sweep, node, f->op, &f->params, f->places, f->input_count);
}

// ---- t = convolution(x, w)  ->  the same, with w packed only when it has changed

bool lg_rule_keep_packed_weights(lg_sweep *sweep, lg_graph_node *node) {
  fusion f;
  if (is_fused(node) || !start_fusion(node, &f)) return true;
  if (f.op == &product_op && f.places[0].layout->shape[0] > MAX_KEPT_ROWS) return true;
  lg_epilogue_params *p = &f.params;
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

// Adds the inputs of a norm, or a shift alone. Their last is the shift.
static bool add_by_channel(fusion *f, const lg_place *places, int count, const lg_array *y) {
  if (f->params.shift || f->params.residual) return false;
  bool is_product = f->op == &product_op;
  int64_t channels = is_product ? f->places[1].layout->shape[!f->params.transposes] : y->shape[1];
  for (int i = 0; i < count; i++) {
    if (!is_by_channel(places[i].layout, y, is_product ? -1 : 1 - y->ndim, channels)) return false;
  }
  f->params.norm = (int8_t)(count > 1 ? f->input_count : 0);
  for (int i = 0; i < count; i++) f->places[f->params.shift = (int8_t)f->input_count++] = places[i];
  return true;
}

static bool add_residual(fusion *f, const lg_place *residual, const lg_array *y) {
  if (f->params.residual || !lg_lie_alike(residual->layout, y)) return false;
  f->places[f->params.residual = (int8_t)f->input_count++] = *residual;
  return true;
}

// Whether the map, whose input `from` is the kernel's result, is a next step of the epilogue.
static bool add_step(fusion *f, const lg_graph_node *node, int from) {
  const lg_formula *formula = lg_as_map(node)->formula;
  lg_epilogue_params *p = &f->params;
  if (p->clamps) return false;
  const lg_array *y = node->places[from].layout;
  if (formula == lg_scalar_formula(LG_SCALAR_add))
    return add_residual(f, &node->places[1 - from], y) ||
           add_by_channel(f, &node->places[1 - from], 1, y);
  if (from != 0) return false;
  return is_norm(formula) ? add_by_channel(f, node->places + 1, 3, y)
                          : (p->clamps = lg_read_bounds(node, &p->low, &p->high));
}

// A product's rows may have been split into several dimensions.
static bool is_whole_result(const fusion *f, const lg_place *input, const lg_place *result) {
  if (f->op != &product_op) return !memcmp(input, result, sizeof *input);
  return input->offset == result->offset && lg_is_row_major(input->layout) &&
         input->layout->dtype == result->layout->dtype &&
         lg_array_size(input->layout) == lg_array_size(result->layout);
}

// The kernel's own node is then dead.
bool lg_rule_fuse_epilogues(lg_sweep *sweep, lg_graph_node *node) {
  if (!lg_is_plain_map(node)) return true;
  LG_EACH_INPUT(input, node) {
    const lg_graph_node *maker = lg_maker_of(sweep, input);
    fusion f;
    if (maker && lg_is_sole_reader(sweep, input) && start_fusion(maker, &f) &&
        is_whole_result(&f, input, &maker->places[maker->input_count]) &&
        lg_lie_alike(input->layout, node->places[node->input_count].layout) &&
        lg_could_run_here(sweep, maker, node) && add_step(&f, node, (int)(input - node->places)))
      return become(sweep, node, &f);
  }
  return true;
}
