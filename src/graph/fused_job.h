// From a group of nodes that fuse.c has described, to a job for the back end's "fused" kernel.
#pragma once

#include "graph/plan.h"

// More would only spill registers and slow the compiler.
enum { LG_MAX_FUSED_STEPS = 160 };

// A group as one kernel. Until it is a job, the stages' results count from LG_MAX_OPERANDS.
typedef struct lg_group {
  lg_fusion fusion;
  lg_place places[LG_MAX_OPERANDS];
  const lg_array *space;  // the shape of the loop, if any place has one
  const lg_graph_node *reduction;
  lg_stage stages[LG_MAX_FUSED_STEPS];
  int args[LG_MAX_FUSED_STEPS * LG_MAX_OPERANDS], arg_count;
  lg_dtype dtypes[LG_MAX_FUSED_STEPS * LG_MAX_OPERANDS];
  int64_t targets[LG_MAX_FUSED_STEPS * LG_MAX_OPERANDS];
  int result_count, target_count, reduced_value;
} lg_group;

// Of a canonical layout: it is 0-d, or a vector.
static inline bool lg_suits_any_shape(const lg_array *a) {
  return a->ndim == 0 || (a->ndim == 1 && a->strides[0] == 1);
}

// Jobs that differ only in their buffers and numbers share their parameters.
typedef struct lg_job_maker {
  lg_plan *plan;
  lg_table kernels;
  LG_ARRAY_OF(const lg_fused_params *) params;  // by `kernels`; NULL for one that is not built
  lg_text key;
} lg_job_maker;

// `space` is that of any of the group's nodes. The group is used up. If the plan avoids the
// compiler and the job would need it, this sets `is_unbuilt` and adds nothing.
bool lg_add_fused_job(lg_job_maker *maker, lg_group *group, const lg_array *space,
                      bool *is_unbuilt);
