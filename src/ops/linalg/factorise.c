// cholesky, qr, svd and eigh.
#include "ops/linalg/matrices.h"

// Exact for a symmetric matrix. Rules may then take their input, and its tangent, as symmetric.
static lg_tensor *take_symmetric(lg_tensor *a) {
  a = lg_take_matrix(a, true);
  return LG_MAP("a mirror", "a + (mirror - a) / 2", a, lg_transposed(a));
}

static const char NO_CONVERGENCE[] =
    "the matrix holds NaN or inf, or the iteration did not converge";

static bool give_back_all(lg_tensor **out, int count, const lg_tensor *a) {
  for (int i = 0; i < count; i++) {
    out[i] = lg_give_back(out[i], a);
    if (!out[i]) return false;
  }
  return true;
}

// a^T b
static lg_tensor *project(lg_tensor *a, lg_tensor *b) { return lg_matmul(lg_transposed(a), b); }

// b a^-1, or b a^-T
static lg_tensor *divide_right(lg_tensor *b, lg_tensor *a, bool upper, bool transposed) {
  lg_solve_params params = {.transposed = !transposed, .upper = upper};
  return lg_transposed(lg_substitute(a, lg_transposed(b), params));
}

// ---- cholesky

static bool infer_cholesky(lg_call *call) {
  return lg_infer_like_input(call) && lg_infer_status(call, 1);
}

// l^-T p l^-1, where p is the lower triangle of l^T g with its diagonal halved.
static void cholesky_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *l = lg_triangle(rule->outputs[0], false, true);
  lg_tensor *p =
      LG_MAP("x offset", "where(offset < 0, x, where(offset > 0, 0, x / 2))",
             project(l, lg_seed(rule, 0)), lg_diagonal_offsets(l, LG_SIZE(rule->outputs[0], -1)));
  gradients[0] =
      divide_right(lg_substitute(l, p, (lg_solve_params){.transposed = true}), l, false, false);
}

static lg_op cholesky_op = {
    .name = "cholesky",
    .infer = infer_cholesky,
    .lay_out = lg_lay_out_by_columns,
    .gradient = cholesky_gradient,
    .keeps = {LG_OUTPUT(0)},
};

lg_tensor *lg_cholesky(lg_tensor *a, bool upper) {
  lg_tensor *out[2];
  if (!lg_apply(&cholesky_op, NULL, LG_LIST(take_symmetric(a)), out, 2)) return NULL;
  // Libraries let NaN and inf through, but any reaches the diagonal.
  lg_tensor *faults = LG_MAP("status l", "logical_or(status, isfinite(l) == 0)",
                             lg_unsqueeze(out[1], -1), lg_diagonal(lg_detach(out[0])));
  if (!lg_check_status(faults, "cholesky",
                       "the matrix is not positive definite, or holds NaN or inf"))
    return NULL;
  return lg_give_back(lg_triangle(upper ? lg_transposed(out[0]) : out[0], upper, true), a);
}

// ---- qr

static bool infer_qr(lg_call *call) {
  int64_t n = LG_SIZE(call->inputs[0], -1);
  return lg_infer_like_input(call) && lg_infer_per_matrix(call, 1, 2, n, n);
}

// (g_q + q x) r^-T, where x is r g_r^T - g_q^T q with its lower triangle mirrored.
static void qr_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *q = rule->outputs[0], *r = lg_triangle(rule->outputs[1], true, true);
  lg_tensor *of_q = rule->seeds[0], *of_r = rule->seeds[1];
  lg_tensor *x = LG_MAP("a b", "a - b", of_r ? lg_matmul(r, lg_transposed(of_r)) : lg_integer(0),
                        of_q ? project(of_q, q) : lg_integer(0));
  x = LG_MAP("x mirror offset", "where(offset <= 0, x, mirror)", x, lg_transposed(x),
             lg_diagonal_offsets(q, LG_SIZE(q, -1)));
  x = lg_matmul(q, x);
  gradients[0] = divide_right(of_q ? lg_plus(x, of_q) : x, r, true, true);
}

