// A sparse matrix times a dense one, and the sampled product that is its gradient. The gradient of
// each is made of the two, so they have derivatives of every order.
#include "sparse.h"

#include "backend/sparse_primitives.h"
#include "ops/ops.h"

static lg_op product_op, sampled_op;

static lg_tensor *product(lg_tensor *rows, lg_tensor *columns, lg_tensor *values, lg_tensor *dense,
                          int64_t height) {
  return LG_APPLY(&product_op, &height, rows, columns, values, dense);
}

static lg_tensor *rows_at(const lg_call *call, int matrix, int positions) {
  return lg_index_select(call->inputs[matrix], 1, call->inputs[positions]);
}

static bool infer_product(lg_call *call) {
  const lg_tensor *dense = call->inputs[LG_SPARSE_RIGHT];
  int64_t shape[] = {*(const int64_t *)call->params, dense->shape[1]};
  return lg_infer(call, 0, dense->dtype, shape, 2);
}

static bool product_composite(const lg_call *call) {
  lg_tensor *terms = LG_MAP("a b", "a * b", lg_unsqueeze(call->inputs[LG_SPARSE_LEFT], 2),
                            rows_at(call, LG_SPARSE_RIGHT, LG_SPARSE_COLUMNS));
  if (!terms) return false;
  lg_tensor *rows = lg_broadcast_to(lg_unsqueeze(call->inputs[LG_SPARSE_ROWS], 2), terms->shape, 2);
  lg_type type = lg_type_of(call->outputs[0]);
  return (call->outputs[0] = lg_scatter_add(lg_constant(&type, 0), 1, rows, terms));
}

static void product_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *const *in = rule->inputs, *g = rule->seeds[0];
  if (rule->wanted[2]) gradients[2] = LG_APPLY(&sampled_op, NULL, in[0], in[1], g, in[3]);
  if (rule->wanted[3])
    gradients[3] = product(in[1], in[0], in[2], g, rule->input_types[3].shape[0]);
}

static bool infer_sampled(lg_call *call) {
  return lg_infer(call, 0, call->inputs[LG_SPARSE_LEFT]->dtype, call->inputs[0]->shape, 1);
}

static bool sampled_composite(const lg_call *call) {
  lg_tensor *terms = LG_MAP("a b", "a * b", rows_at(call, LG_SPARSE_LEFT, LG_SPARSE_ROWS),
                            rows_at(call, LG_SPARSE_RIGHT, LG_SPARSE_COLUMNS));
  return (call->outputs[0] = lg_sum(terms, &(int64_t){2}, 1, false));
}

static void sampled_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *const *in = rule->inputs, *g = rule->seeds[0];
  if (rule->wanted[2])
    gradients[2] = product(in[0], in[1], g, in[3], rule->input_types[2].shape[0]);
  if (rule->wanted[3])
    gradients[3] = product(in[1], in[0], g, in[2], rule->input_types[3].shape[0]);
}

#define SHARED_FIELDS                                          \
  .flags = LG_OP_MULTILINEAR, .accepts = lg_accepts_row_major, \
  .keeps = {0, 0, LG_INPUT(0) | LG_INPUT(1) | LG_INPUT(3),     \
            LG_INPUT(0) | LG_INPUT(1) | LG_INPUT(2)}

static lg_op product_op = {.name = "sparse_matmul",
                           .params_size = sizeof(int64_t),
                           .infer = infer_product,
                           .gradient = product_gradient,
                           .composite = product_composite,
                           SHARED_FIELDS};
static lg_op sampled_op = {.name = "sampled_matmul",
                           .infer = infer_sampled,
                           .gradient = sampled_gradient,
                           .composite = sampled_composite,
                           SHARED_FIELDS};

lg_tensor *lg_sparse_matmul(lg_tensor *rows, lg_tensor *columns, lg_tensor *values,
                            lg_tensor *dense, int64_t height) {
  if (!lg_check_tensor(rows) || !lg_check_tensor(columns) || !lg_check_float(values) ||
      !lg_check_same_dtype(values, dense))
    return NULL;
  if (values->ndim != 1 || dense->ndim != 2 || !lg_same_shape(&rows->array, &values->array) ||
      !lg_same_shape(&columns->array, &values->array))
    return LG_FAIL_NULL("expected a row and a column for each value, and a matrix");
  lg_tensor *y = product(lg_cast(rows, LG_INT64), lg_cast(columns, LG_INT64), lg_widen(values),
                         lg_widen(dense), height);
  return lg_cast(y, dense->dtype);
}
