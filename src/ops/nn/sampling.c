// Sampling images at points and in boxes. Each op that is linear in the images is paired with its
// transpose. A derivative by a coordinate is the same op with other weights, so the set is closed
// under differentiation.
#include <inttypes.h>
#include <math.h>

#include "backend/sampling_primitives.h"
#include "core/error.h"
#include "ops/ops.h"

enum { IMAGES, POINTS, VALUES };
enum { MAX_RATIO = 1024 };

static lg_op sample_op, splat_op, roi_align_op, roi_splat_op;

// The batch dimensions of the points, and then `ndim` sizes.
static bool infer_batched(const lg_call *call, int output, lg_dtype dtype, const int64_t *sizes,
                          int ndim) {
  const lg_tensor *points = call->inputs[POINTS];
  int64_t shape[2 * LG_MAX_DIMS];
  int batch = points->ndim - 2;
  for (int d = 0; d < batch + ndim; d++) shape[d] = d < batch ? points->shape[d] : sizes[d - batch];
  return lg_infer(call, output, dtype, shape, batch + ndim);
}

// ---- Points

static bool infer_sample(lg_call *call) {
  const lg_tensor *x = call->inputs[IMAGES];
  return lg_infer_resized(call, 0, call->inputs[POINTS], -1, LG_SIZE(x, -1));
}

static bool infer_splat(lg_call *call) {
  const lg_sampler *s = call->params;
  const lg_tensor *values = call->inputs[0];
  int64_t sizes[] = {s->sizes[2], s->sizes[1], s->sizes[0], LG_SIZE(values, -1)};
  return infer_batched(call, 0, values->dtype, sizes + 3 - s->rank, s->rank + 1);
}

static bool infer_slopes(lg_call *call) {
  const lg_tensor *points = call->inputs[POINTS];
  return lg_infer(call, 0, points->dtype, points->shape, points->ndim);
}

// Planes of channels are read where they lie, unless there is work enough to repay a copy.
static bool accepts_images(const lg_call *call, int input) {
  const lg_sampler *s = call->params;
  const lg_tensor *x = call->inputs[input];
  if (lg_is_contiguous(x)) return true;
  int64_t pixels = s->sizes[0] * s->sizes[1] * s->sizes[2];
  return input == IMAGES && x->ndim == s->rank + 2 &&
         (LG_STRIDE(x, -1) == 1 || LG_SIZE(x, -1) <= 4 ||
          LG_SIZE(call->inputs[POINTS], -2) < pixels / 16);
}

static bool slopes_composite(const lg_call *call) {
  const lg_sampler *s = call->params;
  lg_tensor *const *in = call->inputs, *slopes[LG_SAMPLED_AXES];
  for (int axis = 0; axis < s->rank; axis++) {
    lg_sampler varied = *s;
    varied.orders[axis]++;
    lg_tensor *derivatives = LG_APPLY(&sample_op, &varied, in[IMAGES], in[POINTS]);
    slopes[axis] =
        lg_reduce(LG_MAP("a b", "a * b", derivatives, in[VALUES]), lg_dim_bit(-1), LG_SUM);
  }
  return (call->outputs[0] = lg_cat(slopes, s->rank, -1));
}

static lg_op slopes_op = {.name = "sample_slopes",
                          .params_size = sizeof(lg_sampler),
                          .infer = infer_slopes,
                          .accepts = accepts_images,
                          .composite = slopes_composite};

static lg_tensor *slopes_of(const lg_rule *rule, lg_tensor *images, lg_tensor *values) {
  if (((const lg_sampler *)rule->params)->mode == LG_NEAREST)
    return lg_constant(&rule->input_types[POINTS], 0);
  return LG_APPLY(&slopes_op, rule->params, images, rule->inputs[POINTS], values);
}

static void sample_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *g = rule->seeds[0], *points = rule->inputs[POINTS];
  if (rule->wanted[IMAGES]) gradients[IMAGES] = LG_APPLY(&splat_op, rule->params, g, points);
  if (rule->wanted[POINTS]) gradients[POINTS] = slopes_of(rule, rule->inputs[IMAGES], g);
}

