// solve, solve_triangular and inv.
#include <string.h>

#include "ops/linalg/matrices.h"

enum { A, B, FACTORS, PIVOTS };

static bool infer_solution(lg_call *call) {
  const lg_tensor *b = call->inputs[B];
  return lg_infer(call, 0, b->dtype, b->shape, b->ndim);
}

static bool is_dense(const lg_tensor *a, int inner, int outer) {
  return (LG_SIZE(a, inner) == 1 || LG_STRIDE(a, inner) == 1) &&
         (LG_SIZE(a, outer) == 1 || LG_STRIDE(a, outer) == LG_SIZE(a, inner));
}

static bool accepts_triangle(const lg_call *call, int input) {
  return input == B || is_dense(call->inputs[A], -1, -2) || is_dense(call->inputs[A], -2, -1);
}

static bool accepts_factors(const lg_call *call, int input) {
  return input < FACTORS || is_dense(call->inputs[input], -1, -2);
}

static lg_op triangular_op, lu_solve_op;

// With op(a) x = b, the gradient of b solves op(a)^T g_b = g, and the gradient of op(a) is -g_b
// x^T. All of that goes to `a`, and none to its factors.
static void solution_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_solve_params params = *(const lg_solve_params *)rule->params;
  bool triangular = rule->input_count == 2;
  params.transposed ^= 1;
  lg_tensor *inputs[4] = {rule->inputs[A], rule->seeds[0]};
  for (int i = FACTORS; i < rule->input_count; i++) {
    inputs[i] = rule->inputs[i];
    if (rule->wanted[i]) gradients[i] = lg_constant(&rule->input_types[i], 0);
  }
  lg_tensor *of_b =
      lg_apply_one(triangular ? &triangular_op : &lu_solve_op, &params, inputs, rule->input_count);
  if (rule->wanted[B]) gradients[B] = of_b;
  if (!rule->wanted[A]) return;
  lg_tensor *negated = LG_MAP("g", "-g", of_b), *x = rule->outputs[0];
  lg_tensor *of_a = params.transposed ? lg_matmul(negated, lg_transposed(x))
                                      : lg_matmul(x, lg_transposed(negated));
  gradients[A] = triangular ? lg_triangle(of_a, params.upper, !params.unit_diagonal) : of_a;
}

static lg_op triangular_op = {
    .name = "solve_triangular",
    .params_size = sizeof(lg_solve_params),
    .infer = infer_solution,
    .accepts = accepts_triangle,
    .lay_out = lg_lay_out_by_columns,
    .gradient = solution_gradient,
    .keeps = {LG_INPUT(A) | LG_OUTPUT(0), LG_INPUT(A)},
};

#define SYSTEM (LG_INPUT(A) | LG_INPUT(FACTORS) | LG_INPUT(PIVOTS))
static lg_op lu_solve_op = {
    .name = "solve",
    .kernel = "lu_solve",
    .params_size = sizeof(lg_solve_params),
    .infer = infer_solution,
    .accepts = accepts_factors,
    .lay_out = lg_lay_out_by_columns,
    .gradient = solution_gradient,
    .keeps = {SYSTEM | LG_OUTPUT(0), SYSTEM, SYSTEM},
};

// Gives every input the batch sizes that `a` and `b` broadcast to.
static lg_tensor *apply_broadcast(lg_op *op, lg_solve_params params, lg_tensor **inputs,
                                  int count) {
  for (int i = 0; i < count; i++) {
    if (!inputs[i]) return NULL;
  }
  lg_array batch = inputs[A]->array;
  batch.ndim -= 2;
  if (!lg_broadcast_into(&batch, inputs[B]->shape, inputs[B]->ndim - 2)) {
    return LG_FAIL_NULL("the batches of shapes %s and %s do not broadcast",
                        LG_SHAPE_TEXT(inputs[A]), LG_SHAPE_TEXT(inputs[B]));
  }
  // Right-hand sides that share a matrix become columns of one system, so that the matrix gets one
  // gradient for all.
  const lg_tensor *a = inputs[A], *b = inputs[B];
  for (int d = -b->ndim; d < -2 && lg_numel(b) <= INT32_MAX; d++) {
    if (LG_SIZE(b, d) <= 1 || (-d <= a->ndim && LG_SIZE(a, d) != 1)) continue;
    int64_t sides[] = {LG_SIZE(b, d), LG_SIZE(b, -1)};
    inputs[B] = lg_unsqueeze(lg_flatten_dims(lg_move_dim(inputs[B], d, -2), -2, -1), d);
    lg_tensor *x = lg_squeeze(apply_broadcast(op, params, inputs, count), d);
    return lg_move_dim(lg_reshape_last(x, 1, sides, 2), -2, d);
  }
  for (int i = 0; i < count; i++) {
    memcpy(batch.shape + batch.ndim, &LG_SIZE(inputs[i], -2), 2 * sizeof(int64_t));
    inputs[i] = lg_broadcast_to(inputs[i], batch.shape, batch.ndim + 2);
  }
  return lg_apply_one(op, &params, inputs, count);
}

