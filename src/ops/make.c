// New tensors: from memory, constant, counting and random.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ops/ops.h"

static lg_tensor *describe(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device) {
  lg_tensor *x =
      device && lg_check_shape(shape, ndim) && lg_check_dtype(dtype) ? lg_blank_tensor() : NULL;
  if (!x) return NULL;
  x->device = device;
  x->dtype = dtype;
  lg_set_shape(&x->array, shape, ndim);
  lg_set_row_major(&x->array);
  return x;
}

static lg_tensor *allocate(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device) {
  lg_tensor *x = describe(shape, ndim, dtype, device);
  return x && lg_give_storage(x, true) ? x : NULL;
}

// A traced function makes a new tensor at each call, so there these two must be ops.
lg_tensor *lg_empty(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device) {
  if (lg_current_context()->tracer) return lg_full(shape, ndim, lg_number(0), dtype, device);
  return allocate(shape, ndim, dtype, device);
}

lg_tensor *lg_from_host(const void *data, const int64_t *shape, int ndim, lg_dtype dtype,
                        lg_device *device) {
  lg_tensor *x = allocate(shape, ndim, dtype, device);
  if (!x) return NULL;
  size_t bytes = x->storage->bytes;
  if (x->data && bytes && !device->backend->upload(device, x->data, data, bytes)) return NULL;
  return lg_current_context()->tracer ? lg_clone(x) : x;
}

static bool set_strides(lg_tensor *x, const int64_t *strides, int count) {
  if (count != x->ndim) return lg_fail("expected %d strides, got %d", x->ndim, count);
  double reach = 0;
  for (int d = 0; d < count; d++) {
    x->strides[d] = strides[d];
    reach +=
        ((double)x->shape[d] + 1) * (strides[d] < 0 ? -(double)strides[d] : (double)strides[d]);
  }
  return reach < 0x1p59 ||
         lg_fail("the strides %s are too long", lg_format_shape(strides, count).text);
}

lg_tensor *lg_borrow(void *data, const int64_t *shape, int ndim, const int64_t *strides,
                     int stride_count, lg_dtype dtype, lg_device *device, int64_t owner) {
  lg_tensor *x = describe(shape, ndim, dtype, device);
  if (!x || (stride_count && !set_strides(x, strides, stride_count))) return NULL;
  int64_t size = (int64_t)lg_dtype_size(dtype), lowest = 0, highest = -1;
  if (!data && lg_numel(x)) return LG_FAIL_NULL("the pointer is NULL");
  if ((uintptr_t)data % lg_part_size(dtype))
    return LG_FAIL_NULL("the pointer is not aligned for %s", lg_dtype_name(dtype));
  if (lg_numel(x)) lg_array_reach(&x->array, &lowest, &highest);
  lg_storage *storage = x->storage = lg_storage_new(device, (highest - lowest + 1) * size);
  if (!storage || !(storage->owner = lg_lua_ref_new())) return NULL;
  lg_lua_ref_adopt(storage->owner, owner);
  storage->borrowed = true;
  // NULL would mean a tensor that has no values.
  x->data = data ? data : (char *)storage;
  x->offset = -lowest * lg_part_count(dtype);
  storage->data = x->data + lowest * size;
  return x;
}

lg_tensor *lg_from_pointer(void *data, const int64_t *shape, int ndim, lg_dtype dtype,
                           lg_device *device) {
  return lg_borrow(data, shape, ndim, NULL, 0, dtype, device, 0);
}

static lg_tensor *one_element(lg_operand *value, lg_dtype dtype, lg_device *device) {
  if (!value || !device || !lg_check_dtype(dtype)) return NULL;
  return lg_map_as(&lg_identity, value->dtype, dtype, device, &value, 1);
}

lg_tensor *lg_constant(const lg_type *type, double value) {
  return lg_broadcast_to(one_element(lg_number(value), type->dtype, type->device), type->shape,
                         type->ndim);
}

lg_tensor *lg_full(const int64_t *shape, int ndim, lg_operand *value, lg_dtype dtype,
                   lg_device *device) {
  if (!value || !lg_check_shape(shape, ndim)) return NULL;
  if (!lg_is_number(value)) value = lg_transfer(value, device);
  lg_tensor *element = one_element(value, dtype, device);
  return lg_contiguous(lg_broadcast_to(element, shape, ndim));
}

static bool infer_iota(lg_call *call) {
  const lg_iota_params *params = call->params;
  call->device = params->device;
  return lg_infer(call, 0, LG_INT64, &params->length, 1);
}

static lg_op iota_op = {.name = "iota", .params_size = sizeof(lg_iota_params), .infer = infer_iota};

lg_tensor *lg_iota(int64_t length, lg_device *device) {
  return device ? lg_apply_one(&iota_op, &(lg_iota_params){device, length}, NULL, 0) : NULL;
}

