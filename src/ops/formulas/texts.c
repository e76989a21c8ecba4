// Formulas by their text.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/formulas/partials.h"
#include "ops/ops.h"

enum { MAX_TEXT_BYTES = 1 << 16 };

static const lg_formula *parse(const char *name, const char *inputs, const char *text,
                               const char *partials) {
  lg_names names = {0};
  lg_builder *builder = lg_parse_names(inputs, &names) ? lg_builder_new(names.count) : NULL;
  int results[LG_MAX_OPERANDS], count = builder ? lg_parse_into(builder, text, &names, results) : 0;
  if (!count) return NULL;
  if (partials && count > 1) return LG_FAIL_NULL("expected one result, got %d", count);
  const lg_formula *formula = lg_builder_finish(builder, name, results, count, NULL, partials);
  if (!formula || !partials || lg_give_partials(formula, inputs, partials)) return formula;
  for (int i = 0; i < formula->input_count; i++) free((void *)formula->partials[i]);
  free((void *)formula);
  return NULL;
}

const lg_formula *lg_formula_with_partials(const char *name, const char *inputs, const char *text,
                                           const char *partials) {
  const char *parts[] = {partials ? "given" : "derived", name ? name : "", inputs, text,
                         partials ? partials : ""};
  size_t bytes = 0, mark = lg_pool_mark();
  for (int i = 0; i < LG_COUNT(parts); i++) bytes += strlen(parts[i]) + 1;
  if (bytes > MAX_TEXT_BYTES)
    return LG_FAIL_NULL("an expression has at most %d characters", MAX_TEXT_BYTES);
  char *key = lg_scratch(1, bytes), *end = key;
  if (!key) return NULL;
  for (int i = 0; i < LG_COUNT(parts); i++) {
    size_t size = strlen(parts[i]) + 1;
    end = (char *)memcpy(end, parts[i], size) + size;
  }
  const lg_formula *formula = lg_find_interned(key, bytes);
  if (!formula) formula = lg_intern(key, bytes, parse(name, inputs, text, partials));
  lg_pool_drain(mark);
  return formula;
}

const lg_formula *lg_formula_parse(const char *name, const char *inputs, const char *text) {
  return lg_formula_with_partials(name, inputs, text, NULL);
}

const lg_formula *lg_formula_once(_Atomic(const lg_formula *) *parsed, const char *name,
                                  const char *inputs, const char *text) {
  const lg_formula *formula = atomic_load(parsed);
  if (!formula) atomic_store(parsed, formula = lg_formula_parse(name, inputs, text));
  return formula;
}

const lg_formula *lg_scalar_formula(lg_scalar_op_id op) {
  static _Atomic(const lg_formula *) formulas[LG_SCALAR_OP_COUNT];
  const lg_formula *formula = atomic_load(&formulas[op]);
  if (formula) return formula;
  size_t mark = lg_pool_mark();
  lg_builder *builder = lg_builder_new(lg_scalar_ops[op].input_count);
  if (builder) {
    int result = lg_build_op(builder, op, (int[LG_MAX_ARITY]){0, 1, 2});
    atomic_store(&formulas[op],
                 formula = lg_builder_finish(builder, NULL, &result, 1, NULL, false));
  }
  lg_pool_drain(mark);
  return formula;
}

const lg_formula *lg_function(const char *name) {
  for (int op = 0; op < LG_SCALAR_OP_COUNT; op++)
    if (strcmp(lg_scalar_ops[op].name, name) == 0) return lg_scalar_formula(op);
  return LG_FAIL_NULL("there is no elementwise function \"%.40s\"", name);
}
