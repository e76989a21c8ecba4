// Leaves, and the gradients that they collect.
#include "autodiff/tape.h"
#include "core/tracer.h"

lg_tensor *lg_read_grad(lg_tensor *x) {
  lg_tensor **place = LG_TELL_TRACER(find_grad, &x->grad, x, false);
  return place ? *place : NULL;
}

bool lg_write_grad(lg_tensor *x, lg_tensor *grad) {
  lg_tensor **place = LG_TELL_TRACER(find_grad, &x->grad, x, true);
  if (!place) return false;
  lg_hold(grad);
  lg_drop(*place);
  *place = grad;
  return true;
}

static bool is_leaf(const lg_tensor *x) { return x->edge.node && x->edge.node->leaf == x; }

bool lg_set_requires_grad(lg_tensor *x, bool requires_grad) {
  if (!lg_check_tensor(x) || !LG_TELL_TRACER(note_leaf, true, x)) return false;
  if (requires_grad) {
    if (!lg_is_float(x->dtype))
      return lg_fail("only floating-point tensors can require a gradient, not %s",
                     lg_dtype_name(x->dtype));
    return x->edge.node || lg_make_leaf(x);
  }
  if (!is_leaf(x) && lg_requires_grad(x))
    return lg_fail("this tensor is the result of an op, not a leaf; use detach");
  lg_drop_edge(x);
  return true;
}

bool lg_has_grad(lg_tensor *x) { return x && lg_read_grad(x); }

lg_tensor *lg_grad(lg_tensor *x) {
  if (!x) return NULL;
  lg_tensor *grad = lg_read_grad(x);
  return grad ? lg_pool_add(lg_hold(grad)) : LG_FAIL_NULL("this tensor has no gradient");
}

bool lg_set_grad(lg_tensor *x, lg_tensor *grad) {
  if (!lg_check_tensor(x) || !lg_check_tensor(grad)) return false;
  if (!lg_same_shape(&x->array, &grad->array) || x->dtype != grad->dtype ||
      x->device != grad->device)
    return lg_fail("a gradient of %s %s on %s does not fit a tensor of %s %s on %s",
                   lg_dtype_name(grad->dtype), LG_SHAPE_TEXT(grad), grad->device->name,
                   lg_dtype_name(x->dtype), LG_SHAPE_TEXT(x), x->device->name);
  if (grad->level)
    return lg_fail("a value from inside %s cannot be stored", grad->level->kind->name);
  // Gradients that have gradients could form a ring, which would never be freed.
  if (grad == x || grad->grad) grad = lg_alias_with_edge(grad, grad->edge);
  return grad && lg_write_grad(x, grad);
}

bool lg_clear_grad(lg_tensor *x) { return x && lg_write_grad(x, NULL); }

static bool is_unshared(const lg_tensor *x) {
  for (; x->inner; x = x->inner)
    if (x->object.references > 1) return false;
  return x->object.references == 1 && x->storage->object.references == 1 && !x->storage->borrowed &&
         lg_is_contiguous(x) && x->storage->bytes == lg_numel(x) * lg_dtype_size(x->dtype);
}

lg_tensor *lg_unshared(lg_tensor *gradient) {
  return is_unshared(gradient) ? gradient : lg_row_major_copy(gradient);
}

static lg_tensor *converted(lg_tensor *x, lg_dtype dtype, lg_device *device) {
  return lg_transfer(lg_cast(x, dtype), device);
}

bool lg_convert_in_place(lg_tensor *x, lg_dtype dtype, lg_device *device) {
  if (!lg_check_tensor(x) || !lg_check_dtype(dtype) || !device) return false;
  if (x->dtype == dtype && x->device == device) return true;
  if (x->level || lg_current_context()->tracer || (x->edge.node && !is_leaf(x)))
    return lg_fail("only a leaf can be converted in place, and not inside a transform");
  bool was_recording = lg_swap_recording(false);
  lg_tensor *value = converted(x, dtype, device);
  lg_tensor *grad = x->grad ? converted(x->grad, dtype, device) : NULL;
  lg_swap_recording(was_recording);
  // A new leaf, since what was recorded before has gradients of the old type.
  if (!value || (x->grad && !grad) || (x->edge.node && !lg_set_requires_grad(value, true)))
    return false;
  lg_drop_edge(x);
  lg_drop(x->storage);
  x->array = value->array;
  x->offset = value->offset;
  lg_share_storage(x, value->storage);
  x->edge = (lg_edge){lg_hold(value->edge.node), 0};
  if (x->edge.node) x->edge.node->leaf = x;
  return lg_write_grad(x, grad);
}
