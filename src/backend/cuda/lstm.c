// An LSTM layer and its gradient: one product and one fused cell for each step. The state stays in
// the compute type from step to step.
#include "cuda/lstm.h"

#include "backend/cuda/launch.h"
#include "backend/devices.h"
#include "backend/nn_primitives.h"

typedef struct layer {
  lg_array h, c, product, weight;
  lg_lstm_args args;
  lg_dtype dtype;
  int64_t steps, first, direction;  // in the forward pass's order
} layer;

static bool begin(layer *l, const lg_launch *launch, const lg_array *gates, const lg_array *state) {
  const lg_array *weight = launch->inputs[launch->input_count - 1];
  bool reverse = ((const lg_lstm_params *)launch->params)->reverse;
  lg_dtype type = lg_compute_dtype(gates->dtype);
  *l = (layer){
      .product = *state, .weight = *weight, .dtype = gates->dtype, .steps = gates->shape[0]};
  l->first = reverse ? l->steps - 1 : 0, l->direction = reverse ? -1 : 1;
  l->product.shape[1] = gates->shape[2];
  if (!lg_cuda_scratch_array(&l->h, state, type) || !lg_cuda_scratch_array(&l->c, state, type) ||
      !lg_cuda_scratch_array(&l->product, &l->product, type)) {
    return false;
  }
  l->args = (lg_lstm_args){.count = lg_array_size(state),
                           .width = lg_cuda_extent(state->shape[1]),
                           .h = l->h.data,
                           .c = l->c.data,
                           .product = l->product.data};
  return type == weight->dtype ||
         (lg_cuda_scratch_array(&l->weight, weight, type) && lg_copy_array(&l->weight, weight));
}

static void *at_step(const lg_array *a, int64_t step) {
  return a->data + step * a->strides[0] * (int64_t)lg_dtype_size(a->dtype);
}

static bool run_cell(const layer *l, const char *entry) {
  return lg_cuda_launch(l->h.device, &(lg_cuda_build){"lstm.cu", entry, "DTYPE", {l->dtype}},
                        lg_cuda_grid_for(l->args.count), &l->args);
}

LG_CUDA_KERNEL(lstm) {
  const lg_array *const *in = launch->inputs, *const *out = launch->outputs;
  layer l;
  bool ok =
      begin(&l, launch, in[0], in[1]) && lg_copy_array(&l.h, in[1]) && lg_copy_array(&l.c, in[2]);
  lg_array transposed = lg_cuda_swapped(l.weight, 0, 1);
  for (int64_t turn = 0; ok && turn < l.steps; turn++) {
    int64_t step = l.first + turn * l.direction;
    l.args.added = at_step(in[0], step), l.args.gates = at_step(out[2], step);
    l.args.every_h = at_step(out[0], step), l.args.every_c = at_step(out[1], step);
    ok = lg_cuda_multiply(l.product, l.h, transposed) && run_cell(&l, "lstm_cell");
  }
  return ok;
}

LG_CUDA_KERNEL(lstm_gradient) {
  const lg_array *const *in = launch->inputs, *const *out = launch->outputs;
  layer l;
  if (!begin(&l, launch, in[2], in[4])) return false;
  size_t bytes = l.args.count * lg_dtype_size(l.h.dtype);
  bool ok = lg_cuda_zero(launch->device, l.h.data, bytes) &&
            lg_cuda_zero(launch->device, l.c.data, bytes);
  for (int64_t turn = l.steps - 1; ok && turn >= 0; turn--) {
    int64_t step = l.first + turn * l.direction;
    for (int k = 0; k < 2; k++) {
      l.args.seeds[k] = at_step(in[k], step);
      l.args.seed_strides[k][0] = in[k]->strides[1], l.args.seed_strides[k][1] = in[k]->strides[2];
    }
    l.args.gates = at_step(in[2], step), l.args.every_c = at_step(in[3], step);
    l.args.c_before = turn ? at_step(in[3], step - l.direction) : in[4]->data;
    l.args.added = at_step(out[0], step);
    ok = run_cell(&l, "lstm_cell_gradient") && lg_cuda_multiply(l.h, l.product, l.weight);
  }
  return ok && lg_copy_array(out[1], &l.h) && lg_copy_array(out[2], &l.c);
}
