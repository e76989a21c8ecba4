// The one kernel behind "map", "fused" and "reduce".
#pragma once

#include "backend/cuda/launch.h"
#include "cuda/fused.h"

typedef struct lg_fused_job {
  lg_device *device;
  // The code for an element: a body, or else a formula whose operands all have one compute type.
  const lg_body *body;
  const lg_formula *formula;
  lg_dtype type;
  // The inputs and then the outputs, with their rows in `loop`. A reduction's result is left out.
  const lg_array *operands[LG_MAX_OPERANDS];
  const int64_t *strides[LG_MAX_OPERANDS];
  int count;
  lg_loop loop;
  bool reduces;
  lg_fused_head head;
} lg_fused_job;

// Makes the loop over the shape of operand `first`, from the operands or from views of them.
void lg_fused_loop(lg_fused_job *job, const lg_array *const *operands, int first,
                   lg_loop_order order);
// How many adjacent elements a thread should take at once. It divides `run`.
int lg_fused_pack(const lg_fused_job *job, int64_t run);
bool lg_fused_launch(const lg_fused_job *job, int pack, lg_cuda_grid grid);
bool lg_fused_reduce(lg_fused_job *job, const lg_reduce_params *params, const lg_array *result);
