#include "ops/formulas/builder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/object.h"

lg_builder *lg_builder_new(int input_count) {
  lg_builder *builder = lg_scratch(1, sizeof *builder);
  if (!builder) return NULL;
  builder->input_count = builder->step_count = input_count;
  for (int i = 0; i < input_count; i++) builder->steps[i].op = LG_STEP_INPUT;
  return builder;
}

static int arity(const lg_step *step) {
  return step->op < 0 ? 0 : lg_scalar_ops[step->op].input_count;
}

static bool same_step(const lg_step *a, const lg_step *b) {
  return a->op == b->op && memcmp(a->args, b->args, sizeof a->args) == 0 &&
         a->constant == b->constant && !signbit(a->constant) == !signbit(b->constant);
}

static int add_step(lg_builder *builder, const lg_step *step) {
  for (int i = builder->input_count; i < builder->step_count; i++)
    if (same_step(&builder->steps[i], step)) return i;
  if (builder->step_count == LG_MAX_STEPS) {
    lg_fail("an expression has at most %d steps", LG_MAX_STEPS);
    return LG_NO_STEP;
  }
  builder->steps[builder->step_count] = *step;
  return builder->step_count++;
}

int lg_build_constant(lg_builder *builder, double value) {
  return add_step(builder, &(lg_step){.op = LG_STEP_CONSTANT, .constant = value});
}

bool lg_is_constant_step(const lg_builder *builder, int step, double value) {
  return step != LG_NO_STEP && builder->steps[step].op == LG_STEP_CONSTANT &&
         builder->steps[step].constant == value;
}

int lg_build_binary(lg_builder *builder, lg_scalar_op_id op, int a, int b) {
  return lg_build_op(builder, op, (int[LG_MAX_ARITY]){a, b});
}

int lg_build_op(lg_builder *builder, int op, const int *args) {
  lg_step step = {.op = op};
  for (int i = 0; i < arity(&step); i++)
    if ((step.args[i] = args[i]) == LG_NO_STEP) return LG_NO_STEP;
  const lg_step *first = &builder->steps[args[0]];
  if (op == LG_SCALAR_neg && first->op == LG_STEP_CONSTANT)
    return lg_build_constant(builder, -first->constant);
  if (op == LG_SCALAR_pow && lg_is_constant_step(builder, args[1], 2))
    return lg_build_binary(builder, LG_SCALAR_mul, args[0], args[0]);
  return add_step(builder, &step);
}

// All of a formula is one block: this, its steps, and its name.
typedef struct formula_block {
  lg_formula formula;
  _Atomic(const struct lg_partial *) partials[LG_MAX_OPERANDS + 2];
  lg_step steps[];
} formula_block;

// Copies the steps that are used, and gives each one's new position in `moved`.
static void copy_used_steps(const lg_builder *builder, lg_formula *formula, lg_step *steps,
                            int *used_inputs) {
  int moved[LG_MAX_STEPS] = {0};
  for (int i = 0; i < formula->result_count; i++) moved[formula->results[i]] = true;
  for (int i = builder->step_count - 1; i >= 0; i--)
    for (int k = 0; moved[i] && k < arity(&builder->steps[i]); k++)
      moved[builder->steps[i].args[k]] = true;
  for (int i = 0; i < builder->step_count; i++) {
    const lg_step *old = &builder->steps[i];
    bool is_input = i < builder->input_count;
    if (!moved[i] && (!is_input || used_inputs)) continue;
    if (is_input && used_inputs) used_inputs[formula->input_count] = i;
    formula->input_count += is_input;
    // Field by field, since the block is compared as bytes.
    lg_step *step = &steps[moved[i] = formula->step_count++];
    step->op = old->op;
    step->constant = old->constant;
    for (int k = 0; k < arity(old); k++) step->args[k] = moved[old->args[k]];
  }
  for (int i = 0; i < formula->result_count; i++) formula->results[i] = moved[formula->results[i]];
}

