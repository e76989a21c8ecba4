// A formula: straight-line code over the scalar ops of kernels/elementwise.def.
#pragma once

#include "core/loop.h"

typedef enum lg_scalar_op_id {
#define LG_SCALAR_OP(name, ...) LG_SCALAR_##name,
#include "elementwise.def"
#undef LG_SCALAR_OP
  LG_SCALAR_OP_COUNT
} lg_scalar_op_id;

// elementwise.def explains these.
typedef enum lg_scalar_op_kind {
  LG_KIND_FLOAT,
  LG_KIND_INTEGER,
  LG_KIND_NUMBER,
  LG_KIND_TEST,
  LG_KIND_SELECT
} lg_scalar_op_kind;

enum { LG_MAX_ARITY = 3 };

typedef struct lg_scalar_op {
  const char *name;
  int input_count;
  lg_scalar_op_kind kind;
  const char *partials;
} lg_scalar_op;

extern const lg_scalar_op lg_scalar_ops[LG_SCALAR_OP_COUNT];

enum { LG_STEP_INPUT = -1, LG_STEP_CONSTANT = -2 };

typedef struct lg_step {
  int op;                  // an lg_scalar_op_id, LG_STEP_INPUT or LG_STEP_CONSTANT
  int args[LG_MAX_ARITY];  // earlier steps
  double constant;
  // The register that holds the value. Inputs, constants and results have one each. Other steps
  // reuse dead registers, but never those of their own arguments.
  int slot;
} lg_step;

enum { LG_MAX_STEPS = 1024 };

// Every step is calculated in one compute type, in which a test gives 0 or 1. Step i is input i,
// for each input. Inputs and results together number at most LG_MAX_OPERANDS. A result may be any
// step: an input, a constant, or the same as another.
struct lg_formula {
  const char *name;
  lg_scalar_op_kind kind;
  int input_count, step_count, result_count, slot_count;
  const lg_step *steps;
  int results[LG_MAX_OPERANDS];
  bool needs_floats;    // some step has no integer form
  bool needs_integers;  // some step has no float form
  bool has_given_partials;
  // The partial derivative by each input, made at first use: see ops/formulas/partials.h.
  _Atomic(const struct lg_partial *) *partials;
};

// The formula whose result is its one input.
extern const lg_formula lg_identity;