lg_tensor *lg_iota_along(int64_t dim, int64_t length, lg_device *device) {
  int64_t shape[LG_MAX_DIMS] = {length};
  for (int d = 1; d < -dim; d++) shape[d] = 1;
  return lg_reshape_to(lg_iota(length, device), shape, (int)-dim);
}

static bool infer_random(lg_call *call) {
  const lg_random_params *params = call->params;
  call->device = params->device;
  return lg_infer(call, 0, params->dtype, params->shape, (int)params->ndim);
}

static bool batch_random(const lg_batch *batch) {
  lg_random_params params = *(const lg_random_params *)batch->example->params;
  if (params.ndim == LG_MAX_DIMS) return lg_check_shape(NULL, LG_MAX_DIMS + 1);
  memmove(params.shape + 1, params.shape, params.ndim++ * sizeof *params.shape);
  params.shape[0] = batch->size;
  // Every example has the same key. A sum serves as the first key of an empty batch.
  lg_tensor *key = batch->inputs[0];
  if (batch->mapped[0]) key = batch->size ? lg_select(key, 1, 1) : lg_sum(key, NULL, 0, false);
  return lg_apply(batch->example->op, &params, &key, 1, batch->results, 1);
}

static lg_op random_op = {.name = "random",
                          .params_size = sizeof(lg_random_params),
                          .flags = LG_OP_TAKES_NUMBERS | LG_OP_RANDOM,
                          .infer = infer_random,
                          .batch = batch_random};

static bool infer_key(lg_call *call) {
  call->device = ((const lg_map_params *)call->params)->device;
  return lg_infer(call, 0, LG_INT64, call->inputs[0]->shape, call->inputs[0]->ndim);
}

static bool batch_key(const lg_batch *batch) {
  lg_tensor *key = lg_apply_one(batch->example->op, batch->example->params, batch->inputs, 1);
  return (batch->results[0] = batch->mapped[0] ? key : lg_repeat_in_front(key, batch->size));
}

lg_op lg_key_op = {.name = "key",
                   .kernel = "map",
                   .params_size = sizeof(lg_map_params),
                   .flags = LG_OP_TAKES_NUMBERS | LG_OP_RANDOM,
                   .infer = infer_key,
                   .batch = batch_key};

lg_tensor *lg_take_keys(uint64_t count, lg_device *device) {
  lg_map_params params = lg_key_params(device);
  return LG_APPLY(&lg_key_op, &params, lg_integer(lg_take_draws(count)));
}

static lg_tensor *draw(lg_random_params params, const int64_t *shape, int ndim);

// The two parts of a normal number share its variance of 1.
static lg_tensor *draw_complex(lg_random_params params, const int64_t *shape, int ndim) {
  int64_t pairs[LG_MAX_DIMS + 1];
  for (int d = 0; d <= ndim; d++) pairs[d] = d < ndim ? shape[d] : 2;
  params.dtype = lg_real_dtype(params.dtype);
  lg_tensor *x = draw(params, pairs, ndim + 1);
  return lg_view_as_complex(params.distribution == LG_NORMAL ? LG_MAP("x", "x * sqrt(0.5)", x) : x);
}

static lg_tensor *draw(lg_random_params params, const int64_t *shape, int ndim) {
  if (!params.device || !lg_check_shape(shape, ndim) || !lg_check_dtype(params.dtype)) return NULL;
  if (lg_is_complex(params.dtype)) return draw_complex(params, shape, ndim);
  if (params.distribution != LG_INTEGERS && !lg_is_float(params.dtype))
    return LG_FAIL_NULL("expected a floating-point dtype, got %s", lg_dtype_name(params.dtype));
  for (params.ndim = 0; params.ndim < ndim; params.ndim++)
    params.shape[params.ndim] = shape[params.ndim];
  uint64_t seed, draws;
  lg_random_state(&seed, &draws);
  lg_tensor *key = lg_integer(lg_take_draws(1)), *x = lg_apply_one(&random_op, &params, &key, 1);
  if (!x) lg_set_random_state(seed, draws);
  return x;
}

lg_tensor *lg_rand(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device) {
  return draw((lg_random_params){.device = device, .distribution = LG_UNIFORM, .dtype = dtype},
              shape, ndim);
}

lg_tensor *lg_randn(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device) {
  return draw((lg_random_params){.device = device, .distribution = LG_NORMAL, .dtype = dtype},
              shape, ndim);
}

lg_tensor *lg_randint(int64_t low, int64_t high, const int64_t *shape, int ndim,
                      lg_device *device) {
  if (low > high) return LG_FAIL_NULL("no integer is from %" PRId64 " to %" PRId64, low, high);
  return draw((lg_random_params){device, LG_INTEGERS, LG_INT64, low, high, 0, {0}}, shape, ndim);
}