static void splat_gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *g = rule->seeds[0], *points = rule->inputs[POINTS];
  if (rule->wanted[0]) gradients[0] = LG_APPLY(&sample_op, rule->params, g, points);
  if (rule->wanted[POINTS]) gradients[POINTS] = slopes_of(rule, g, rule->inputs[0]);
}

#define POINT_OP(name_, accepts_)                               \
  static lg_op name_##_op = {.name = #name_,                    \
                             .params_size = sizeof(lg_sampler), \
                             .infer = infer_##name_,            \
                             .accepts = (accepts_),             \
                             .gradient = name_##_gradient,      \
                             .keeps = {LG_INPUT(POINTS), LG_INPUT(0) | LG_INPUT(POINTS)}};
POINT_OP(sample, accepts_images)
POINT_OP(splat, lg_accepts_row_major)

// Checks what points and boxes have in common, and sets the sizes.
static bool describe_images(lg_sampler *s, const lg_tensor *x, const lg_tensor *points) {
  if (!lg_check_float(x) || !lg_check_same_dtype(x, points)) return false;
  if (lg_is_narrow_float(x->dtype)) return lg_fail("half types must be widened first");
  if (s->rank < 2 || s->rank > LG_SAMPLED_AXES || x->ndim != s->rank + 2)
    return lg_fail("cannot sample %d axes of shape %s", s->rank, LG_SHAPE_TEXT(x));
  for (int axis = 0; axis < LG_SAMPLED_AXES; axis++) {
    s->sizes[axis] = axis < s->rank ? LG_SIZE(x, -2 - axis) : 1;
    if (s->sizes[axis] == 0) return lg_fail("the images have no pixels");
  }
  return s->sizes[0] * s->sizes[1] <= INT32_MAX || lg_fail("an image has 2^31 pixels or more");
}

lg_tensor *lg_sample(lg_tensor *x, lg_tensor *points, int mode, int padding, int units) {
  if (!lg_check_tensor(x) || !lg_check_tensor(points)) return NULL;
  if (points->ndim != 3 || x->ndim == 0 || points->shape[0] != x->shape[0] ||
      points->shape[2] != x->ndim - 2)
    return LG_FAIL_NULL("points %s do not suit images %s", LG_SHAPE_TEXT(points), LG_SHAPE_TEXT(x));
  if (mode < LG_NEAREST || mode > LG_CUBIC) return LG_FAIL_NULL("there is no mode %d", mode);
  lg_sampler s = {
      .rank = x->ndim - 2, .mode = mode, .padding = padding, .units = units, .bins = {1, 1}};
  return describe_images(&s, x, points) ? LG_APPLY(&sample_op, &s, x, points) : NULL;
}

// ---- Boxes, which are constants to every derivative

static bool infer_bins(const lg_call *call, int output, lg_dtype dtype, int64_t channels) {
  const lg_sampler *s = call->params;
  int64_t sizes[] = {LG_SIZE(call->inputs[POINTS], -2), s->bins[1], s->bins[0], channels};
  return infer_batched(call, output, dtype, sizes, LG_COUNT(sizes));
}

static bool infer_roi_align(lg_call *call) {
  return infer_bins(call, 0, call->inputs[IMAGES]->dtype, LG_SIZE(call->inputs[IMAGES], -1));
}

static bool infer_roi_splat(lg_call *call) {
  const lg_sampler *s = call->params;
  int64_t sizes[] = {s->images, s->sizes[1], s->sizes[0], LG_SIZE(call->inputs[0], -1)};
  return infer_batched(call, 0, call->inputs[0]->dtype, sizes, LG_COUNT(sizes));
}

static bool infer_roi_argmax(lg_call *call) {
  return infer_bins(call, 0, LG_INT64, LG_SIZE(call->inputs[IMAGES], -1)) &&
         infer_bins(call, 1, LG_BOOL, 1);
}

