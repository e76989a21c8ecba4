// Softmax and cross-entropy, and their gradients.
#include "cuda/softmax.h"

#include "backend/cuda/launch.h"

// A second launch pays only if each thread would otherwise take this many steps.
enum { LONG_ROW_STEPS = 16, SEGMENT_STEPS = 4, BLOCKS_PER_PROCESSOR = 4 };

static bool run_in_segments(lg_device *device, const lg_cuda_build *build, lg_cuda_grid grid,
                            int64_t segments, lg_softmax_args *args) {
  args->span = lg_ceil_div(args->length, segments);
  grid.blocks_y = args->segments = (int)lg_ceil_div(args->length, args->span);
  args->summaries = lg_cuda_scratch(device, args->rows * args->segments * LG_SOFTMAX_SUMMARY_BYTES);
  args->pass = LG_SOFTMAX_SUMMARIES;
  if (!args->summaries || !lg_cuda_launch(device, build, grid, args)) return false;
  args->pass = LG_SOFTMAX_RESULTS;
  return lg_cuda_launch(device, build, grid, args);
}

static bool run(const lg_launch *launch, const char *entry, const lg_array *input, int dim,
                lg_softmax_args *args) {
  int64_t inner = lg_count_elements(input->shape + input->ndim + dim + 1, -dim - 1);
  args->input = input->data;
  args->output = launch->outputs[0]->data;
  args->length = args->span = LG_SIZE(input, dim);
  args->rows = lg_count_elements(input->shape, input->ndim + dim) * inner;
  args->inner = lg_cuda_extent(inner);
  uintptr_t addresses = (uintptr_t)args->input | (uintptr_t)args->output |
                        (args->labels ? 0 : (uintptr_t)args->gradient);
  int pack = 16 / (int)lg_dtype_size(input->dtype);
  args->packed = inner == 1 && addresses % 16 == 0 && args->length >= 8 * pack;
  int64_t loads = args->length / (args->packed ? pack : 1);
  args->teams = lg_cuda_teams(launch->device, args->rows, loads, inner == 1);
  lg_cuda_build build = {"softmax.cu", entry, "DTYPE", {input->dtype}};
  lg_cuda_grid grid = lg_cuda_grid_of_teams(args->teams, args->rows);
  int64_t processors = lg_cuda_card_of(launch->device)->processors;
  int64_t steps = loads >> args->teams.size_log;
  if (grid.blocks >= processors || steps < LONG_ROW_STEPS)
    return lg_cuda_launch(launch->device, &build, grid, args);
  int64_t room = processors * BLOCKS_PER_PROCESSOR / grid.blocks, worth = steps / SEGMENT_STEPS;
  return run_in_segments(launch->device, &build, grid, worth < room ? worth : room, args);
}

LG_CUDA_KERNEL(softmax) {
  const lg_softmax_params *params = launch->params;
  return run(launch, "softmax", launch->inputs[0], params->dim,
             &(lg_softmax_args){.log = params->log});
}

LG_CUDA_KERNEL(softmax_gradient) {
  const lg_softmax_params *params = launch->params;
  return run(launch, "softmax_gradient", launch->inputs[1], params->dim,
             &(lg_softmax_args){.gradient = launch->inputs[0]->data, .log = params->log});
}

// The logits and the labels are the last two inputs. `losses` are the losses or their gradients.
static bool run_loss(const lg_launch *launch, const char *entry, const lg_array *losses) {
  const lg_cross_entropy_params *params = launch->params;
  const lg_array *const *last = launch->inputs + launch->input_count - 2;
  lg_softmax_args args = {.gradient = losses->data,
                          .labels = (const lg_i64 *)last[1]->data,
                          .loss_dtype = losses->dtype,
                          .ignores = params->ignores != 0,
                          .ignore_index = params->ignore_index,
                          .smoothing = params->smoothing,
                          .reporter = lg_cuda_reporter(launch->device, "cross_entropy", "label")};
  return run(launch, entry, last[0], -1, &args);
}

LG_CUDA_KERNEL(cross_entropy) { return run_loss(launch, "cross_entropy", launch->outputs[0]); }

LG_CUDA_KERNEL(cross_entropy_gradient) {
  return run_loss(launch, "cross_entropy_gradient", launch->inputs[0]);
}
