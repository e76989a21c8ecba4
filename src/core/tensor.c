#include "core/tensor.h"

#include <math.h>
#include <string.h>

#include "complex_numbers.h"
#include "core/tracer.h"
#include "core/views.h"

static void destroy_storage(lg_object *object) {
  lg_storage *storage = (lg_storage *)object;
  if (!storage->borrowed) lg_deallocate(storage->device, storage->data, storage->bytes);
  lg_drop(storage->owner);
}

lg_storage *lg_storage_new(lg_device *device, size_t bytes) {
  lg_storage *storage = lg_object_new(sizeof *storage, destroy_storage);
  if (storage) {
    storage->device = device;
    storage->bytes = bytes;
    storage->made = lg_last_sequence();
  }
  return storage;
}

void lg_drop_edge(lg_tensor *x) {
  if (x->edge.node && x->edge.node->leaf == x) x->edge.node->leaf = NULL;
  lg_drop(x->edge.node);
  x->edge = (lg_edge){NULL, 0};
}

static void destroy_tensor(lg_object *object) {
  lg_tensor *x = (lg_tensor *)object;
  lg_drop_edge(x);
  lg_drop(x->storage);
  lg_drop(x->level);
  lg_drop(x->inner);
  lg_drop(x->tangent);
  lg_drop(x->grad);
  lg_drop(x->base);
  lg_drop(x->hooks);
}

lg_tensor *lg_blank_tensor(void) {
  return lg_pool_add(lg_object_new(sizeof(lg_tensor), destroy_tensor));
}

lg_tensor *lg_bare_alias(const lg_tensor *x) {
  lg_tensor *alias = x ? lg_malloc(sizeof *alias) : NULL;
  if (!alias) return NULL;
  *alias = *x;
  alias->object.references = 1;
  alias->edge = (lg_edge){NULL, 0};
  alias->grad = alias->base = NULL;
  alias->hooks = NULL;
  alias->is_cut = alias->owns_tangent = false;
  if (lg_is_number(x)) alias->data = (char *)&alias->number;
  lg_hold(x->storage);
  lg_hold(x->level);
  lg_hold(x->inner);
  lg_hold(x->tangent);
  return lg_pool_add(alias);
}

lg_tensor *lg_alias(const lg_tensor *x) {
  x = lg_refresh((lg_tensor *)x) ? lg_lift((lg_tensor *)x) : NULL;
  lg_tensor *alias = lg_bare_alias(x);
  if (!alias) return NULL;
  return !x->storage || LG_TELL_TRACER(note_alias, true, x, alias) ? alias : NULL;
}

lg_tensor *lg_lasting_alias(const lg_tensor *x) {
  lg_tensor *alias = lg_alias(x);
  lg_storage *storage = alias ? lg_innermost(alias)->storage : NULL;
  if (storage) storage->has_aliases = true;
  return alias;
}

bool lg_give_storage(lg_tensor *x, bool with_data) {
  lg_storage *storage = lg_storage_new(x->device, lg_numel(x) * lg_dtype_size(x->dtype));
  if (!storage) return false;
  x->storage = storage;
  if (!with_data || !lg_holds_data(x->device)) return true;
  x->data = storage->data = lg_allocate(x->device, storage->bytes);
  return x->data;
}

void lg_share_storage(lg_tensor *x, lg_storage *storage) {
  x->storage = lg_hold(storage);
  x->data = storage->data ? storage->data + x->offset * lg_part_size(x->dtype) : NULL;
}

void lg_wrap(lg_tensor *x, lg_level *level, lg_tensor *inner, lg_tensor *tangent) {
  int hidden = level->kind->is_batching;
  x->dtype = inner->dtype;
  x->device = inner->device;
  lg_set_shape(&x->array, inner->shape + hidden, inner->ndim - hidden);
  memcpy(x->strides, inner->strides + hidden, x->ndim * sizeof *x->strides);
  x->level = lg_hold(level);
  x->inner = lg_hold(inner);
  x->tangent = lg_hold(tangent);
}

const lg_tensor *lg_innermost(const lg_tensor *x) {
  while (x->inner) x = x->inner;
  return x;
}

uint64_t lg_version_of(const lg_tensor *x) {
  uint64_t version = 0;
  for (; x->inner; x = x->inner)
    if (x->tangent) version += lg_version_of(x->tangent);
  return version + (x->storage ? x->storage->version : 0);
}

static lg_operand *new_number(lg_dtype stored_as, lg_dtype promotes_as) {
  lg_operand *number = lg_blank_tensor();
  if (!number) return NULL;
  number->data = (char *)&number->number;
  number->dtype = stored_as;
  number->promotes_as = promotes_as;
  return number;
}

lg_operand *lg_number(double value) {
  bool whole = fabs(value) < 0x1p63 && value == (double)(int64_t)value;
  lg_operand *number = new_number(LG_FLOAT64, whole ? LG_INT64 : LG_FLOAT32);
  if (number) number->number.real = value;
  return number;
}

lg_operand *lg_integer(int64_t value) {
  lg_operand *number = new_number(LG_INT64, LG_INT64);
  if (number) number->number.integer = value;
  return number;
}

lg_operand *lg_boolean(bool value) {
  lg_operand *number = new_number(LG_BOOL, LG_BOOL);
  if (number) number->number.boolean = value;
  return number;
}

lg_operand *lg_complex_number(double real, double imag) {
  lg_operand *number = new_number(LG_COMPLEX128, LG_COMPLEX64);
  if (number) number->number.parts[0] = real, number->number.parts[1] = imag;
  return number;
}

double lg_number_value(const lg_operand *number) {
  if (lg_is_complex(number->dtype) && number->number.parts[1] != 0) return NAN;
  if (number->dtype == LG_BOOL) return number->number.boolean;
  return number->dtype == LG_INT64 ? (double)number->number.integer : number->number.real;
}

bool lg_check_tensor(const lg_operand *x) {
  return x && (!lg_is_number(x) || lg_fail("expected a tensor, got a number"));
}

lg_dtype lg_dtype_of(const lg_tensor *x) { return x->dtype; }
lg_device *lg_device_of(const lg_tensor *x) { return x->device; }
int lg_ndim(const lg_tensor *x) { return x->ndim; }
const int64_t *lg_shape(const lg_tensor *x) { return x->shape; }
const int64_t *lg_strides(const lg_tensor *x) { return x->strides; }
int64_t lg_numel(const lg_tensor *x) { return lg_array_size(&x->array); }
bool lg_is_contiguous(const lg_tensor *x) { return lg_is_row_major(&x->array); }

bool lg_requires_grad(const lg_tensor *x) {
  for (; x; x = x->inner) {
    if (x->edge.node || (x->tangent && lg_requires_grad(x->tangent))) return true;
    if (lg_is_stale(x) && !x->is_cut) return lg_requires_grad(x->base);
  }
  return false;
}
