// Fused elementwise kernels: their description, and the code for one element on any device.
#pragma once

#include "backend/primitives.h"

// A fusion's values are numbered: its inputs, and then the results of each stage in turn. Each is
// held in the compute type of its dtype.
//
// A stage does what "map" would: it converts its arguments to lg_compute_dtype(dtype), and rounds
// or wraps each result to its own dtype. So fusing changes no result.
typedef struct lg_stage {
  const lg_formula *formula;
  lg_dtype dtype;
  const int *args;                // an earlier value for each of the formula's inputs
  const lg_dtype *result_dtypes;  // one for each of its results
} lg_stage;

// Inputs and outputs together number at most LG_MAX_OPERANDS. An output may be any value.
typedef struct lg_fusion {
  int input_count, stage_count, output_count;
  lg_dtype input_dtypes[LG_MAX_OPERANDS];
  const lg_stage *stages;
  int outputs[LG_MAX_OPERANDS];
  // For an input that is a number, optionally its value, which is then written into the code.
  const lg_array *literals[LG_MAX_OPERANDS];
} lg_fusion;

// A set of a fusion's inputs.
typedef uint32_t lg_inputs;

// The `broadcast` inputs that alone decide some condition. Compilers seldom vectorise a loop with a
// loop-invariant condition, unless they know its value.
lg_inputs lg_find_deciding_inputs(const lg_fusion *fusion, lg_inputs broadcast);

// "fused", which is optional: inputs and outputs as for "map", over the shape that all broadcast
// to. If `reduces`, the last output is instead its value's reduction, as "reduce" gives it; what is
// reduced must have elements.
typedef struct lg_fused_params {
  const struct lg_body *body;
  lg_reduce_params reduce;
  int32_t reduces;
  lg_inputs deciding;
} lg_fused_params;

// The code for one element, in the C that kernels/scalar.h is written in:
//   LG_INLINE void lg_body(float x0, lg_i64 x1, float *y0) { ... }
// with an x for each input and a y for each output. The loops around it load, store and convert.
typedef struct lg_body {
  int input_count, output_count;
  lg_dtype types[LG_MAX_OPERANDS];  // the compute type of each x, and then of each y
  const char *text;
  int cost;  // roughly, in additions
} lg_body;

// Bodies live as long as the process, and equal ones are the same pointer. To put several in one
// file, define `lg_body` as a macro before each.
const lg_body *lg_generate_body(const lg_fusion *fusion);

// "float", "double" or "lg_i64".
const char *lg_compute_type_name(lg_dtype dtype);

// ---- Text

// Starts as {0}, and `data` is released by free(). It always ends in a zero byte, past `size`.
// Once memory has run out it stays `failed`, so check only at the end.
typedef struct lg_text {
  char *data;
  size_t size, capacity;
  bool failed;
} lg_text;

// Never print a float with this: the result would depend on the locale.
void lg_print(lg_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void lg_append(lg_text *text, const void *bytes, size_t count);

// A file built into a library, by its path below kernels/. A table ends with a NULL name.
typedef struct lg_source {
  const char *name, *text;
} lg_source;

// scalar.h, random.h and all that they include.
extern const lg_source lg_prelude[];