lg_tensor *lg_substitute(lg_tensor *a, lg_tensor *b, lg_solve_params params) {
  return apply_broadcast(&triangular_op, params, LG_LIST(a, b));
}

lg_tensor *lg_lu_solve(lg_tensor *a, lg_tensor *const *lu, lg_tensor *b, bool transposed) {
  return apply_broadcast(&lu_solve_op, (lg_solve_params){.transposed = transposed},
                         LG_LIST(a, b, lg_detach(lu[LG_FACTORS]), lu[LG_PIVOTS]));
}

static bool check_regular(lg_tensor *triangular, const char *caller) {
  lg_tensor *zeros = LG_MAP("pivot", "pivot == 0", lg_diagonal(lg_detach(triangular)));
  return lg_check_status(zeros, caller, "the matrix is singular");
}

static const int64_t ROW[] = {-1}, MATRIX[] = {-2, -1};

static lg_tensor *largest(lg_tensor *x, const int64_t *dims, int count) {
  return lg_max(LG_MAP("x", "abs(x)", x), dims, count, true);
}

// Whether the CPU can see at a glance that every pivot is far above rounding error.
static bool has_clear_pivots(lg_tensor *factors) {
  if (factors->device->backend->kind != LG_CPU || !lg_has_values(factors)) return false;
  lg_tensor *pivots = lg_unsqueeze(lg_diagonal(factors), -1);
  lg_tensor *margins =
      LG_MAP("pivot most ratio", "abs(pivot) - most * ratio", pivots, largest(factors, MATRIX, 2),
             lg_number(factors->dtype == LG_FLOAT64 ? 1e-8 : 1e-3));
  double margin = 0;
  return lg_read(lg_min(margins, NULL, 0, false), LG_FLOAT64, &margin) && margin > 0;
}

// The product a z in float64, where z holds whole numbers of 20 bits. The leading 20 bits of each
// row of `a` give an exact sum (Ozaki et al., 2012), so the result is accurate despite
// cancellation.
static lg_tensor *accurate_product(lg_tensor *a, lg_tensor *z) {
  bool splits = a->dtype == LG_FLOAT64;
  a = lg_cast(a, LG_FLOAT64), z = lg_cast(z, LG_FLOAT64);
  if (!splits) return lg_matmul(a, z);
  lg_tensor *high = LG_MAP("a most", "c = most * 8589934592; (a + c) - c", a, largest(a, ROW, 1));
  return lg_plus(lg_matmul(high, z), lg_matmul(LG_MAP("a high", "a - high", a, high), z));
}

// Rounding seldom leaves a singular matrix an exact pivot of 0, so this tests another way.
// Solutions of a singular system lie along a null vector z, and solving a x = a z then recovers
// none of z. Any other matrix that loses half of z gives no correct digit either. Unlike a bound on
// the condition number, this accepts matrices that are only large or badly scaled.
static lg_tensor *is_singular(lg_tensor *a, lg_tensor *const *lu) {
  lg_tensor *steps = lg_cast(lg_iota_along(-2, LG_SIZE(a, -1), a->device), a->dtype);
  lg_tensor *x = lg_lu_solve(a, lu, LG_MAP("i", "sin(i * sqrt(i + 1))", steps), false);
  lg_tensor *z = LG_MAP("x most", "round(x / most * 1048576)", x, largest(x, MATRIX, 2));
  lg_tensor *again = lg_lu_solve(a, lu, lg_cast(accurate_product(a, z), a->dtype), false);
  return LG_MAP("again z", "logical_and(abs(again - z) > 524288, isfinite(again))", again, z);
}

