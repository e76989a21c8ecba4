// Pooling and convolution. Convolution is by cuDNN, or else by im2col and a matrix product.
#include "cuda/windows.h"

#include "backend/cuda/convolution.h"
#include "backend/devices.h"

static lg_windows_args describe(const lg_window *w, const lg_array *input) {
  lg_windows_args args = {.input = input->data, .pitch = lg_cuda_extent(1)};
  for (int axis = 0; axis < LG_AXES; axis++) {
    args.image[axis] = lg_cuda_extent(w->image[axis]);
    args.grid[axis] = lg_cuda_extent(w->grid[axis]);
    args.taps[axis] = lg_cuda_extent(w->taps[axis]);
    args.stride[axis] = lg_cuda_extent(w->stride[axis]);
    args.padding[axis] = (int)w->padding[axis], args.dilation[axis] = (int)w->dilation[axis];
  }
  return args;
}

static bool fill(const lg_array *output, const char *entry, lg_windows_args args) {
  args.output = output->data, args.count = lg_array_size(output);
  return lg_cuda_launch(output->device,
                        &(lg_cuda_build){"windows.cu", entry, "DTYPE", {output->dtype}},
                        lg_cuda_grid_for(args.count), &args);
}

static bool pool(const lg_launch *launch, const char *entry, const lg_array *positions) {
  const lg_window_params *params = launch->params;
  lg_windows_args args = describe(&params->window, launch->inputs[0]);
  args.pitch = lg_cuda_extent(lg_position_pitch(params, launch->inputs[0]));
  args.scale = positions ? 1 : params->scale;
  args.positions = positions ? (int *)positions->data : NULL;
  return fill(launch->outputs[0], entry, args);
}

LG_CUDA_KERNEL(max_pool) { return pool(launch, "max_pool", launch->outputs[1]); }
LG_CUDA_KERNEL(max_unpool) { return pool(launch, "unpool", launch->inputs[1]); }
LG_CUDA_KERNEL(sum_pool) { return pool(launch, "sum_pool", NULL); }
LG_CUDA_KERNEL(sum_unpool) { return pool(launch, "unpool", NULL); }

static bool move_patches(const lg_launch *launch, const char *entry) {
  lg_windows_args args = describe(launch->params, launch->inputs[0]);
  args.batch = args.channels = lg_cuda_extent(1);
  return fill(launch->outputs[0], entry, args);
}

LG_CUDA_KERNEL(unfold) { return move_patches(launch, "unfold"); }
LG_CUDA_KERNEL(fold) { return move_patches(launch, "fold"); }

// The same memory as a row-major array of three dimensions.
static lg_array shaped(lg_array a, int64_t first, int64_t second, int64_t third) {
  lg_set_shape(&a, (int64_t[]){first, second, third}, 3);
  lg_set_row_major(&a);
  return a;
}

static lg_array transposed(lg_array a) { return lg_cuda_swapped(a, 1, 2); }

// Each group is one product, over the pixels of the whole batch.
static bool convolve_unfolded(const lg_convolution_job *c) {
  const lg_window *w = &c->params->window;
  int64_t groups = c->params->groups, pixels = c->x->shape[0] * lg_volume(w->grid);
  int64_t filters = c->y->shape[1] / groups, depth = c->weight->shape[1] * lg_volume(w->taps);
  lg_array y = lg_cuda_swapped(shaped(*c->y, pixels, groups, filters), 0, 1);
  lg_array weight = shaped(*c->weight, groups, filters, depth), columns = y, rows;
  columns.shape[1] = depth, columns.shape[2] = pixels;
  if (!lg_check_shape(columns.shape, 3) || !lg_cuda_scratch_array(&columns, &columns, y.dtype)) {
    return false;
  }
  lg_windows_args args = describe(w, c->result == c->x ? &columns : c->x);
  args.batch = lg_cuda_extent(c->x->shape[0]), args.channels = lg_cuda_extent(c->x->shape[1]);
  if (c->result == c->x) {
    args.pitch = args.channels;
    return lg_cuda_multiply(columns, transposed(weight), transposed(y)) && fill(c->x, "fold", args);
  }
  if (!fill(&columns, "unfold", args)) return false;
  if (c->result == c->weight) return lg_cuda_multiply(weight, transposed(y), transposed(columns));
  if (groups == 1) return lg_cuda_multiply(y, transposed(columns), transposed(weight));
  return lg_cuda_scratch_array(&rows, &y, y.dtype) &&
         lg_cuda_multiply(rows, transposed(columns), transposed(weight)) &&
         lg_copy_array(&y, &rows);
}

static bool convolve(const lg_launch *launch, const lg_array *x, const lg_array *weight,
                     const lg_array *y) {
  const lg_array *result = launch->outputs[0];
  lg_convolution_job c = {launch->params, x, weight, y, result};
  if (x->shape[0] == 0) {
    return lg_cuda_zero(launch->device, result->data,
                        lg_array_size(result) * lg_dtype_size(result->dtype));
  }
  bool done = false;
  if (!lg_cudnn_convolve(launch->device, &c, &done) || !(done || convolve_unfolded(&c)))
    return false;
  if (launch->input_count < 3) return true;
  lg_windows_args args = {.input = launch->inputs[2]->data,
                          .channels = lg_cuda_extent(result->shape[1])};
  return fill(result, "add_bias", args);
}

LG_CUDA_KERNEL(convolution) {
  return convolve(launch, launch->inputs[0], launch->inputs[1], launch->outputs[0]);
}

LG_CUDA_KERNEL(convolution_transpose) {
  return convolve(launch, launch->outputs[0], launch->inputs[1], launch->inputs[0]);
}

LG_CUDA_KERNEL(convolution_weight) {
  return convolve(launch, launch->inputs[0], launch->outputs[0], launch->inputs[1]);
}
