// Kernels that only move elements, written once for every device over its "map" kernel.
#include <stdlib.h>

#include "backend/complex_primitives.h"
#include "backend/devices.h"
#include "backend/world.h"
#include "core/error.h"

static bool has_rows(const lg_array *x) { return x->ndim && LG_STRIDE(x, -1) == 1; }

static bool copy_parts(const lg_array *to, const lg_array *from) {
  if (to->dtype == from->dtype && has_rows(to) && has_rows(from) && lg_same_shape(to, from)) {
    lg_array rows[] = {lg_array_part(to, 0), lg_array_part(from, 0)};
    for (int i = 0; i < 2; i++) LG_SIZE(&rows[i], -1) *= 2, LG_STRIDE(&rows[i], -1) = 1;
    return lg_copy_array(&rows[0], &rows[1]);
  }
  lg_array real = *from, imag = {.data = (char *)&(int64_t){0}, .dtype = LG_INT64};
  if (lg_is_complex(from->dtype)) real = lg_array_part(from, 0), imag = lg_array_part(from, 1);
  lg_array parts[] = {lg_array_part(to, 0), lg_array_part(to, 1)};
  return lg_copy_array(&parts[0], &real) && lg_copy_array(&parts[1], &imag);
}

bool lg_copy_array(const lg_array *to, const lg_array *from) {
  if (lg_array_size(to) == 0) return true;
  if (lg_is_complex(to->dtype)) return copy_parts(to, from);
  if (lg_is_complex(from->dtype)) return lg_fail_dtype("copy", from->dtype);
  lg_map_params params = {&lg_identity, to->device, from->dtype, to->dtype};
  lg_launch launch = {to->device, &params, &from, &to, 1, 1};
  return to->device->backend->find_kernel("map")(&launch);
}

static lg_array part_of(const lg_array *whole, int64_t dim, int64_t start, int64_t length,
                        int64_t step) {
  lg_array part = *whole;
  part.data += start * LG_STRIDE(whole, dim) * (int64_t)lg_dtype_size(whole->dtype);
  LG_SIZE(&part, dim) = length;
  LG_STRIDE(&part, dim) *= step;
  return part;
}

static bool concat(const lg_launch *launch) {
  int64_t dim = ((const lg_concat_params *)launch->params)->dim, start = 0;
  for (int i = 0; i < launch->input_count; i++) {
    int64_t length = LG_SIZE(launch->inputs[i], dim);
    lg_array part = part_of(launch->outputs[0], dim, start, length, 1);
    if (!lg_copy_array(&part, launch->inputs[i])) return false;
    start += length;
  }
  return true;
}

static bool unslice(const lg_launch *launch) {
  const lg_slice_params *slice = launch->params;
  const lg_array *whole = launch->outputs[0];
  double value = 0;
  lg_array zero = {.data = (char *)&value, .dtype = LG_FLOAT64};
  lg_array part = part_of(whole, slice->dim, slice->start, slice->length, slice->step);
  if (slice->step == 1) {
    int64_t end = slice->start + slice->length;
    lg_array before = part_of(whole, slice->dim, 0, slice->start, 1);
    lg_array after = part_of(whole, slice->dim, end, slice->size - end, 1);
    if (!lg_copy_array(&before, &zero) || !lg_copy_array(&after, &zero)) return false;
  } else if (slice->length < slice->size && !lg_copy_array(whole, &zero)) {
    return false;
  }
  return lg_copy_array(&part, launch->inputs[0]);
}

static bool transfer(const lg_launch *launch) {
  const lg_array *from = launch->inputs[0], *to = launch->outputs[0];
  const lg_backend *source = from->device->backend, *target = to->device->backend;
  size_t bytes = lg_array_size(to) * lg_dtype_size(to->dtype);
  if (source->kind == LG_CPU) return target->upload(to->device, to->data, from->data, bytes);
  if (target->kind == LG_CPU) return source->download(from->device, to->data, from->data, bytes);
  void *host = lg_allocate(lg_cpu_device(), bytes);
  bool done = host && source->download(from->device, host, from->data, bytes) &&
              target->upload(to->device, to->data, host, bytes);
  lg_deallocate(lg_cpu_device(), host, bytes);
  return done;
}

static bool complex_map(const lg_launch *launch) {
  const lg_complex_map_params *params = launch->params;
  const lg_array *y = launch->outputs[0], *operands[LG_MAX_OPERANDS];
  bool is_flat = params->keeps_apart && lg_is_row_major(y);
  for (int i = 0; is_flat && i < launch->input_count; i++)
    is_flat = lg_same_shape(launch->inputs[i], y) && lg_is_row_major(launch->inputs[i]);
  lg_array parts[LG_MAX_OPERANDS];
  int count = 0;
  for (int i = 0; i <= launch->input_count; i++) {
    const lg_array *x = i < launch->input_count ? launch->inputs[i] : y;
    for (int part = 0; part < (is_flat ? 1 : lg_part_count(x->dtype)); part++, count++) {
      if (lg_is_complex(x->dtype))
        parts[count] = is_flat ? lg_array_reals(x) : lg_array_part(x, part);
      operands[count] = lg_is_complex(x->dtype) ? &parts[count] : x;
    }
  }
  lg_map_params map = {is_flat ? params->map.formula : params->lowered, launch->device,
                       lg_real_dtype(params->map.dtype), lg_real_dtype(y->dtype)};
  int inputs = map.formula->input_count;
  return lg_find_kernel(launch->device, "map")(
      &(lg_launch){launch->device, &map, operands, operands + inputs, inputs, count - inputs});
}

const lg_named_kernel lg_portable_kernels[] = {{"complex_map", complex_map},
                                               {"concat", concat},
                                               {"unslice", unslice},
                                               {"transfer", transfer},
                                               {"collective", lg_run_collective},
                                               {"begin_average", lg_run_begin_average},
                                               {"finish_average", lg_run_finish_average},
                                               {NULL, NULL}};
