// det and slogdet. The gradient of det is the matrix of cofactors, which exists at singular
// matrices too.
#include <float.h>

#include "ops/linalg/matrices.h"

static lg_tensor *determinant_of(lg_tensor *a) {
  lg_tensor *lu[LG_LU_OUTPUTS];
  return lg_lu(a, false, lu) ? lu[LG_DETERMINANT] : NULL;
}

static lg_tensor *per_matrix(lg_tensor *x) { return lg_unsqueeze(lg_unsqueeze(x, -1), -1); }

// ---- Cofactors, without division

// With a = u diag(s) v^T they are det(u) det(v) u diag(p) v^T, where p[i] is the product of the
// singular values other than s[i].
static bool cofactors_by_svd(const lg_call *call) {
  lg_tensor *svd[4];
  if (!lg_svd_of_tall(call->inputs[0], svd)) return false;
  lg_tensor *before = lg_products_before(svd[1], -1, false);
  lg_tensor *after = lg_products_before(svd[1], -1, true);
  lg_tensor *sign = LG_MAP("u v", "sign(u * v)", determinant_of(svd[0]), determinant_of(svd[2]));
  lg_tensor *others = lg_unsqueeze(LG_MAP("a b", "times(a, b)", before, after), -2);
  call->outputs[0] =
      lg_matmul(LG_MAP("u p sign", "u * p * sign", svd[0], others, per_matrix(sign)), svd[2]);
  return call->outputs[0];
}

static lg_op cofactors_op;

// A determinant is linear in each row, so its derivative along `direction` is a sum of
// determinants, each with one row replaced. The second derivative is symmetric, so this serves both
// modes.
static lg_tensor *cofactors_along(lg_tensor *a, lg_tensor *direction) {
  lg_tensor *replaced = lg_unsqueeze(lg_eye(a, LG_SIZE(a, -1)), -1);
  lg_tensor *each = LG_APPLY(&cofactors_op, NULL,
                             LG_MAP("replaced d a", "where(replaced > 0, d, a)", replaced,
                                    lg_unsqueeze(direction, -3), lg_unsqueeze(a, -3)));
  each = LG_MAP("replaced c", "where(replaced > 0, 0, c)", replaced, each);
  return lg_sum(each, (int64_t[]){-3}, 1, false);
}

static void cofactors_derivative(const lg_rule *rule, lg_tensor **results) {
  results[0] = cofactors_along(rule->inputs[0], rule->seeds[0]);
}

static lg_op cofactors_op = {
    .name = "cofactors",
    .flags = LG_OP_OWN_RULES,
    .infer = lg_infer_like_input,
    .gradient = cofactors_derivative,
    .keeps = {LG_INPUT(0)},
    .tangent = cofactors_derivative,
    .batch = lg_batch_in_front,
    .composite = cofactors_by_svd,
};

// ---- The factorisation

static bool infer_lu(lg_call *call) {
  const lg_tensor *a = call->inputs[0];
  lg_array pivots = a->array;
  LG_SIZE(&pivots, -2) = 1;
  return lg_infer(call, LG_FACTORS, a->dtype, a->shape, a->ndim) &&
         lg_infer(call, LG_PIVOTS, LG_INT32, pivots.shape, pivots.ndim) &&
         lg_infer_per_matrix(call, LG_DETERMINANT, 0, 0, 0) &&
         lg_infer_per_matrix(call, LG_SIGN, 0, 0, 0);
}

// Whether det(a) a^-T, which is much quicker than the cofactors, has accurate derivatives. False
// where values cannot be read, as under vmap and compile.
static bool is_far_from_singular(lg_tensor *const *lu) {
  lg_tensor *factors = lg_detach(lu[LG_FACTORS]);
  if (!factors || lg_numel(factors) == 0) return true;
  bool wide = factors->dtype == LG_FLOAT64;
  lg_tensor *pivots = LG_MAP("pivot", "abs(pivot)", lg_diagonal(factors));
  lg_tensor *margins =
      LG_MAP("least most det ratio tiny", "where(abs(det) < tiny, 0, least) - most * ratio",
             lg_min(pivots, (int64_t[]){-1}, 1, false), lg_max(pivots, (int64_t[]){-1}, 1, false),
             lg_detach(lu[LG_DETERMINANT]), lg_number(wide ? 1e-6 : 1e-3),
             lg_number(wide ? DBL_MIN : FLT_MIN));
  lg_tensor *margin = lg_min(margins, NULL, 0, false);
  double value = 0;
  return margin && lg_has_values(margin) && lg_read(margin, LG_FLOAT64, &value) && value > 0;
}

// Only the determinant is differentiated here. The vjp of "lu_solve" goes straight to `a`, and not
// through the factors.
static void lu_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *a = rule->inputs[0], *g = rule->seeds[LG_DETERMINANT];
  bool log = ((const lg_lu_params *)rule->params)->log;
  if (!g) {
    gradients[0] = lg_constant(&rule->input_types[0], 0);
    return;
  }
  lg_tensor *slopes;
  if (log || is_far_from_singular(rule->outputs)) {
    slopes = lg_lu_solve(a, rule->outputs, lg_eye(a, LG_SIZE(a, -1)), true);
    if (!log) g = LG_MAP("g det", "g * det", g, rule->outputs[LG_DETERMINANT]);
  } else {
    slopes = LG_APPLY(&cofactors_op, NULL, a);
  }
  gradients[0] = LG_MAP("slopes g", "slopes * g", slopes, per_matrix(g));
}

static lg_op lu_op = {
    .name = "lu",
    .params_size = sizeof(lg_lu_params),
    .infer = infer_lu,
    .gradient = lu_gradient,
    .keeps = {LG_INPUT(0) | LG_OUTPUT(LG_FACTORS) | LG_OUTPUT(LG_PIVOTS) |
              LG_OUTPUT(LG_DETERMINANT)},
};

bool lg_lu(lg_tensor *a, bool log, lg_tensor *outputs[LG_LU_OUTPUTS]) {
  return lg_apply(&lu_op, &(lg_lu_params){log}, &a, 1, outputs, LG_LU_OUTPUTS);
}

lg_tensor *lg_det(lg_tensor *a) {
  lg_tensor *matrix = lg_take_matrix(a, true);
  return matrix ? lg_give_back(determinant_of(matrix), a) : NULL;
}