static lg_op qr_op = {
    .name = "qr",
    .infer = infer_qr,
    .lay_out = lg_lay_out_by_columns,
    .gradient = qr_gradient,
    .keeps = {LG_OUTPUT(0) | LG_OUTPUT(1)},
};

// A wide matrix has the q of its leading square.
bool lg_qr(lg_tensor *a, lg_tensor *out[2]) {
  lg_tensor *matrix = lg_take_matrix(a, false);
  if (!matrix) return false;
  int64_t m = LG_SIZE(a, -2), n = LG_SIZE(a, -1);
  lg_tensor *tall = m < n ? lg_take_range(matrix, -1, 0, m, 1) : matrix;
  if (!lg_apply(&qr_op, NULL, &tall, 1, out, 2)) return false;
  out[1] = lg_triangle(out[1], true, true);
  if (m < n) {
    out[1] = lg_cat(LG_LIST(out[1], project(out[0], lg_take_range(matrix, -1, m, n - m, 1))), -1);
  }
  return give_back_all(out, 2, a);
}

// ---- svd and eigh

// A row with an element for each singular value or eigenvalue, which is not 0 if that value or its
// vectors have any gradient. The vectors of seed `i` run along `dims[i]`, which is 0 for the
// values' own seed.
static lg_tensor *usage(const lg_rule *rule, const int64_t *dims, int count) {
  lg_tensor *used = lg_integer(0);
  for (int i = 0; i < count; i++) {
    if (!rule->seeds[i]) continue;
    lg_tensor *g = LG_MAP("g", "abs(g)", lg_detach(rule->seeds[i]));
    if (dims[i]) g = lg_sum(g, &dims[i], 1, false);
    used = LG_MAP("used g", "used + g", used, lg_unsqueeze(g, -2));
  }
  return used;
}

// Vectors whose values tie have no derivative. That gives NaN, unless they are not used at all.
static lg_tensor *over_gap(lg_tensor *x, lg_tensor *gap, lg_tensor *used) {
  return LG_MAP("x gap used", "where((gap == 0) * (used != 0), 0 / 0, times(x, 1 / gap))", x, gap,
                used);
}

// The rotation term in the vjp of eigh and svd: (v^T g - g^T v)[i][j] / (values[j] - values[i]),
// with 0 on the diagonal.
static lg_tensor *turning(lg_tensor *projected, lg_tensor *values, lg_tensor *used) {
  if (!values) return NULL;
  lg_tensor *gaps =
      LG_MAP("column row offset", "where(offset == 0, 1, column - row)", lg_unsqueeze(values, -2),
             lg_unsqueeze(values, -1), lg_diagonal_offsets(values, LG_SIZE(values, -1)));
  return over_gap(LG_MAP("x mirror", "x - mirror", projected, lg_transposed(projected)), gaps,
                  lg_plus(used, lg_transposed(used)));
}

// The gradient of the values on a diagonal, or the number 0.
static lg_tensor *on_diagonal(lg_tensor *g) {
  if (!g) return lg_integer(0);
  return LG_MAP("g offset", "where(offset == 0, g, 0)", lg_unsqueeze(g, -2),
                lg_diagonal_offsets(g, LG_SIZE(g, -1)));
}

static bool infer_svd(lg_call *call) {
  int64_t n = LG_SIZE(call->inputs[0], -1);
  return lg_infer_like_input(call) && lg_infer_per_matrix(call, 1, 1, n, 0) &&
         lg_infer_per_matrix(call, 2, 2, n, n) && lg_infer_status(call, 3);
}

