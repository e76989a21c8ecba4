// Building formulas. A step that fails gives LG_NO_STEP, which every function here passes through.
#pragma once

#include "backend/formula.h"

enum { LG_NO_STEP = -1, LG_MAX_NAMES = 256 };

typedef struct lg_builder {
  int input_count, step_count;
  lg_step steps[LG_MAX_STEPS];
} lg_builder;

// It belongs to the pool. Its first steps are the inputs.
lg_builder *lg_builder_new(int input_count);
// These reuse an equal step.
int lg_build_constant(lg_builder *builder, double value);
int lg_build_op(lg_builder *builder, int op, const int *args);
int lg_build_binary(lg_builder *builder, lg_scalar_op_id op, int a, int b);
bool lg_is_constant_step(const lg_builder *builder, int step, double value);

// The formula of these results, without the steps that they do not use. With no `name` it takes
// one from its last step. If `used_inputs` is given, unused inputs go too, and it gets the old
// positions of the others. Equal formulas are one object, unless `is_distinct`.
const lg_formula *lg_builder_finish(const lg_builder *builder, const char *name, const int *results,
                                    int count, int *used_inputs, bool is_distinct);

typedef struct lg_name {
  const char *text;
  int length, step;
} lg_name;

typedef struct lg_names {
  int count;
  lg_name names[LG_MAX_NAMES];
} lg_names;

// Adds the steps of `text`, in which `names` stand for steps, and its assignments to `names`.
// Gives the number of results, which is at most LG_MAX_OPERANDS, or 0 on failure.
int lg_parse_into(lg_builder *builder, const char *text, lg_names *names, int *results);
// Names the first steps by the words of `inputs`.
bool lg_parse_names(const char *inputs, lg_names *names);

// A table of values that live as long as the process, for any thread.
const void *lg_find_interned(const void *key, size_t bytes);
// Gives `value`, or the one that another thread stored first, or NULL.
const void *lg_intern(const void *key, size_t bytes, const void *value);
