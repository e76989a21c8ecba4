// The pseudo-inverse's derivatives at constant rank (Golub and Pereyra, 1973). They hold where
// singular values are equal, and those of the SVD that gives its value do not.
#include "ops/linalg/matrices.h"

static bool infer(lg_call *call) {
  const lg_tensor *inverse = call->inputs[1];
  return lg_infer(call, 0, inverse->dtype, inverse->shape, inverse->ndim);
}

static bool composite(const lg_call *call) {
  return (call->outputs[0] = lg_row_major_copy(call->inputs[1]));
}

// (1 - a p) g^T p p^T + p^T k (1 - p a) - p^T k^T, where k is p g^T. For a tall matrix, no product
// is larger than it is.
static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *a = rule->inputs[0], *p = rule->outputs[0], *g = lg_transposed(rule->seeds[0]);
  lg_tensor *k = lg_matmul(p, g), *gram = lg_matmul(p, lg_transposed(p));
  lg_tensor *inner = LG_MAP("k mirror kept", "k - kept - mirror", k, lg_transposed(k),
                            lg_matmul(k, lg_matmul(p, a)));
  lg_tensor *outside = LG_MAP("a b", "a - b", g, lg_matmul(a, k));
  gradients[0] = lg_plus(lg_matmul(outside, gram), lg_matmul(lg_transposed(p), inner));
}

static lg_op pinv_op = {.name = "pinv",
                        .flags = LG_OP_OWN_RULES,
                        .infer = infer,
                        .gradient = gradient,
                        .keeps = {LG_INPUT(0) | LG_OUTPUT(0)},
                        .batch = lg_batch_in_front,
                        .composite = composite};

lg_tensor *lg_as_pinv_of(lg_tensor *a, lg_tensor *inverse) {
  return LG_APPLY(&pinv_op, NULL, a, lg_detach(inverse));
}
