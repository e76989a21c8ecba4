// Resizing of pictures as they are loaded. It has no derivative.
#include "backend/image_primitives.h"
#include "core/error.h"
#include "ops/ops.h"

static bool infer_resize_image(lg_call *call) {
  const lg_resize_image_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  if (x->ndim != 3 || x->shape[2] > 4 || !lg_numel(x) || params->height < 1 || params->width < 1)
    return lg_fail("cannot resize pixels of shape %s", LG_SHAPE_TEXT(x));
  if (x->dtype != LG_UINT8 && x->dtype != LG_FLOAT32)
    return lg_fail("needs a uint8 or float32 image, not %s", lg_dtype_name(x->dtype));
  return lg_infer(call, 0, x->dtype, (int64_t[]){x->shape[2], params->height, params->width}, 3);
}

static bool has_dense_rows(const lg_call *call, int input) {
  const lg_tensor *x = call->inputs[input];
  return x->strides[1] == x->shape[2] && (x->strides[2] == 1 || x->shape[2] == 1);
}

static lg_op resize_image_op = {.name = "resize_image",
                                .params_size = sizeof(lg_resize_image_params),
                                .infer = infer_resize_image,
                                .accepts = has_dense_rows};

lg_tensor *lg_resize_image(lg_tensor *pixels, int64_t height, int64_t width, int filter) {
  return LG_APPLY(&resize_image_op, (&(lg_resize_image_params){height, width, filter}), pixels);
}