// A doubtful matrix is factorised in float64, so it counts as singular only at float64's precision.
bool lg_slogdet(lg_tensor *a, lg_tensor *out[2]) {
  lg_tensor *lu[LG_LU_OUTPUTS], *matrix = lg_take_matrix(a, true), *singular = lg_number(0);
  if (!matrix) return false;
  bool is_empty = lg_numel(matrix) == 0;
  bool tries = is_empty || (matrix->device->backend->kind == LG_CPU && lg_has_values(matrix));
  if (tries && !lg_lu(matrix, true, lu)) return false;
  if (!is_empty && !(tries && has_clear_pivots(lg_detach(lu[LG_FACTORS])))) {
    lg_tensor *wide = lg_cast(matrix, LG_FLOAT64), *constant[LG_LU_OUTPUTS];
    if ((!tries || wide != matrix) && !lg_lu(wide, true, lu)) return false;
    for (int i = 0; i < LG_LU_OUTPUTS; i++) constant[i] = lg_detach(lu[i]);
    singular = lg_max(is_singular(lg_detach(wide), constant), MATRIX, 2, false);
  }
  out[0] = lg_give_back(
      LG_MAP("zero sign", "where(zero, 0, sign)", singular, lg_detach(lu[LG_SIGN])), a);
  out[1] = lg_give_back(
      LG_MAP("zero size", "size - where(zero, inf, 0)", singular, lu[LG_DETERMINANT]), a);
  return out[0] && out[1];
}

static lg_tensor *solve_regular(lg_tensor *a, lg_tensor *b, bool transposed, const char *caller) {
  lg_tensor *lu[LG_LU_OUTPUTS], *values = lg_detach(a);
  if (!b || !lg_lu(values, false, lu)) return NULL;
  bool is_regular = lg_numel(a) == 0 || has_clear_pivots(lu[LG_FACTORS]) ||
                    (check_regular(lu[LG_FACTORS], caller) &&
                     lg_check_status(is_singular(values, lu), caller,
                                     "the matrix is singular to working precision"));
  return is_regular ? lg_lu_solve(a, lu, b, transposed) : NULL;
}

// As in PyTorch, `b` holds vectors if it is 1-d, or has the shape of `a` less one dimension.
static bool holds_vectors(const lg_tensor *a, const lg_tensor *b) {
  return b->ndim == 1 ||
         (b->ndim == a->ndim - 1 && !memcmp(a->shape, b->shape, b->ndim * sizeof(int64_t)));
}

// Solves a x = b, or with `left` false x a = b, which is a^T x^T = b^T.
static lg_tensor *solve_system(lg_tensor *a, lg_tensor *b, bool left,
                               const lg_solve_params *triangle) {
  lg_tensor *matrix = lg_take_matrix(a, true);
  if (!matrix || !lg_check_tensor(b) || !lg_check_same_dtype(a, b)) return NULL;
  bool vectors = triangle ? b->ndim == 1 : holds_vectors(a, b);
  if (b->ndim == 0 || LG_SIZE(b, vectors || !left ? -1 : -2) != LG_SIZE(a, -1)) {
    return LG_FAIL_NULL("a matrix of shape %s cannot take a right-hand side of shape %s",
                        LG_SHAPE_TEXT(a), LG_SHAPE_TEXT(b));
  }
  lg_tensor *x = lg_take_matrix(vectors ? lg_unsqueeze(b, -1) : left ? b : lg_transposed(b), false);
  if (!triangle) {
    x = solve_regular(matrix, x, !left, "solve");
  } else if (triangle->unit_diagonal || check_regular(matrix, "solve_triangular")) {
    x = lg_substitute(matrix, x, *triangle);
  } else {
    return NULL;
  }
  return lg_give_back(vectors ? lg_squeeze(x, -1) : left ? x : lg_transposed(x), a);
}

lg_tensor *lg_solve(lg_tensor *a, lg_tensor *b, bool left) {
  return solve_system(a, b, left, NULL);
}

lg_tensor *lg_solve_triangular(lg_tensor *a, lg_tensor *b, bool upper, bool left,
                               bool unitriangular) {
  lg_solve_params params = {.transposed = !left, .upper = upper, .unit_diagonal = unitriangular};
  return solve_system(a, b, left, &params);
}

lg_tensor *lg_inv(lg_tensor *a) {
  lg_tensor *matrix = lg_take_matrix(a, true);
  if (!matrix) return NULL;
  return lg_give_back(solve_regular(matrix, lg_eye(matrix, LG_SIZE(a, -1)), false, "inv"), a);
}
