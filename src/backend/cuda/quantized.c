// Quantized weights. A few rows read the blocks themselves; more repay a float copy for cuBLAS.
#include "cuda/quantized.h"

#include "backend/cuda/launch.h"
#include "backend/devices.h"
#include "backend/quantized_primitives.h"

enum { FEW_ROWS = 4 };

// The elements of `a`, copied if they start within a pack. NULL on failure.
static const void *aligned(const lg_array *a) {
  if ((uintptr_t)a->data % 16 == 0) return a->data;
  lg_array copy;
  return lg_cuda_scratch_array(&copy, a, a->dtype) && lg_copy_array(&copy, a) ? copy.data : NULL;
}

// `blocks` is the values and the scales. With no `rows` of x, it dequantizes.
static bool run(const lg_array *const *blocks, const lg_array *out, int rows, lg_cuda_grid grid,
                lg_quantized_args *args) {
  args->values = aligned(blocks[0]), args->scales = blocks[1]->data, args->out = out->data;
  lg_cuda_build build = {"quantized.cu",
                         rows ? "quantized_linear" : "dequantize",
                         "DTYPE SCALES BITS ROWS",
                         {out->dtype, blocks[1]->dtype, lg_quantized_bits(blocks[0]->dtype), rows}};
  return args->values && lg_cuda_launch(out->device, &build, grid, args);
}

static bool dequantize(const lg_array *const *blocks, const lg_array *out) {
  int64_t runs = lg_array_size(out) / LG_QUANTIZED_RUN;
  return run(blocks, out, 0, lg_cuda_grid_for(runs), &(lg_quantized_args){.runs = runs});
}

LG_CUDA_KERNEL(dequantize) { return dequantize(launch->inputs, launch->outputs[0]); }

LG_CUDA_KERNEL(quantized_linear) {
  const lg_array *x = launch->inputs[0], *const *blocks = launch->inputs + 1,
                 *y = launch->outputs[0];
  int64_t m = x->shape[0], k = x->shape[1], n = y->shape[1];
  int64_t padded = blocks[1]->shape[1] * LG_QUANTIZED_BLOCK;
  if (m <= FEW_ROWS && k % LG_QUANTIZED_RUN == 0) {
    lg_quantized_args args = {.x = aligned(x), .runs = padded / LG_QUANTIZED_RUN, .n = n, .k = k};
    return args.x && run(blocks, y, (int)m, lg_cuda_grid_of_teams((lg_teams){5, 0}, n), &args);
  }
  lg_array like = *y, weights;
  like.shape[0] = n, like.shape[1] = padded;
  if (!lg_cuda_scratch_array(&weights, &like, x->dtype) || !dequantize(blocks, &weights))
    return false;
  weights.shape[0] = k, weights.shape[1] = n, weights.strides[0] = 1, weights.strides[1] = padded;
  return lg_cuda_matmul(&(lg_launch){.device = launch->device,
                                     .inputs = (const lg_array *[]){x, &weights},
                                     .outputs = launch->outputs,
                                     .input_count = 2,
                                     .output_count = 1});
}