static void svd_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *u = rule->outputs[0], *s = rule->outputs[1], *vt = rule->outputs[2];
  lg_tensor *of_u = rule->seeds[0], *of_vt = rule->seeds[2], *zero = lg_integer(0);
  lg_tensor *along_u = of_u ? project(u, of_u) : NULL, *inner = on_diagonal(rule->seeds[1]);
  lg_tensor *column = lg_unsqueeze(s, -2), *used = NULL;
  if (of_u || of_vt) {
    used = usage(rule, (int64_t[]){-2, 0, -1}, 3);
    // The gap between squares is taken in two factors, since the squares may overflow.
    inner = LG_MAP("d left right column row offset",
                   "d + times(times(left, column) + times(right, row), "
                   "1 / where(offset == 0, 1, column + row))",
                   inner, of_u ? turning(along_u, s, used) : zero,
                   of_vt ? turning(lg_matmul(vt, lg_transposed(of_vt)), s, used) : zero, column,
                   lg_unsqueeze(s, -1), lg_diagonal_offsets(s, LG_SIZE(s, -1)));
  }
  lg_tensor *left = lg_matmul(u, inner);
  if (of_u && LG_SIZE(u, -2) > LG_SIZE(u, -1)) {
    lg_tensor *beyond = LG_MAP("g within", "g - within", of_u, lg_matmul(u, along_u));
    left = lg_plus(left, over_gap(beyond, column, used));
  }
  gradients[0] = lg_matmul(left, vt);
}

static lg_op svd_op = {
    .name = "svd",
    .infer = infer_svd,
    .lay_out = lg_lay_out_by_columns,
    .gradient = svd_gradient,
    .keeps = {LG_OUTPUT(0) | LG_OUTPUT(1) | LG_OUTPUT(2)},
};

bool lg_svd_of_tall(lg_tensor *a, lg_tensor *outputs[4]) {
  return lg_apply(&svd_op, NULL, &a, 1, outputs, 4);
}

bool lg_svd(lg_tensor *a, lg_tensor *out[3]) {
  lg_tensor *matrix = lg_take_matrix(a, false), *parts[4];
  if (!matrix) return false;
  bool wide = LG_SIZE(a, -2) < LG_SIZE(a, -1);
  if (!lg_svd_of_tall(wide ? lg_transposed(matrix) : matrix, parts) ||
      !lg_check_status(parts[3], "svd", NO_CONVERGENCE)) {
    return false;
  }
  out[0] = wide ? lg_transposed(parts[2]) : parts[0];
  out[1] = parts[1];
  out[2] = wide ? lg_transposed(parts[0]) : parts[2];
  return give_back_all(out, 3, a);
}

static bool infer_eigh(lg_call *call) {
  int64_t n = LG_SIZE(call->inputs[0], -1);
  return lg_infer_per_matrix(call, 0, 1, n, 0) && lg_infer_per_matrix(call, 1, 2, n, n) &&
         lg_infer_status(call, 2);
}

static void eigh_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *vectors = rule->outputs[1], *inner = on_diagonal(rule->seeds[0]);
  if (rule->seeds[1]) {
    inner = LG_MAP("d turn", "d + turn / 2", inner,
                   turning(project(vectors, rule->seeds[1]), rule->outputs[0],
                           usage(rule, (int64_t[]){0, -2}, 2)));
  }
  gradients[0] = lg_matmul(lg_matmul(vectors, inner), lg_transposed(vectors));
}

static lg_op eigh_op = {
    .name = "eigh",
    .infer = infer_eigh,
    .lay_out = lg_lay_out_by_columns,
    .gradient = eigh_gradient,
    .keeps = {LG_OUTPUT(0) | LG_OUTPUT(1)},
};

bool lg_eigh(lg_tensor *a, lg_tensor *out[2]) {
  lg_tensor *parts[3];
  if (!lg_apply(&eigh_op, NULL, LG_LIST(take_symmetric(a)), parts, 3) ||
      !lg_check_status(parts[2], "eigh", NO_CONVERGENCE)) {
    return false;
  }
  out[0] = parts[0], out[1] = parts[1];
  return give_back_all(out, 2, a);
}
