// Products with a sparse matrix.
#include "cuda/sparse.h"

#include "backend/cuda/launch.h"
#include "backend/sparse_primitives.h"

static bool multiply(const lg_launch *launch, bool samples) {
  const lg_array *const *in = launch->inputs, *right = in[LG_SPARSE_RIGHT], *y = launch->outputs[0];
  lg_sparse_args args = {.rows = (const lg_i64 *)in[LG_SPARSE_ROWS]->data,
                         .columns = (const lg_i64 *)in[LG_SPARSE_COLUMNS]->data,
                         .left = in[LG_SPARSE_LEFT]->data,
                         .right = right->data,
                         .result = y->data,
                         .count = in[LG_SPARSE_ROWS]->shape[0],
                         .row_count = (samples ? in[LG_SPARSE_LEFT] : y)->shape[0],
                         .column_count = right->shape[0],
                         .width = right->shape[1],
                         .samples = samples,
                         .reporter = lg_cuda_reporter(launch->device, "sparse.mm", "index")};
  lg_cuda_build build = {"sparse.cu", "multiply", "DTYPE", {y->dtype}};
  int64_t threads = args.count * (samples ? 1 : args.width);
  return lg_cuda_zero(launch->device, y->data, lg_array_size(y) * lg_dtype_size(y->dtype)) &&
         (!threads || lg_cuda_launch(launch->device, &build, lg_cuda_grid_for(threads), &args));
}

LG_CUDA_KERNEL(sparse_matmul) { return multiply(launch, false); }
LG_CUDA_KERNEL(sampled_matmul) { return multiply(launch, true); }
