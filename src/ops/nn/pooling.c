// Pooling. Each op is paired with its transpose, which is its gradient.
#include <inttypes.h>
#include <math.h>

#include "core/error.h"
#include "ops/nn/window.h"

static lg_op sum_pool_op, sum_unpool_op, max_unpool_op;

static const lg_window *window_of(const void *params) {
  return &((const lg_window_params *)params)->window;
}

// Like input 0, with `sizes` for the window's axes.
static bool infer_axes(const lg_call *call, const int64_t sizes[LG_AXES]) {
  lg_array like = call->inputs[0]->array;
  for (int64_t dim = -window_of(call->params)->rank; dim < 0; dim++)
    LG_SIZE(&like, dim) = sizes[LG_AXES + dim];
  return lg_infer(call, 0, like.dtype, like.shape, like.ndim);
}

static bool infer_image(lg_call *call) { return infer_axes(call, window_of(call->params)->image); }

static bool infer_grid(lg_call *call) {
  if (!lg_check_float(call->inputs[0]) || !infer_axes(call, window_of(call->params)->grid))
    return false;
  const lg_tensor *y = call->outputs[0];
  return call->output_count == 1 || lg_infer(call, 1, LG_INT32, y->shape, y->ndim);
}

static lg_dims inner_dims(const lg_call *call, int input) {
  (void)input;
  return ((const lg_window_params *)call->params)->inner;
}

static void lay_out(const lg_call *call) {
  for (int i = 0; i < call->output_count; i++)
    lg_set_layout(&call->outputs[i]->array, inner_dims(call, 0));
}

#define WINDOW_OP(name_)                                                            \
  .name = name_, .params_size = sizeof(lg_window_params), .inner_dims = inner_dims, \
  .lay_out = lay_out

#define LINEAR_OP(name, infer_, transpose)                                            \
  static void name##_gradient(const lg_rule *rule, lg_tensor **gradients) {           \
    gradients[0] = LG_APPLY(&transpose##_op, rule->params, rule->seeds[0]);           \
  }                                                                                   \
  static lg_op name##_op = {WINDOW_OP(#name), .flags = LG_OP_LINEAR, .infer = infer_, \
                            .gradient = name##_gradient};

LINEAR_OP(sum_pool, infer_grid, sum_unpool)
LINEAR_OP(sum_unpool, infer_image, sum_pool)

// ---- The maximum

static lg_tensor *pick(const lg_window *w, lg_tensor *images, lg_tensor *positions) {
  int rank = (int)w->rank;
  lg_tensor *index = lg_reshape_last(positions, rank, (int64_t[]){lg_volume(w->grid)}, 1);
  lg_tensor *flat = lg_reshape_last(images, rank, (int64_t[]){lg_volume(w->image)}, 1);
  lg_tensor *picked = lg_gather_for("max_pool", flat, -1, lg_cast(index, LG_INT64));
  return lg_reshape_last(picked, 1, LG_USED_AXES(w, grid), rank);
}

static void max_pool_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = LG_APPLY(&max_unpool_op, rule->params, lg_seed(rule, 0), rule->outputs[1]);
}

static void max_pool_tangent(const lg_rule *rule, lg_tensor **tangents) {
  tangents[0] = pick(window_of(rule->params), rule->seeds[0], rule->outputs[1]);
}

static lg_op max_pool_op = {WINDOW_OP("max_pool"), .infer = infer_grid,
                            .gradient = max_pool_gradient, .keeps = {LG_OUTPUT(1)},
                            .tangent = max_pool_tangent};

static void max_unpool_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = pick(window_of(rule->params), rule->seeds[0], rule->inputs[1]);
}

static lg_op max_unpool_op = {WINDOW_OP("max_unpool"), .flags = LG_OP_LINEAR, .infer = infer_image,
                              .gradient = max_unpool_gradient, .keeps = {LG_INPUT(1)}};

// ---- Public

// Dilated taps can step right over a small image.
static bool check_reaches_image(const lg_window *w, int axis) {
  int64_t step = w->dilation[axis], size = w->image[axis];
  for (int64_t at = 0; step > size && at < w->grid[axis]; at++) {
    int64_t first = at * w->stride[axis] - w->padding[axis];
    if (first >= 0) break;
    if ((first % step + step) % step >= size) return lg_fail("a window would hold only padding");
  }
  return true;
}

