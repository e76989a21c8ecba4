// The diagonal of square matrices, which no slice or reshape can view for every layout.
#include "ops/ops.h"

static bool infer(lg_call *call) {
  const lg_tensor *x = call->inputs[0];
  if (x->ndim < 2 || x->shape[x->ndim - 1] != x->shape[x->ndim - 2])
    return lg_fail("expected square matrices, got shape %s", LG_SHAPE_TEXT(x));
  return lg_infer(call, 0, x->dtype, x->shape, x->ndim - 1);
}

static void view(const lg_call *call) {
  const lg_tensor *x = call->inputs[0];
  lg_tensor *y = call->outputs[0];
  for (int dim = 0; dim < y->ndim; dim++) y->strides[dim] = x->strides[dim];
  y->strides[y->ndim - 1] += x->strides[y->ndim];
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_type *x = &rule->input_types[0];
  int64_t size = x->shape[x->ndim - 1];
  lg_tensor *spread = lg_unslice(rule->seeds[0], -1, size * size, 0, size + 1);
  gradients[0] = lg_reshape(spread, x->shape, x->ndim);
}

static lg_op diagonal_op = {
    .name = "diagonal", .flags = LG_OP_LINEAR, .infer = infer, .view = view, .gradient = gradient};

lg_tensor *lg_diagonal(lg_tensor *x) { return LG_APPLY(&diagonal_op, NULL, x); }
