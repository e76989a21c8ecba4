#include "cuda/sort.h"

#include "backend/cuda/launch.h"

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
