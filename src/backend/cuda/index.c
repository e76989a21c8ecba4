// Gather and scatter.
#include "cuda/index.h"

#include "backend/cuda/launch.h"
#include "backend/devices.h"

static void describe(const lg_launch *launch, const lg_array *values, const lg_array *x,
                     lg_index_args *args) {
  const lg_index_params *params = launch->params;
  const lg_array *positions = launch->inputs[1];
  lg_array table, places;
  bool is_even = lg_join_dims(x, params, &table, &places);
  *args = (lg_index_args){.positions = (const lg_i64 *)positions->data,
                          .values = values->data,
                          .table = table.data,
                          .size = LG_SIZE(&table, params->dim),
                          .stride = LG_STRIDE(&table, params->dim),
                          .dtype = values->dtype,
                          .reporter = lg_cuda_reporter(launch->device, params->caller, "index")};
  if (!is_even) lg_cuda_walk(&args->places, (const lg_array *[]){&places}, 1, 0);
  LG_SIZE(&table, params->dim) = 1;
  lg_cuda_walk(&args->walk, (const lg_array *[]){positions, values, &table}, LG_INDEX_ARRAYS, 0);
}

// Where whole rows share a position, as in an embedding, takes several elements as one.
static int widen_elements(lg_index_args *args) {
  lg_walk *walk = &args->walk;
  const lg_i64 *inner = walk->strides[0];
  if (args->places.ndim || inner[LG_INDEX_POSITIONS] || inner[LG_INDEX_VALUES] != 1 ||
      inner[LG_INDEX_TABLE] != 1)
    return 1;
  int64_t strides = walk->extents[0].size | args->stride;
  for (int d = 1; d < walk->ndim; d++) {
    strides |= walk->strides[d][LG_INDEX_VALUES] | walk->strides[d][LG_INDEX_TABLE];
  }
  int pack = lg_cuda_pack_size(args->table, args->dtype, strides);
  if (lg_cuda_pack_size(args->values, args->dtype, 0) < pack) return 1;
  walk->size /= pack;
  walk->extents[0] = lg_cuda_extent(walk->extents[0].size / pack);
  args->stride /= pack;
  for (int d = 1; d < walk->ndim; d++) {
    walk->strides[d][LG_INDEX_VALUES] /= pack;
    walk->strides[d][LG_INDEX_TABLE] /= pack;
  }
  return pack;
}

static bool move(lg_device *device, const char *entry, const lg_index_args *args, int pack) {
  lg_cuda_build build = {"index.cu", entry, "BYTES", {pack * (int)lg_dtype_size(args->dtype)}};
  return lg_cuda_launch(device, &build, lg_cuda_grid_for(args->walk.size), args);
}

LG_CUDA_KERNEL(gather) {
  lg_index_args args;
  describe(launch, launch->outputs[0], launch->inputs[0], &args);
  return move(launch->device, "gather", &args, widen_elements(&args));
}

static bool put(const lg_launch *launch) {
  const lg_array *output = launch->outputs[0];
  bool in_place = output == launch->inputs[0];
  lg_index_args args;
  describe(launch, launch->inputs[2], output, &args);
  int64_t slots = 1, words = lg_array_size(output);
  while (slots < 2 * args.walk.size) slots *= 2;
  // In place the output has any strides, so an element's offset cannot index an array of its size.
  if (in_place || 2 * slots < words) args.slots = slots, words = 2 * slots;
  size_t bytes = (words + 1) * sizeof(lg_u64);
  if (!(args.last_steps = lg_cuda_scratch(launch->device, bytes))) return false;
  args.has_failed = args.last_steps + words;
  return lg_cuda_zero(launch->device, args.last_steps, bytes) &&
         (in_place || lg_copy_array(output, launch->inputs[0])) &&
         move(launch->device, "find_last", &args, 1) && move(launch->device, "put", &args, 1);
}

// Atomically and in the compute type, so the order of a sum may differ between runs.
static bool add(const lg_launch *launch) {
  const lg_array *output = launch->outputs[0];
  lg_dtype type = lg_compute_dtype(output->dtype);
  lg_array sums = *output;
  if (type != output->dtype && !lg_cuda_scratch_array(&sums, output, type)) return false;
  lg_index_args args;
  describe(launch, launch->inputs[2], &sums, &args);
  return lg_copy_array(&sums, launch->inputs[0]) &&
         lg_cuda_launch(launch->device, &(lg_cuda_build){"index.cu", "add", "TYPE", {type}},
                        lg_cuda_grid_for(args.walk.size), &args) &&
         (type == output->dtype || lg_copy_array(output, &sums));
}

LG_CUDA_KERNEL(scatter) {
  const lg_index_params *params = launch->params;
  return params->adds ? add(launch) : put(launch);
}
