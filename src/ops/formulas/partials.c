// Reverse mode over the steps of a formula, from the partials in the table.
#include "ops/formulas/partials.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "core/object.h"

enum { NO_GRADIENT = -2 };

// Whether step `i` only selects or negates the seed, and so is 0 where that is.
static bool only_routes(const lg_builder *builder, int i, int seed) {
  const lg_step *step = &builder->steps[i];
  if (step->op == LG_SCALAR_neg) return only_routes(builder, step->args[0], seed);
  if (step->op == LG_SCALAR_where)
    return only_routes(builder, step->args[1], seed) && only_routes(builder, step->args[2], seed);
  return i == seed || lg_is_constant_step(builder, i, 0);
}

static const lg_formula *tangent_formula(lg_builder *builder, int seed, int result, int *sources) {
  if (!only_routes(builder, result, seed))
    result = lg_build_binary(builder, LG_SCALAR_mask_tangent, seed, result);
  return result == LG_NO_STEP ? NULL : lg_builder_finish(builder, NULL, &result, 1, sources, false);
}

static const lg_partial *store_partial(const lg_formula *formula, int input, lg_builder *builder,
                                       int result) {
  lg_partial *partial = result == LG_NO_STEP ? NULL : lg_calloc(1, sizeof *partial);
  if (!partial) return NULL;
  bool made = true;
  if (result == lg_seed_source(formula)) {
    *partial = (lg_partial){&lg_identity, &lg_identity, {result}};
  } else if (result != NO_GRADIENT) {
    partial->formula = lg_builder_finish(builder, NULL, &result, 1, partial->sources, false);
    partial->tangent = tangent_formula(builder, lg_seed_source(formula), result, partial->sources);
    made = partial->formula && partial->tangent;
  }
  const lg_partial *earlier = NULL;
  if (made && atomic_compare_exchange_strong(&formula->partials[input], &earlier, partial))
    return partial;
  free(partial);
  return earlier;
}

// Repeats the formula's steps in `builder`, and gives each one's place there. The result is known
// already, so it is an input.
static bool repeat_steps(const lg_formula *formula, lg_builder *builder, int *values) {
  for (int i = 0; i < formula->step_count; i++) {
    const lg_step *step = &formula->steps[i];
    int args[LG_MAX_ARITY] = {0};
    for (int k = 0; step->op >= 0 && k < lg_scalar_ops[step->op].input_count; k++)
      args[k] = values[step->args[k]];
    if (step->op == LG_STEP_INPUT)
      values[i] = i;
    else if (step->op == LG_STEP_CONSTANT)
      values[i] = lg_build_constant(builder, step->constant);
    else if (i == formula->results[0])
      values[i] = lg_value_source(formula);
    else
      values[i] = lg_build_op(builder, step->op, args);
    if (values[i] == LG_NO_STEP) return false;
  }
  return true;
}

// Adds what step `i` passes back to its arguments.
static bool pass_back(const lg_formula *formula, int i, lg_builder *builder, const int *values,
                      const bool *varies, int *gradients) {
  const lg_step *step = &formula->steps[i];
  const lg_scalar_op *op = &lg_scalar_ops[step->op];
  lg_names names = {2, {{"g", 1, gradients[i]}, {"y", 1, values[i]}}};
  for (int k = 0; k < op->input_count; k++)
    names.names[names.count++] = (lg_name){&"abc"[k], 1, values[step->args[k]]};
  int parts[LG_MAX_OPERANDS], count = lg_parse_into(builder, op->partials, &names, parts);
  if (count != op->input_count) return count && lg_fail("%s lacks a partial", op->name);
  for (int k = 0; k < count; k++) {
    int *sum = &gradients[step->args[k]];
    if (!varies[step->args[k]] || lg_is_constant_step(builder, parts[k], 0)) continue;
    *sum = *sum == NO_GRADIENT ? parts[k] : lg_build_binary(builder, LG_SCALAR_add, *sum, parts[k]);
    if (*sum == LG_NO_STEP) return false;
  }
  return true;
}

static const lg_partial *derive(const lg_formula *formula, int input) {
  int values[LG_MAX_STEPS] = {0}, gradients[LG_MAX_STEPS];
  bool varies[LG_MAX_STEPS] = {0};
  lg_builder *builder = lg_builder_new(formula->input_count + 2);
  if (!builder || !repeat_steps(formula, builder, values)) return NULL;
  for (int i = 0; i < LG_MAX_STEPS; i++) gradients[i] = NO_GRADIENT;
  varies[input] = true;
  for (int i = formula->input_count; i < formula->step_count; i++) {
    const lg_step *step = &formula->steps[i];
    if (step->op < 0 || lg_scalar_ops[step->op].kind == LG_KIND_TEST) continue;
    for (int k = 0; k < lg_scalar_ops[step->op].input_count; k++)
      varies[i] |= varies[step->args[k]];
  }
  gradients[formula->results[0]] = lg_seed_source(formula);
  for (int i = formula->step_count - 1; i >= formula->input_count; i--)
    if (varies[i] && gradients[i] != NO_GRADIENT &&
        !pass_back(formula, i, builder, values, varies, gradients))
      return NULL;
  return store_partial(formula, input, builder, gradients[input]);
}

const lg_partial *lg_partial_of(const lg_formula *formula, int input) {
  const lg_partial *partial = atomic_load(&formula->partials[input]);
  if (partial) return partial;
  size_t mark = lg_pool_mark();
  partial = derive(formula, input);
  lg_pool_drain(mark);
  return partial;
}

bool lg_give_partials(const lg_formula *formula, const char *inputs, const char *text) {
  lg_names names = {0};
  lg_builder *builder = lg_builder_new(formula->input_count + 2);
  if (!builder || !lg_parse_names(inputs, &names)) return false;
  int slopes[LG_MAX_OPERANDS], count = lg_parse_into(builder, text, &names, slopes);
  if (count != formula->input_count)
    return count &&
           lg_fail("expected a partial for each of %d inputs, got %d", formula->input_count, count);
  for (int i = 0; i < count; i++) {
    int result = lg_is_constant_step(builder, slopes[i], 0)
                     ? NO_GRADIENT
                     : lg_build_binary(builder, LG_SCALAR_mul, lg_seed_source(formula), slopes[i]);
    if (!store_partial(formula, i, builder, result)) return false;
  }
  return true;
}
