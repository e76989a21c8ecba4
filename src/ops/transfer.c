// Moving values: between devices, out to the host, and away from their derivatives.
#include <string.h>

#include "ops/ops.h"

static bool infer_transfer(lg_call *call) {
  call->device = *(lg_device *const *)call->params;
  return lg_infer_like_input(call);
}

static void transfer_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = lg_transfer(rule->seeds[0], rule->input_types->device);
}

static lg_op transfer_op = {.name = "transfer",
                            .params_size = sizeof(lg_device *),
                            .flags = LG_OP_LINEAR,
                            .takes_complex = true,
                            .infer = infer_transfer,
                            .accepts = lg_accepts_row_major,
                            .gradient = transfer_gradient};

lg_tensor *lg_transfer(lg_tensor *x, lg_device *device) {
  if (!lg_check_tensor(x) || !device) return NULL;
  return x->device == device ? x : LG_APPLY(&transfer_op, &device, x);
}

static void view_whole(const lg_call *call) {
  memcpy(call->outputs[0]->strides, call->inputs[0]->strides, sizeof call->inputs[0]->strides);
}

static lg_op detach_op = {.name = "detach", .infer = lg_infer_like_input, .view = view_whole};

lg_tensor *lg_detach(lg_tensor *x) { return LG_APPLY(&detach_op, NULL, x); }

// Why the values of `x` cannot be read, or NULL.
static const char *hidden_by(const lg_tensor *x) {
  if (lg_current_context()->tracer)
    return "cannot read a value under compile or trace, where nothing has run yet";
  for (; x->inner; x = x->inner)
    if (x->level->kind->is_batching)
      return "cannot read a mapped value under vmap: each example has its own";
  if (x->data) return NULL;
  return lg_holds_data(x->device)
             ? "a placeholder, or a tensor made under compile or trace, has no values"
             : "a tensor on meta has no values";
}

bool lg_has_values(const lg_tensor *x) { return !hidden_by(lg_is_stale(x) ? x->base : x); }

static lg_tensor *readable(lg_tensor *x) {
  if (!lg_check_tensor(x) || !lg_refresh(x) || (x->level && !lg_check_level(x->level))) return NULL;
  const char *reason = hidden_by(x);
  return reason ? LG_FAIL_NULL("%s", reason) : (lg_tensor *)lg_innermost(x);
}

bool lg_read(lg_tensor *x, lg_dtype dtype, void *data) {
  size_t mark = lg_pool_mark();
  bool was_recording = lg_swap_recording(false);
  x = lg_contiguous(lg_cast(readable(x), dtype));
  lg_swap_recording(was_recording);
  size_t bytes = x ? lg_numel(x) * lg_dtype_size(dtype) : 0;
  bool done = bytes ? x->device->backend->download(x->device, data, x->data, bytes) : x != NULL;
  lg_pool_drain(mark);
  return done;
}

bool lg_peek_data(lg_tensor *x, void **data) {
  if (!(x = readable(x)) || !lg_synchronize(x->device)) return false;
  *data = x->data;
  return true;
}

bool lg_data(lg_tensor *x, void **data) {
  if (!lg_peek_data(x, data)) return false;
  lg_innermost(x)->storage->exposed = lg_next_sequence();
  return true;
}