static void assign_slots(lg_formula *formula, lg_step *steps) {
  int last_use[LG_MAX_STEPS] = {0}, free_slots[LG_MAX_STEPS], free_count = 0;
  for (int i = 0; i < formula->step_count; i++)
    for (int k = 0; k < arity(&steps[i]); k++) last_use[steps[i].args[k]] = i;
  for (int i = 0; i < formula->step_count; i++)
    if (steps[i].op < 0) last_use[i] = LG_MAX_STEPS;
  for (int i = 0; i < formula->result_count; i++) last_use[formula->results[i]] = LG_MAX_STEPS;
  for (int i = 0; i < formula->step_count; i++) {
    bool reuses = free_count && last_use[i] != LG_MAX_STEPS;
    steps[i].slot = reuses ? free_slots[--free_count] : formula->slot_count++;
    for (int k = 0; k < arity(&steps[i]); k++) {
      int arg = steps[i].args[k];
      if (last_use[arg] != i) continue;
      free_slots[free_count++] = steps[arg].slot;
      last_use[arg] = 0;
    }
  }
}

static bool needs_floats(const lg_step *step) {
  if (step->op == LG_STEP_CONSTANT)
    return !(fabs(step->constant) < 0x1p63) || step->constant != trunc(step->constant);
  return step->op >= 0 && lg_scalar_ops[step->op].kind == LG_KIND_FLOAT;
}

static bool is_one_op(const lg_formula *formula, const lg_step *steps) {
  const lg_step *last = &steps[formula->step_count - 1];
  if (formula->step_count != formula->input_count + 1 || arity(last) != formula->input_count)
    return false;
  for (int k = 0; k < formula->input_count; k++)
    if (last->args[k] != k) return false;
  return last->op >= 0;
}

static void classify(lg_formula *formula, const lg_step *steps) {
  for (int i = 0; i < formula->step_count; i++) {
    formula->needs_floats |= needs_floats(&steps[i]);
    formula->needs_integers |=
        steps[i].op >= 0 && lg_scalar_ops[steps[i].op].kind == LG_KIND_INTEGER;
  }
  int last = steps[formula->results[0]].op;
  if (last >= 0 && (lg_scalar_ops[last].kind == LG_KIND_TEST || is_one_op(formula, steps)))
    formula->kind = lg_scalar_ops[last].kind;
  else
    formula->kind = formula->needs_floats ? LG_KIND_FLOAT : LG_KIND_NUMBER;
}

const lg_formula *lg_builder_finish(const lg_builder *builder, const char *name, const int *results,
                                    int count, int *used_inputs, bool is_distinct) {
  int last = builder->steps[results[0]].op;
  if (!name) name = last >= 0 ? lg_scalar_ops[last].name : "copy";
  size_t name_bytes = strlen(name) + 1;
  formula_block *block =
      lg_calloc(1, sizeof *block + builder->step_count * sizeof(lg_step) + name_bytes);
  if (!block) return NULL;
  lg_formula *formula = &block->formula;
  formula->result_count = count;
  memcpy(formula->results, results, count * sizeof *results);
  copy_used_steps(builder, formula, block->steps, used_inputs);
  assign_slots(formula, block->steps);
  classify(formula, block->steps);
  char *own_name = memcpy(block->steps + formula->step_count, name, name_bytes);

  // The key is the block before it has any pointers.
  size_t bytes = own_name + name_bytes - (char *)block;
  void *key = lg_scratch(1, bytes);
  if (key) memcpy(key, block, bytes);
  formula->name = own_name;
  formula->steps = block->steps;
  formula->partials = block->partials;
  formula->has_given_partials = is_distinct;
  const lg_formula *kept = NULL;
  if (formula->input_count + count > LG_MAX_OPERANDS)
    lg_fail("an expression has at most %d inputs and results", LG_MAX_OPERANDS);
  else if (key)
    kept = is_distinct ? formula : lg_intern(key, bytes, formula);
  if (kept != formula) free(block);
  return kept;
}
