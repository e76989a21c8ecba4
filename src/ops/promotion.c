// From a formula and its operands to a typed map: promotion, and what some functions ask of theirs.
#include "backend/devices.h"
#include "ops/ops.h"

// As in PyTorch: tensors with dimensions decide the dtype before 0-d tensors, and those before
// numbers, unless the weaker operand is of a higher category.
lg_dtype lg_promote_operands(lg_operand *const *operands, int count) {
  enum { TENSORS, SCALARS, NUMBERS, RANKS };
  lg_dtype best[RANKS] = {LG_BOOL, LG_BOOL, LG_BOOL};
  for (int i = 0; i < count; i++) {
    const lg_operand *x = operands[i];
    int rank = lg_is_number(x) ? NUMBERS : x->ndim ? TENSORS : SCALARS;
    best[rank] = lg_promote(best[rank], rank == NUMBERS ? x->promotes_as : x->dtype);
  }
  lg_dtype dtype = best[TENSORS];
  for (int rank = SCALARS; rank < RANKS; rank++) {
    if (lg_category(best[rank]) <= lg_category(dtype)) continue;
    // A float that becomes complex keeps its precision.
    dtype = lg_is_float(dtype) ? lg_promote(dtype, LG_COMPLEX64) : best[rank];
  }
  return dtype;
}

static int last_op(const lg_formula *formula) { return formula->steps[formula->results[0]].op; }

static bool is_function(const lg_formula *formula, lg_scalar_op_id op) {
  return last_op(formula) == (int)op && formula == lg_scalar_formula(op);
}

static bool divides(const lg_formula *formula) {
  return is_function(formula, LG_SCALAR_remainder) || is_function(formula, LG_SCALAR_fmod) ||
         is_function(formula, LG_SCALAR_floor_divide) ||
         is_function(formula, LG_SCALAR_trunc_divide);
}

static bool check_operands(const lg_formula *formula, lg_operand *const *inputs, lg_dtype dtype) {
  if (formula->kind == LG_KIND_SELECT && lg_promote_operands(inputs, 1) != LG_BOOL)
    return lg_fail("the condition must be bool, not %s",
                   lg_dtype_name(lg_promote_operands(inputs, 1)));
  if (lg_is_inexact(dtype))
    return !formula->needs_integers ||
           lg_fail("bitwise ops need integers or bools, not %s", lg_dtype_name(dtype));
  if (dtype == LG_BOOL &&
      (is_function(formula, LG_SCALAR_sub) || is_function(formula, LG_SCALAR_neg)))
    return lg_fail("not defined for bool; use logical_not or ne");
  if (is_function(formula, LG_SCALAR_pow) && lg_is_number(inputs[1]) &&
      lg_number_value(inputs[1]) < 0)
    return lg_fail("%s cannot be raised to a negative power", lg_dtype_name(dtype));
  if (!divides(formula)) return true;
  static const char BY_ZERO[] = "integer division by zero";
  if (lg_is_number(inputs[1])) return lg_number_value(inputs[1]) != 0 || lg_fail(BY_ZERO);
  return lg_check_none(LG_MAP("b", "b == 0", inputs[1]), formula->name, BY_ZERO);
}

bool lg_plan_map(const lg_formula *formula, lg_operand *const *inputs, int count,
                 lg_map_params *params) {
  if (!formula) return false;
  lg_device *device = NULL;
  for (int i = 0; i < count; i++) {
    if (!inputs[i]) return false;
    if (!device) device = inputs[i]->device;
  }
  if (count != formula->input_count)
    return lg_fail("expected %d operand%s, got %d", formula->input_count,
                   formula->input_count == 1 ? "" : "s", count);
  lg_dtype dtype = lg_promote_operands(inputs, count);
  if (formula->needs_floats && !lg_is_inexact(dtype)) dtype = LG_FLOAT32;
  *params = (lg_map_params){formula, device ? device : lg_cpu_device(), dtype,
                            formula->kind == LG_KIND_TEST ? LG_BOOL : dtype};
  return check_operands(formula, inputs, dtype);
}

// Products are exact at 0 to every order, and have quicker derivatives than a general power.
static const lg_formula *simple_power(double exponent, lg_dtype dtype) {
  if (exponent == 2) return LG_FORMULA("pow", "a", "a * a");
  if (exponent == 3) return LG_FORMULA("pow", "a", "a * a * a");
  if (exponent == 4) return LG_FORMULA("pow", "a", "a * a * (a * a)");
  if (!lg_is_inexact(dtype)) return NULL;
  if (exponent == -1) return LG_FORMULA("pow", "a", "1 / a");
  return NULL;
}

lg_tensor *lg_map(const lg_formula *formula, lg_operand *const *inputs, int count) {
  lg_map_params plan;
  if (!lg_plan_map(formula, inputs, count, &plan)) return NULL;
  if (formula->result_count != 1)
    return LG_FAIL_NULL("expected a formula with one result, not %d", formula->result_count);
  if (is_function(formula, LG_SCALAR_pow) && lg_is_number(inputs[1])) {
    const lg_formula *power = simple_power(lg_number_value(inputs[1]), plan.dtype);
    if (power) return lg_map_as(power, plan.dtype, plan.dtype, plan.device, inputs, 1);
  }
  // Half-precision 0.1 must equal the number 0.1.
  lg_operand *rounded[LG_MAX_OPERANDS];
  if (formula->kind == LG_KIND_TEST && lg_is_narrow_float(plan.dtype)) {
    for (int i = 0; i < count; i++)
      rounded[i] = lg_is_number(inputs[i])
                       ? lg_map_as(&lg_identity, LG_FLOAT64, plan.dtype, plan.device, inputs + i, 1)
                       : inputs[i];
    inputs = rounded;
  }
  return lg_map_as(formula, plan.dtype, plan.result_dtype, plan.device, inputs, count);
}

lg_tensor *lg_map1(const lg_formula *formula, lg_operand *a) { return lg_map(formula, LG_LIST(a)); }

lg_tensor *lg_map2(const lg_formula *formula, lg_operand *a, lg_operand *b) {
  return lg_map(formula, LG_LIST(a, b));
}

lg_tensor *lg_map3(const lg_formula *formula, lg_operand *a, lg_operand *b, lg_operand *c) {
  return lg_map(formula, LG_LIST(a, b, c));
}
