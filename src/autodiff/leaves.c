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
  if (!lg_check_tensor(x) || !lg_refresh(x) || !LG_TELL_TRACER(note_leaf, true, x)) return false;
  if (requires_grad) {
    if (!lg_is_inexact(x->dtype))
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
  if (!lg_check_tensor(x) || !lg_check_tensor(grad) || !lg_refresh(grad)) return false;
  if (!lg_same_shape(&x->array, &grad->array) || x->dtype != grad->dtype ||
      x->device != grad->device)
    return lg_fail("a gradient of %s %s on %s does not fit a tensor of %s %s on %s",
                   lg_dtype_name(grad->dtype), LG_SHAPE_TEXT(grad), grad->device->name,
                   lg_dtype_name(x->dtype), LG_SHAPE_TEXT(x), x->device->name);
  if (grad->level)
    return lg_fail("a value from inside %s cannot be stored", grad->level->kind->name);
  // A .grad with a .grad of its own could form a reference cycle, which would never be freed.
  if (grad == x || grad->grad || grad->base == x || lg_base_of(grad)->grad)
    grad = lg_alias_with_edge(grad, grad->edge);
  return grad && lg_write_grad(x, grad);
}

lg_tensor *lg_widen_grad(lg_tensor *x) {
  lg_tensor *wide = lg_widen(lg_grad(x));
  return wide && lg_write_grad(x, wide) ? wide : NULL;
}

bool lg_clear_grad(lg_tensor *x) { return x && lg_write_grad(x, NULL); }

static bool is_unshared(const lg_tensor *x) {
  for (; x->inner; x = x->inner)
    if (x->object.references > 1) return false;
  return x->object.references == 1 && lg_is_sole_user(x, 0) && !x->storage->borrowed &&
         lg_is_contiguous(x) && x->storage->bytes == lg_numel(x) * lg_dtype_size(x->dtype);
}

lg_tensor *lg_unshared(lg_tensor *gradient) {
  if (!lg_refresh(gradient)) return NULL;
  return is_unshared(gradient) ? gradient : lg_row_major_copy(gradient);
}

int64_t lg_storage_id(const lg_tensor *x) { return (int64_t)(intptr_t)lg_innermost(x)->storage; }

static lg_tensor *converted(lg_tensor *x, lg_dtype dtype, lg_device *device) {
  return lg_transfer(lg_cast(lg_alias(x), dtype), device);
}

static bool check_plain(const lg_tensor *x) {
  return (!x->level && !lg_current_context()->tracer) ||
         lg_fail("tensors cannot be converted in place inside compile or a transform");
}

static lg_tensor *view_of(const lg_tensor *base, const lg_array *layout, int64_t offset) {
  lg_tensor *view = lg_blank_tensor();
  if (!view || !base) return NULL;
  view->array = *layout;
  view->dtype = base->dtype, view->device = base->device, view->offset = offset;
  lg_share_storage(view, base->storage);
  return view;
}

bool lg_copy_together(lg_tensor *const *tensors, int count, lg_dtype dtype, lg_device *device,
                      lg_tensor **results) {
  int64_t first = INT64_MAX, last = -1;
  for (int i = 0; i < count; i++) {
    const lg_tensor *x = tensors[i];
    if (!check_plain(x)) return false;
    if (x->storage != tensors[0]->storage) return lg_fail("the tensors must have one storage");
    if (x->dtype != tensors[0]->dtype || (x->offset - tensors[0]->offset) % lg_part_count(x->dtype))
      return lg_fail("a complex tensor cannot be converted together with a view of its parts");
    if (!lg_numel(x)) continue;
    int64_t lowest, highest, start = x->offset / lg_part_count(x->dtype);
    lg_array_reach(&x->array, &lowest, &highest);
    if (start + lowest < first) first = start + lowest;
    if (start + highest > last) last = start + highest;
  }
  if (count == 0) return true;
  if (last < 0) first = 0;
  lg_array line = {.ndim = 1, .shape = {last - first + 1}, .strides = {1}};
  int parts = lg_part_count(tensors[0]->dtype);
  lg_tensor *span = view_of(tensors[0], &line, first * parts + tensors[0]->offset % parts);
  lg_tensor *copy = converted(span, dtype, device);
  if (copy && copy->storage == span->storage) copy = lg_clone(copy);
  for (int i = 0; i < count; i++) {
    const lg_tensor *x = tensors[i];
    int64_t start = lg_numel(x) ? x->offset / parts - first : 0;
    if (!(results[i] = view_of(copy, &x->array, start * lg_part_count(dtype)))) return false;
  }
  return true;
}

// Moves the contents of `value` into `x`. It cannot fail.
static void become(lg_tensor *x, const lg_tensor *value) {
  lg_drop_edge(x);
  lg_untie_view(x);
  lg_drop(x->storage);
  x->array = value->array;
  x->offset = value->offset;
  lg_share_storage(x, value->storage);
  x->edge = (lg_edge){lg_hold(value->edge.node), 0};
  if (x->edge.node) x->edge.node->leaf = x;
  lg_write_grad(x, value->grad);
}

bool lg_replace_values(lg_tensor *const *leaves, int count, lg_tensor *const *values,
                       int value_count) {
  if (count != value_count) return lg_fail("expected %d values, got %d", count, value_count);
  lg_tensor **ready = lg_scratch(count + 1, sizeof(lg_tensor *));
  if (!ready) return false;
  for (int i = 0; i < count; i++) {
    lg_tensor *x = leaves[i], *value = ready[i] = lg_alias(values[i]);
    if (!value || !check_plain(x) || !check_plain(value)) return false;
    if (x->edge.node && !is_leaf(x)) return lg_fail("only a leaf can be converted in place");
    // A new leaf, since what was recorded before has gradients of the old type.
    if (x->edge.node && !lg_set_requires_grad(value, true)) return false;
    if (x->edge.node) lg_node_of(value)->hooks = lg_hold(x->hooks);
    if (!x->grad) continue;
    lg_tensor *grad =
        converted(x->grad, lg_is_packed(x->grad, x) ? LG_FLOAT64 : value->dtype, value->device);
    if (!grad || !lg_write_grad(value, grad)) return false;
  }
  for (int i = 0; i < count; i++) become(leaves[i], ready[i]);
  return true;
}
