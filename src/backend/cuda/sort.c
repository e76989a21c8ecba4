// Sorting, and selecting the first few of a long row.
#include "cuda/sort.h"

#include "backend/cuda/launch.h"

// Each pass leaves the best of each segment for the next, until a row is one segment.
static bool select_top(lg_device *device, lg_sort_args *args) {
  enum { SHORTEST_SEGMENT = 8 * LG_MAX_SELECTED, BLOCKS_PER_PROCESSOR = 6 };
  int64_t rows = args->rows.size;
  int64_t room =
      lg_ceil_div((int64_t)lg_cuda_card_of(device)->processors * BLOCKS_PER_PROCESSOR, rows);
  for (;;) {
    int64_t segments =
        args->length / SHORTEST_SEGMENT < room ? args->length / SHORTEST_SEGMENT : room;
    size_t bytes = rows * segments * args->kept * sizeof *args->to;
    args->to = segments > 1 ? lg_cuda_scratch(device, bytes) : NULL;
    if ((segments > 1 && !args->to) ||
        !lg_cuda_launch(device, &(lg_cuda_build){.file = "sort.cu", .entry = "select_top"},
                        (lg_cuda_grid){.blocks = rows, .blocks_y = (int)segments}, args)) {
      return false;
    }
    if (!args->to) return true;
    args->from = args->to, args->length = segments * args->kept;
  }
}

LG_CUDA_KERNEL(argsort) {
  const lg_argsort_params *params = launch->params;
  const lg_array *input = launch->inputs[0], *output = launch->outputs[0];
  lg_sort_args args = {.input = input->data,
                       .output = (lg_i64 *)output->data,
                       .input_stride = LG_STRIDE(input, params->dim),
                       .output_stride = LG_STRIDE(output, params->dim),
                       .length = LG_SIZE(input, params->dim),
                       .kept = params->length,
                       .dtype = input->dtype,
                       .descending = params->descending};
  lg_cuda_walk(&args.rows, (const lg_array *[]){input, output}, 2, lg_dim_bit(params->dim));
  if (args.length > LG_SORT_TILE && args.kept <= LG_MAX_SELECTED)
    return select_top(launch->device, &args);
  int64_t rows = args.rows.size, count = rows * args.length, tiles;
  lg_sort_item *buffers = NULL;
  if (args.length > LG_SORT_TILE) {
    if (!(buffers = lg_cuda_scratch(launch->device, 2 * count * sizeof *buffers))) return false;
    tiles = rows * lg_ceil_div(args.length, LG_SORT_TILE);
  } else {
    tiles = lg_ceil_div(rows, LG_SORT_TILE / args.length);
  }
  args.to = buffers;
  bool queued =
      lg_cuda_launch(launch->device, &(lg_cuda_build){.file = "sort.cu", .entry = "sort_tiles"},
                     (lg_cuda_grid){.blocks = tiles}, &args);
  for (args.run = LG_SORT_TILE; queued && args.run < args.length; args.run *= 2) {
    args.from = args.to;
    args.to = 2 * args.run >= args.length ? NULL : args.to == buffers ? buffers + count : buffers;
    queued = lg_cuda_launch(launch->device, &(lg_cuda_build){.file = "sort.cu", .entry = "merge"},
                            lg_cuda_grid_for(count), &args);
  }
  return queued;
}
