// CTC's forward and backward algorithms. A task takes whole sequences, and vectors run across
// states.
#include "backend/ctc_primitives.h"
#include "cpu.h"

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/ctc.inc"
#include "each_type.h"

static bool run(const lg_launch *launch, lg_range_task in_f32, lg_range_task in_f64) {
  lg_ctc_args args = lg_describe_ctc(launch);
  lg_parallel_for(args.sequences, 60 * args.steps * args.states,
                  launch->inputs[0]->dtype == LG_FLOAT32 ? in_f32 : in_f64, &args);
  return true;
}

LG_CPU_KERNEL(ctc_paths) { return run(launch, forward_f32, forward_f64); }
LG_CPU_KERNEL(ctc_paths_gradient) { return run(launch, backward_f32, backward_f64); }
