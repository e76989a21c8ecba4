// The convolution kernels: each describes its launch, and picks a method.
#include "convolution.h"

// ---- Phases

static lg_phase_axis forward_axis(const lg_window *w, int axis) {
  return (lg_phase_axis){.count = w->grid[axis],
                         .target_step = 1,
                         .source_step = w->stride[axis],
                         .taps = w->taps[axis],
                         .tap_step = 1,
                         .first_reach = -w->padding[axis],
                         .reach_step = w->dilation[axis]};
}

static lg_phase_axis transposed_axis(const lg_window *w, int axis, int64_t remainder) {
  int64_t stride = w->stride[axis];
  lg_phase_axis p = {.count = lg_ceil_div(w->image[axis] - remainder, stride),
                     .target_first = remainder,
                     .target_step = stride,
                     .source_step = 1};
  for (int64_t tap = 0; tap < w->taps[axis]; tap++) {
    int64_t distance = remainder + w->padding[axis] - tap * w->dilation[axis];
    if (distance % stride) continue;
    if (p.taps == 0) p.first_tap = tap, p.first_reach = distance / stride;
    if (p.taps == 1)
      p.tap_step = tap - p.first_tap, p.reach_step = distance / stride - p.first_reach;
    p.taps++;
  }
  return p;
}

bool lg_find_phase(const lg_convolution *c, int64_t index, lg_phase *phase) {
  const lg_window *w = c->window;
  phase->rows = c->batch, phase->taps = 1;
  for (int axis = LG_AXES - 1; axis >= 0; axis--) {
    lg_phase_axis *p = &phase->axes[axis];
    if (c->role == LG_TRANSPOSE) {
      int64_t remainders = lg_imin(w->stride[axis], w->image[axis]);
      *p = transposed_axis(w, axis, index % remainders);
      index /= remainders;
    } else {
      *p = forward_axis(w, axis);
    }
    phase->rows *= p->count, phase->taps *= p->taps;
  }
  return index == 0;
}

lg_tap lg_find_tap(const lg_convolution *c, const lg_phase *phase, int64_t index) {
  lg_tap tap;
  int64_t at[LG_AXES];
  for (int axis = LG_AXES - 1; axis >= 0; axis--) {
    const lg_phase_axis *p = &phase->axes[axis];
    at[axis] = p->first_tap + index % p->taps * p->tap_step;
    tap.reach[axis] = p->first_reach + index % p->taps * p->reach_step;
    index /= p->taps;
  }
  tap.index = lg_pixel(c->window->taps, 0, at);
  return tap;
}

// ---- Kernels

static lg_images images_of(const lg_array *a, const int64_t *sizes, int64_t groups) {
  return (lg_images){a->data, sizes, a->shape[1] / groups, a->shape[1]};
}

static lg_convolution describe(const lg_launch *launch, lg_convolution_role role) {
  const lg_convolution_params *params = launch->params;
  const lg_window *w = &params->window;
  bool correlates = role == LG_CORRELATE, transposes = role == LG_TRANSPOSE;
  const lg_array *source = launch->inputs[0];
  const lg_array *weight = correlates ? launch->outputs[0] : launch->inputs[1];
  const lg_array *target = correlates ? launch->inputs[1] : launch->outputs[0];
  int64_t taps = lg_volume(w->taps), filter = weight->shape[1] * taps;
  return (lg_convolution){
      .role = role,
      .window = w,
      .device = launch->device,
      .dtype = source->dtype,
      .batch = source->shape[0],
      .groups = params->groups,
      .source = images_of(source, transposes ? w->grid : w->image, params->groups),
      .target = images_of(target, transposes ? w->image : w->grid, params->groups),
      .weight = weight->data,
      .group_stride = weight->shape[0] / params->groups * filter,
      .input_stride = transposes ? filter : taps,
      .output_stride = transposes ? taps : filter,
      .bias = launch->input_count > 2 ? launch->inputs[2]->data : NULL};
}

static bool run(const lg_convolution *c) {
  // Only a weight's gradient has elements with no batch.
  if (c->batch == 0)
    return memset(c->weight, 0, c->groups * c->group_stride * lg_dtype_size(c->dtype));
  if (c->source.channels == 1 && c->target.channels == 1 && c->groups > 1)
    return lg_convolve_depthwise(c);
  bool done = false;
  return lg_convolve_by_winograd(c, &done) && (done || lg_convolve_by_gemm(c));
}

#define IN_ROLE(name, role)                    \
  static bool name(const lg_launch *launch) {  \
    lg_convolution c = describe(launch, role); \
    return run(&c);                            \
  }
IN_ROLE(convolve, LG_CONVOLVE)
IN_ROLE(transpose, LG_TRANSPOSE)
IN_ROLE(correlate, LG_CORRELATE)

LG_CPU_KERNEL(convolution) { return lg_run_in_floats(launch, convolve, convolve); }
LG_CPU_KERNEL(convolution_transpose) { return lg_run_in_floats(launch, transpose, transpose); }
LG_CPU_KERNEL(convolution_weight) { return lg_run_in_floats(launch, correlate, correlate); }

LG_CPU_KERNEL(fused_convolution) {
  const lg_epilogue_params *p = launch->params;
  lg_convolution c = describe(launch, p->transposes ? LG_TRANSPOSE : LG_CONVOLVE);
  c.bias = lg_optional_input(launch, p->bias);
  c.epilogue = lg_epilogue_of(launch), c.kept = lg_packings_of(launch);
  return run(&c);
}
