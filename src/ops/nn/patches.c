// im2col and col2im, each of which is the other's transpose and gradient.
#include "core/error.h"
#include "ops/nn/window.h"

static lg_op unfold_op, fold_op;

// Like input 0, with `sizes` in place of its last `replaced` dimensions.
static bool infer_ending(const lg_call *call, int replaced, const int64_t *sizes, int count) {
  const lg_tensor *x = call->inputs[0];
  int64_t shape[LG_MAX_DIMS + LG_AXES];
  int kept = x->ndim - replaced;
  for (int d = 0; d < kept + count; d++) shape[d] = d < kept ? x->shape[d] : sizes[d - kept];
  return lg_check_float(x) && lg_infer(call, 0, x->dtype, shape, kept + count);
}

static bool infer_unfold(lg_call *call) {
  const lg_window *w = call->params;
  return infer_ending(call, (int)w->rank, (int64_t[]){lg_volume(w->taps), lg_volume(w->grid)}, 2);
}

static bool infer_fold(lg_call *call) {
  const lg_window *w = call->params;
  return infer_ending(call, 2, LG_USED_AXES(w, image), (int)w->rank);
}

#define PATCH_OP(name_, transpose)                                           \
  static void name_##_gradient(const lg_rule *rule, lg_tensor **gradients) { \
    gradients[0] = LG_APPLY(&transpose##_op, rule->params, rule->seeds[0]);  \
  }                                                                          \
  static lg_op name_##_op = {.name = #name_,                                 \
                             .params_size = sizeof(lg_window),               \
                             .flags = LG_OP_LINEAR,                          \
                             .infer = infer_##name_,                         \
                             .accepts = lg_accepts_row_major,                \
                             .gradient = name_##_gradient};
PATCH_OP(unfold, fold)
PATCH_OP(fold, unfold)

lg_tensor *lg_unfold(lg_tensor *x, int64_t rank, const int64_t size[3], const int64_t stride[3],
                     const int64_t padding[3], const int64_t dilation[3]) {
  lg_window w;
  if (!lg_check_tensor(x) || !lg_describe_window(&w, rank, size, stride, padding, dilation))
    return NULL;
  if (x->ndim < rank) return LG_FAIL_NULL("shape %s holds no image", LG_SHAPE_TEXT(x));
  return lg_slide_window(&w, x, false) ? LG_APPLY(&unfold_op, &w, x) : NULL;
}

lg_tensor *lg_fold(lg_tensor *x, int64_t rank, const int64_t image[3], const int64_t size[3],
                   const int64_t stride[3], const int64_t padding[3], const int64_t dilation[3]) {
  lg_window w;
  if (!lg_check_tensor(x) || !lg_describe_window(&w, rank, size, stride, padding, dilation))
    return NULL;
  lg_tensor *like = lg_constant(&(lg_type){image, x->device, (int)rank, x->dtype}, 0);
  if (!like || !lg_slide_window(&w, like, false)) return NULL;
  int64_t ending[] = {lg_volume(w.taps), lg_volume(w.grid)};
  if (x->ndim < 2 || LG_SIZE(x, -2) != ending[0] || LG_SIZE(x, -1) != ending[1])
    return LG_FAIL_NULL("shape %s does not end in the taps and the windows, %s", LG_SHAPE_TEXT(x),
                        lg_format_shape(ending, 2).text);
  return LG_APPLY(&fold_op, &w, x);
}
