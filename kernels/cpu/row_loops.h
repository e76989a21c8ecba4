// A vectorised loop for each row of elementwise.def.
#pragma once

#include "cpu/cpu.h"

// Loops take this many bytes of each operand at a time.
enum { LG_LANE_BYTES = 64 };

// Adjacent elements, if `advance` is LG_LANE_BYTES. If it is 0, one value repeated to fill that
// many bytes, which stands for any number of elements.
typedef struct lg_lane_input {
  const char *data;
  int64_t advance;
} lg_lane_input;

// The row's inputs are values[args[0]] and so on. `results` may be the same elements as one.
typedef void (*lg_row_loop)(char *results, const lg_lane_input *values, const int *args,
                            int64_t count);

// Every compute type has loops. A narrower integer may, for speed alone.
#define lg_has_loops LG_ISA_NAME(lg_has_loops)
bool lg_has_loops(lg_dtype dtype);

// The loop for a step on these values. `dtype` is a compute type or a narrower integer, which is
// right for one step alone, since it wraps the result.
#define lg_choose_loop LG_ISA_NAME(lg_choose_loop)
lg_row_loop lg_choose_loop(lg_dtype dtype, const lg_step *step, const lg_lane_input *values,
                           int64_t count);
