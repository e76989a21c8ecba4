// A vectorised loop for each row of elementwise.def.
#pragma once

#include "cpu/cpu.h"

// Loops take this many bytes of each operand at a time.
enum { LG_LANE_BYTES = 64 };

// Adjacent elements, if `advance` is LG_LANE_BYTES. If it is 0, one value repeated to fill that
// many bytes, which stands for any number of elements.
typedef struct lg_source {
  const char *data;
  int64_t advance;
} lg_source;

// The row's inputs are values[args[0]] and so on. `results` may be the same elements as one.
typedef void (*lg_row_loop)(char *results, const lg_source *values, const int *args, int64_t count);

// By row. Besides the compute types there are loops for uint8 and int32, which are right for one
// step alone, since they wrap its result. Loops over integers leave out the FLOAT rows.
#define lg_row_loops LG_ISA_NAME(lg_row_loops)
extern const lg_row_loop *const lg_row_loops[LG_DTYPE_COUNT];

// The loop for `pow`, which is a quicker one if the exponent is a single common number.
#define lg_power_loop LG_ISA_NAME(lg_power_loop)
lg_row_loop lg_power_loop(lg_dtype dtype, lg_source exponent);