#define BOX_OP(name_, transpose)                                                                  \
  static void name_##_gradient(const lg_rule *rule, lg_tensor **gradients) {                      \
    gradients[0] = LG_APPLY(&transpose##_op, rule->params, rule->seeds[0], rule->inputs[POINTS]); \
  }                                                                                               \
  static lg_op name_##_op = {.name = #name_,                                                      \
                             .params_size = sizeof(lg_sampler),                                   \
                             .flags = LG_OP_MULTILINEAR,                                          \
                             .infer = infer_##name_,                                              \
                             .accepts = lg_accepts_row_major,                                     \
                             .gradient = name_##_gradient,                                        \
                             .keeps = {LG_INPUT(POINTS)}};
BOX_OP(roi_align, roi_splat)
BOX_OP(roi_splat, roi_align)

static lg_op roi_argmax_op = {.name = "roi_argmax",
                              .params_size = sizeof(lg_sampler),
                              .infer = infer_roi_argmax,
                              .accepts = lg_accepts_row_major};

static bool describe_boxes(lg_sampler *s, const lg_tensor *x, const lg_tensor *boxes,
                           const int64_t bins[2], double scale) {
  if (!lg_check_tensor(x) || !lg_check_tensor(boxes) || !lg_check_shape(bins, 2)) return false;
  if (boxes->ndim != 2 || boxes->shape[1] != 5)
    return lg_fail("the boxes must be count x 5, not %s", LG_SHAPE_TEXT(boxes));
  *s = (lg_sampler){.rank = 2,
                    .mode = LG_LINEAR,
                    .padding = LG_PAD_BORDER,
                    .bins = {bins[1], bins[0]},
                    .scale = scale};
  if (!describe_images(s, x, boxes)) return false;
  s->images = x->shape[0];
  return s->images > 0 || boxes->shape[0] == 0 || lg_fail("there are boxes, but no images");
}

lg_tensor *lg_roi_align(lg_tensor *x, lg_tensor *boxes, const int64_t bins[2], double scale,
                        int64_t ratio, bool aligned) {
  lg_sampler s;
  if (!describe_boxes(&s, x, boxes, bins, scale)) return NULL;
  if (ratio > MAX_RATIO)
    return LG_FAIL_NULL("sampling_ratio must be at most %d, not %" PRId64, MAX_RATIO, ratio);
  s.ratio = ratio > 0 ? (int)ratio : 0;
  s.shift = aligned ? 0.5 : 0, s.least_side = aligned ? -INFINITY : 1;
  return LG_APPLY(&roi_align_op, &s, x, lg_detach(boxes));
}

bool lg_roi_argmax(lg_tensor *x, lg_tensor *boxes, const int64_t bins[2], double scale,
                   lg_tensor *out[2]) {
  lg_sampler s;
  return describe_boxes(&s, x, boxes, bins, scale) &&
         lg_apply(&roi_argmax_op, &s, LG_LIST(x, boxes), out, 2);
}

// ---- Non-maximum suppression

static bool infer_nms(lg_call *call) {
  const lg_tensor *groups = call->inputs[1];
  return lg_infer(call, 0, LG_BOOL, groups->shape, groups->ndim);
}

static lg_op nms_op = {.name = "nms",
                       .params_size = sizeof(double),
                       .infer = infer_nms,
                       .accepts = lg_accepts_row_major};

lg_tensor *lg_nms(lg_tensor *boxes, lg_tensor *groups, double threshold) {
  if (!lg_check_float(boxes) || !lg_check_tensor(groups)) return NULL;
  if (boxes->ndim != 2 || boxes->shape[1] != 4 || groups->ndim != 1 ||
      groups->shape[0] != boxes->shape[0])
    return LG_FAIL_NULL("boxes %s do not suit groups %s", LG_SHAPE_TEXT(boxes),
                        LG_SHAPE_TEXT(groups));
  return LG_APPLY(&nms_op, &threshold, lg_transposed(lg_widen(boxes)), lg_cast(groups, LG_INT64));
}
