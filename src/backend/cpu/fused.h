// The CPU's "fused" kernel. Its code is generated for the strides of each launch, so launches are
// prepared beforehand, and together: the C compiler then runs once. kernels/cpu/fused.c runs them.
#pragma once

#include "backend/codegen.h"

// The CPU's answers to core/device.h. A prepared launch has an lg_cpu_fusion for its parameters.
// Launches that share their parameters have the same layouts, and every input but a number has the
// full shape.
bool lg_cpu_fuses_map(const lg_map_params *map, const lg_array *space);
bool lg_cpu_fuses_reduction(const lg_reduce_params *reduce, const lg_array *space);
void *lg_cpu_prepare_fused(lg_launch *const *launches, size_t count);
void lg_cpu_release_fused(void *prepared);
bool lg_cpu_is_built(const lg_launch *launch);

// What the source of each library of kernels starts with.
extern const char lg_fused_preamble[];
// The source of a library with the kernels since lg_collect_kernels. It fails if there are none.
bool lg_print_collected_kernels(lg_text *text);

// ---- A prepared launch

enum { LG_FUSED_SCRATCH_BYTES = 32 << 10 };

// Generated code, for one tile. An operand's row is contiguous, or one broadcast element. Where a
// row is summed, the code stores sum / divisor, or if `divisor` is 0 adds the sum to a double.
typedef void (*lg_tile_function)(int64_t rows, int64_t columns, char *const *data,
                                 const int64_t *row_bytes, double divisor);

typedef struct lg_fused_operand {
  lg_dtype dtype, seen_as;  // in memory, and by the generated code
  int64_t row_stride, column_stride;
  // Where in the scratch space its tile is copied to or from, or -1 if it is used where it lies.
  int64_t buffer;
} lg_fused_operand;

// The walk is over tiles. Its first dimension is the slowest.
typedef struct lg_fused_dim {
  int64_t size;
  int64_t steps[LG_MAX_OPERANDS];  // in bytes
} lg_fused_dim;

typedef struct lg_cpu_fusion {
  lg_tile_function run;
  int count, ndim, row_dim, column_dim;
  bool has_buffers;
  bool is_flat;  // a tile of short rows runs as one row
  int64_t rows, columns, tile_rows, tile_columns, tiles, tile_cost;
  // The tiles are shared out in runs of `run_length`.
  int64_t run_length;
  // Unless each row is a whole sum, a reduction accumulates into `totals` doubles. Either the runs
  // add into disjoint totals, or each of the `parts` runs has its own copy of them.
  int64_t totals, parts, divisor;
  lg_fused_operand operands[LG_MAX_OPERANDS];
  // As the generated code sees them. After the operands' comes the stride of a row's totals.
  int64_t row_bytes[LG_MAX_OPERANDS + 1];
  lg_fused_dim dims[];
} lg_cpu_fusion;

// Fills in everything but `run`. The result is released by free(). `other_length` reverses the
// choice of `is_flat`, to get the code that another row length would need.
lg_cpu_fusion *lg_cpu_plan_fusion(const lg_launch *launch, bool other_length);

static inline const lg_array *lg_operand_of(const lg_launch *launch, int i) {
  return i < launch->input_count ? launch->inputs[i] : launch->outputs[i - launch->input_count];
}
