// The derivatives of a formula with one result.
#pragma once

#include "ops/formulas/builder.h"

// `g` times the derivative by one input.
typedef struct lg_partial {
  const lg_formula *formula;  // NULL for zero
  // The same for a jvp: it is 0 wherever `g` is 0, even if the derivative is infinite.
  const lg_formula *tangent;
  // What each of their inputs is: an input of the original, or one of the two below.
  int sources[LG_MAX_OPERANDS + 2];
} lg_partial;

static inline int lg_seed_source(const lg_formula *formula) { return formula->input_count; }
static inline int lg_value_source(const lg_formula *formula) { return formula->input_count + 1; }

const lg_partial *lg_partial_of(const lg_formula *formula, int input);
// Takes the partials of a new formula from `text`, in place of deriving them.
bool lg_give_partials(const lg_formula *formula, const char *inputs, const char *text);
