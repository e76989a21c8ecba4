// Sampling at points and in boxes, and non-maximum suppression.
#include "backend/cuda/launch.h"
#include "backend/sampling_primitives.h"
#include "cuda/suppression.h"

static bool launch_entry(const lg_launch *launch, const char *entry, lg_cuda_grid grid,
                         const void *args) {
  lg_cuda_build build = {"sampling.cu", entry, "SINGLE", {launch->inputs[0]->dtype == LG_FLOAT32}};
  return lg_cuda_launch(launch->device, &build, grid, args);
}

// For the kernels that add to their output.
static bool accumulate(const lg_launch *launch, const char *entry, bool splats) {
  const lg_array *in = launch->inputs[0], *out = launch->outputs[0], *values = splats ? in : out;
  lg_sampling_args args = lg_describe_sampling(launch, splats ? out : in, values);
  return lg_cuda_zero(launch->device, out->data, lg_array_size(out) * lg_dtype_size(out->dtype)) &&
         launch_entry(launch, entry, lg_cuda_grid_for(lg_array_size(values)), &args);
}

LG_CUDA_KERNEL(sample) { return accumulate(launch, "sample", false); }
LG_CUDA_KERNEL(splat) { return accumulate(launch, "splat", true); }
LG_CUDA_KERNEL(roi_align) { return accumulate(launch, "roi_align", false); }
LG_CUDA_KERNEL(roi_splat) { return accumulate(launch, "roi_splat", true); }

LG_CUDA_KERNEL(sample_slopes) {
  lg_sampling_args args = lg_describe_sampling(launch, launch->inputs[0], launch->inputs[2]);
  args.slopes = launch->outputs[0]->data;
  return launch_entry(launch, "sample_slopes", lg_cuda_grid_for(args.batches * args.places), &args);
}

LG_CUDA_KERNEL(roi_argmax) {
  const lg_array *positions = launch->outputs[0];
  lg_sampling_args args = lg_describe_sampling(launch, launch->inputs[0], positions);
  args.filled = (unsigned char *)launch->outputs[1]->data;
  return launch_entry(launch, "roi_argmax", lg_cuda_grid_for(lg_array_size(positions)), &args);
}

LG_CUDA_KERNEL(nms) {
  const lg_array *kept = launch->outputs[0];
  lg_suppression_args args = {launch->inputs[0]->data, (const lg_i64 *)launch->inputs[1]->data,
                              (unsigned char *)kept->data, LG_SIZE(kept, -1),
                              *(const double *)launch->params};
  lg_cuda_grid grid = {.blocks = lg_array_size(kept) / args.count, .threads = LG_SUPPRESSION_BLOCK};
  return launch_entry(launch, "nms", grid, &args);
}
