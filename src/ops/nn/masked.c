// The parts of attention's composite. A masked pair of a query and a key has the weight 0, so in
// both ops and their derivatives, 0 times an infinity or a NaN is 0 ("absorbing").
#include "ops/nn/masked.h"

#include "core/error.h"

// ---- The product

static bool infer_product(lg_call *call) {
  return lg_infer_resized(call, 0, call->inputs[0], -1, LG_SIZE(call->inputs[1], -1));
}

static bool accepts_matrix(const lg_call *call, int input) {
  bool column_major;
  int64_t leading;
  return lg_is_matrix_layout(&call->inputs[input]->array, &column_major, &leading);
}

static void product_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *g = rule->seeds[0];
  if (rule->wanted[0]) gradients[0] = lg_absorbing_matmul(g, lg_transposed(rule->inputs[1]));
  if (rule->wanted[1]) gradients[1] = lg_absorbing_matmul(lg_transposed(rule->inputs[0]), g);
}

static lg_op product_op = {.name = "absorbing_matmul",
                           .flags = LG_OP_MULTILINEAR,
                           .infer = infer_product,
                           .accepts = accepts_matrix,
                           .gradient = product_gradient,
                           .keeps = {LG_INPUT(1), LG_INPUT(0)},
                           .batch = lg_batch_in_front};

lg_tensor *lg_absorbing_matmul(lg_tensor *a, lg_tensor *b) {
  if (!lg_check_float(a) || !lg_check_same_dtype(a, b)) return NULL;
  bool fits = a->ndim >= 2 && a->ndim == b->ndim && LG_SIZE(a, -1) == LG_SIZE(b, -2);
  for (int d = 0; fits && d < a->ndim - 2; d++) fits = a->shape[d] == b->shape[d];
  if (!fits) return LG_FAIL_NULL("cannot multiply %s by %s", LG_SHAPE_TEXT(a), LG_SHAPE_TEXT(b));
  return LG_APPLY(&product_op, NULL, a, b);
}

// ---- The softmax

#define ABSORBING_PRODUCT \
  "where((b == 0) > isfinite(a), 0, a) * where((a == 0) > isfinite(b), 0, b)"

lg_tensor *lg_masked_softmax_gradient(lg_tensor *g, lg_tensor *weights) {
  lg_tensor *terms = LG_MAP("a b", ABSORBING_PRODUCT, weights, g = lg_widen(g));
  lg_tensor *level = lg_reduce(terms, lg_dim_bit(-1), LG_SUM);
  return LG_MAP("a g level", "b = g - level;" ABSORBING_PRODUCT, weights, g, level);
}

// The Jacobian is symmetric, so this is the tangent too.
static void softmax_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = lg_masked_softmax_gradient(rule->seeds[0], rule->outputs[0]);
}

static bool softmax_composite(const lg_call *call) {
  lg_tensor *scores = call->inputs[0];
  call->outputs[0] = LG_MAP("x y", "where(x == -inf, 0, y)", scores, lg_softmax(scores, -1));
  return true;
}

static lg_op softmax_op = {.name = "masked_softmax",
                           .flags = LG_OP_OWN_RULES,
                           .infer = lg_infer_like_input,
                           .gradient = softmax_gradient,
                           .tangent = softmax_gradient,
                           .keeps = {LG_OUTPUT(0)},
                           .batch = lg_batch_in_front,
                           .composite = softmax_composite};

lg_tensor *lg_masked_softmax(lg_tensor *scores) {
  if (!lg_check_float(scores) || !lg_resolve_real_dim(scores, &(int64_t){-1})) return NULL;
  return LG_APPLY(&softmax_op, NULL, scores);
}
