// Positions, random numbers and checks.
#include "cuda/generate.h"

#include "backend/cuda/launch.h"

static bool run_over(const lg_array *array, const char *entry, lg_reporter reporter) {
  lg_generate_args args = {array->data, lg_array_size(array), .reporter = reporter};
  return lg_cuda_launch(array->device, &(lg_cuda_build){.file = "generate.cu", .entry = entry},
                        lg_cuda_grid_for(args.count), &args);
}

LG_CUDA_KERNEL(iota) { return run_over(launch->outputs[0], "iota", (lg_reporter){0}); }

LG_CUDA_KERNEL(check) {
  const lg_check_params *params = launch->params;
  return run_over(launch->inputs[0], "check",
                  lg_cuda_reporter(launch->device, params->caller, params->message));
}

LG_CUDA_KERNEL(random) {
  const lg_random_params *params = launch->params;
  const lg_array *key = launch->inputs[0], *output = launch->outputs[0];
  int pack = output->dtype == LG_INT64 ? 1 : output->dtype == LG_FLOAT64 ? 2 : 4;
  int64_t count = lg_array_size(output);
  lg_generate_args args = {.data = output->data,
                           .count = count,
                           .key_on_device = key->device ? (const lg_u64 *)key->data : NULL,
                           .key = key->device ? 0 : *(const lg_u64 *)key->data,
                           .low = params->low,
                           .high = params->high,
                           .normal = params->distribution == LG_NORMAL,
                           .packed = lg_cuda_pack_size(output->data, output->dtype, count) >= pack};
  return lg_cuda_launch(launch->device,
                        &(lg_cuda_build){"generate.cu", "draw", "DTYPE", {output->dtype}},
                        lg_cuda_grid_for(lg_ceil_div(count, pack)), &args);
}
