// The norms and their gradient.
#include "cuda/normalize.h"

#include "backend/cuda/launch.h"
#include "backend/nn_primitives.h"

// A team takes at most one chunk, which stays in cache between its passes. A team that reduces
// along the batch or across sets has few threads, so its chunk is short.
enum { CHUNK = 16384, BATCH_CHUNK = 256, ACROSS_CHUNK = 1024 };

static lg_extent extent_of(int64_t size) { return lg_cuda_extent(size ? size : 1); }

static lg_normalize_args describe(const lg_launch *launch, const lg_array *x,
                                  const lg_array *weight) {
  const lg_normalize_params *params = launch->params;
  int64_t run = x->shape[2] * x->shape[3];
  return (lg_normalize_args){.x = x->data,
                             .weight = weight->data,
                             .result = launch->outputs[0]->data,
                             .groups = extent_of(x->shape[1]),
                             .members = extent_of(x->shape[2]),
                             .positions = extent_of(x->shape[3]),
                             .run = extent_of(run),
                             .count = x->shape[1] * (params->across_batch ? 1 : x->shape[0]),
                             .length = run * (params->across_batch ? x->shape[0] : 1),
                             .centred = params->centred,
                             .channels_last = lg_normalizes_nhwc(params, x),
                             .eps = params->eps};
}

// Cuts each length into equal chunks of whole packs, and chooses the first launch's stages.
static bool cut(lg_device *device, lg_normalize_args *args, int64_t longest, int pack) {
  int64_t parts = args->length ? lg_ceil_div(args->length, longest) : 1;
  args->chunk = lg_ceil_div(args->length, parts * pack) * pack;
  if (parts > 1) parts = lg_ceil_div(args->length, args->chunk);
  args->parts = lg_cuda_extent(parts);
  args->stages = parts > 1 ? LG_NORM_SUM : LG_NORM_SUM | LG_NORM_FINISH;
  return parts == 1 ||
         (args->partials = lg_cuda_scratch(device, args->count * parts * 2 * sizeof(double)));
}

static bool run(const lg_launch *launch, const char *entry, lg_normalize_args *args, int pack,
                int64_t rows, int64_t steps, bool along) {
  const lg_normalize_params *params = launch->params;
  bool in_rows = args->groups.size == 1 && args->positions.size == 1 && !params->across_batch;
  args->teams = lg_cuda_teams(launch->device, rows, steps, along);
  // A team that is half the size needs fewer barriers, or none.
  if (in_rows && along && args->teams.size_log > 5 &&
      steps <= LG_NORM_HELD(pack) << (args->teams.size_log - 1)) {
    args->teams.size_log--;
  }
  lg_cuda_build build = {"normalize.cu",
                         entry,
                         "DTYPE PACK ROWS NHWC",
                         {launch->outputs[0]->dtype, pack, in_rows, args->channels_last}};
  return lg_cuda_launch(launch->device, &build, lg_cuda_grid_of_teams(args->teams, rows), args);
}

static bool run_over_sets(const lg_launch *launch, const char *entry, lg_normalize_args *args) {
  uintptr_t addresses = (uintptr_t)args->x | (uintptr_t)args->g | (uintptr_t)args->weight |
                        (uintptr_t)args->bias | (uintptr_t)args->result;
  int64_t adjacent =
      args->positions.size == 1 || args->channels_last ? args->members.size : args->positions.size;
  // Channels-last, a set's adjacent elements are its members. With few, teams lie across the sets.
  bool along = !args->channels_last || args->members.size >= 8;
  int pack = addresses % 16 ? 1 : lg_cuda_pack_size(NULL, launch->outputs[0]->dtype, adjacent);
  if (!cut(launch->device, args, along ? CHUNK : ACROSS_CHUNK, pack)) return false;
  int64_t rows = args->count * args->parts.size, steps = args->chunk / pack;
  if (!run(launch, entry, args, pack, rows, steps, along)) return false;
  args->stages = LG_NORM_FINISH;
  return args->parts.size == 1 || run(launch, entry, args, pack, rows, steps, along);
}

LG_CUDA_KERNEL(normalize) {
  lg_normalize_args args = describe(launch, launch->inputs[0], launch->inputs[1]);
  args.bias = launch->inputs[2]->data;
  args.moments = (lg_moments *)launch->outputs[1]->data;
  return run_over_sets(launch, "normalize", &args);
}

LG_CUDA_KERNEL(normalize_gradient) {
  const lg_array *x = launch->inputs[1], *weight = launch->inputs[2];
  lg_normalize_args args = describe(launch, x, weight);
  args.g = launch->inputs[0]->data;
  args.moments = (lg_moments *)launch->inputs[3]->data;
  args.by_weight = launch->outputs[1]->data, args.by_bias = launch->outputs[2]->data;
  size_t size = lg_dtype_size(weight->dtype), bytes = lg_array_size(weight) * size;
  if (lg_array_size(x) == 0) {
    return lg_cuda_zero(launch->device, args.by_weight, bytes) &&
           lg_cuda_zero(launch->device, args.by_bias, bytes);
  }
  if (((const lg_normalize_params *)launch->params)->across_batch) {
    return run_over_sets(launch, "normalize_gradient", &args);
  }
  args.standards = lg_cuda_scratch(launch->device, args.count * 4 * size);
  if (!args.standards || !run_over_sets(launch, "normalize_gradient", &args)) return false;

  bool along = x->shape[3] > 1 && !args.channels_last;
  args.count = lg_array_size(weight), args.length = x->shape[0] * x->shape[3];
  if (!cut(launch->device, &args, along ? CHUNK : BATCH_CHUNK, 1) ||
      !run(launch, "normalize_channels", &args, 1, args.count * args.parts.size, args.chunk,
           along)) {
    return false;
  }
  args.stages = LG_NORM_FINISH;
  return args.parts.size == 1 ||
         run(launch, "normalize_channels", &args, 1, args.count, args.parts.size, false);
}