static bool describe_pool(lg_window_params *params, const lg_tensor *x, int64_t rank,
                          const int64_t *size, const int64_t *stride, const int64_t *padding,
                          const int64_t *dilation, bool ceil_mode) {
  lg_window *w = &params->window;
  if (!lg_check_tensor(x) || !lg_describe_window(w, rank, size, stride, padding, dilation))
    return false;
  if (x->ndim < rank)
    return lg_fail("cannot pool %" PRId64 " dimensions of shape %s", rank, LG_SHAPE_TEXT(x));
  if (!lg_slide_window(w, x, ceil_mode)) return false;
  // The result and the gradients follow the input.
  if (lg_leans_to_layout(&x->array, lg_window_channels(w))) params->inner = lg_window_channels(w);
  for (int axis = 0; axis < LG_AXES; axis++) {
    if (w->padding[axis] > w->taps[axis] / 2)
      return lg_fail("a padding of %" PRId64 " is over half of the window's size, %" PRId64,
                     w->padding[axis], w->taps[axis]);
    if (!check_reaches_image(w, axis)) return false;
  }
  return true;
}

bool lg_max_pool_with_positions(lg_tensor *x, int64_t rank, const int64_t size[3],
                                const int64_t stride[3], const int64_t padding[3],
                                const int64_t dilation[3], bool ceil_mode, lg_tensor *out[2]) {
  lg_window_params params = {.scale = 1};
  return describe_pool(&params, x, rank, size, stride, padding, dilation, ceil_mode) &&
         lg_apply(&max_pool_op, &params, LG_LIST(x), out, 2);
}

lg_tensor *lg_max_pool(lg_tensor *x, int64_t rank, const int64_t size[3], const int64_t stride[3],
                       const int64_t padding[3], const int64_t dilation[3], bool ceil_mode) {
  lg_tensor *results[2] = {NULL};
  lg_max_pool_with_positions(x, rank, size, stride, padding, dilation, ceil_mode, results);
  return results[0];
}

// The number of positions that each window averages, times `unit`. If that is always the whole
// window, this sets `*whole` and returns NULL.
static lg_tensor *count_positions(lg_window w, double unit, lg_device *device, bool counts_padding,
                                  bool *whole) {
  *whole = true;
  for (int axis = 0; axis < LG_AXES; axis++) {
    if (counts_padding) w.image[axis] += 2 * w.padding[axis], w.padding[axis] = 0;
    int64_t end = (w.grid[axis] - 1) * w.stride[axis] + w.taps[axis];
    *whole = *whole && w.padding[axis] == 0 && end <= w.image[axis];
  }
  if (*whole) return NULL;
  lg_tensor *ones = lg_full(LG_USED_AXES(&w, image), (int)w.rank, lg_number(1), LG_FLOAT32, device);
  return LG_APPLY(&sum_pool_op, (&(lg_window_params){w, unit, 0}), ones);
}

lg_tensor *lg_avg_pool(lg_tensor *x, int64_t rank, const int64_t size[3], const int64_t stride[3],
                       const int64_t padding[3], bool ceil_mode, bool counts_padding) {
  lg_window_params params = {.scale = 1};
  if (!describe_pool(&params, x, rank, size, stride, padding, (int64_t[]){1, 1, 1}, ceil_mode) ||
      !lg_check_float(x))
    return NULL;
  double taps = 1;
  for (int axis = 0; axis < LG_AXES; axis++) taps *= (double)params.window.taps[axis];
  // A power of two, which rounds nothing and keeps every sum in range.
  params.scale = exp2(-ceil(log2(taps)));
  bool whole;
  lg_tensor *counts =
      count_positions(params.window, params.scale, x->device, counts_padding, &whole);
  // Kernels add one value after another, so a long float32 total drifts.
  bool is_long = taps > 1 << 16;
  if (!whole || is_long) {
    lg_tensor *sums =
        LG_APPLY(&sum_pool_op, &params, is_long ? lg_cast(x, LG_FLOAT64) : lg_widen(x));
    return lg_cast(
        LG_MAP("sum count", "sum / count", sums, whole ? lg_number(taps * params.scale) : counts),
        x->dtype);
  }
  params.scale = 1 / taps;
  return LG_APPLY(&sum_pool_op, &params, x);
}
