// A vectorised loop for each scalar op of elementwise.def.
#pragma once

#include "cpu/cpu.h"

// Loops take this many bytes of each operand at a time.
enum { LG_LANE_BYTES = 64 };

// With an `advance` of LG_LANE_BYTES, `data` is adjacent elements. With 0, it is one value repeated
// to fill LG_LANE_BYTES, which is read again for every vector.
typedef struct lg_lane_input {
  const char *data;
  int64_t advance;
} lg_lane_input;

// The op's inputs are values[args[0]] and so on. `results` may be the same memory as one of them.
typedef void (*lg_vector_loop)(char *results, const lg_lane_input *values, const int *args,
                               int64_t count);

// Every compute type has loops. A narrower integer may, for speed alone.
#define lg_has_loops LG_ISA_NAME(lg_has_loops)
bool lg_has_loops(lg_dtype dtype);

// The loop for a step on these values. `dtype` is a compute type. For a formula of one step it may
// be a narrower integer, since that wraps the result.
#define lg_choose_loop LG_ISA_NAME(lg_choose_loop)
lg_vector_loop lg_choose_loop(lg_dtype dtype, const lg_step *step, const lg_lane_input *values,
                              int64_t count);
