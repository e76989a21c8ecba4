// CTC's forward and backward algorithms.
#include "backend/ctc_primitives.h"
#include "backend/cuda/launch.h"

static bool run(const lg_launch *launch, const char *entry) {
  lg_ctc_args args = lg_describe_ctc(launch);
  int threads = args.states < LG_BLOCK ? 32 * (int)lg_ceil_div(args.states, 32) : LG_BLOCK;
  lg_cuda_build build = {"ctc.cu", entry, "DTYPE", {launch->inputs[0]->dtype}};
  return lg_cuda_launch(launch->device, &build,
                        (lg_cuda_grid){.blocks = args.sequences, .threads = threads}, &args);
}

LG_CUDA_KERNEL(ctc_paths) { return run(launch, "ctc_paths"); }
LG_CUDA_KERNEL(ctc_paths_gradient) { return run(launch, "ctc_paths_gradient"); }
