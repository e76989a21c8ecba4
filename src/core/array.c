#include "core/array.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"

// Leaves room to count the bytes of any dtype, and to add two sizes.
static const int64_t MAX_ELEMENTS = INT64_MAX / 16;

int64_t lg_count_elements(const int64_t *shape, int ndim) {
  int64_t count = 1;
  for (int d = 0; d < ndim; d++) count *= shape[d];
  return count;
}

bool lg_check_shape(const int64_t *shape, int ndim) {
  if (ndim < 0 || ndim > LG_MAX_DIMS)
    return lg_fail("a tensor has at most %d dimensions, not %d", LG_MAX_DIMS, ndim);
  int64_t count = 1;
  for (int d = 0; d < ndim; d++) {
    if (shape[d] < 0)
      return lg_fail("the shape %s has a negative size", lg_format_shape(shape, ndim).text);
    // Empty tensors have strides too, so a size of 0 excuses nothing.
    if (shape[d] && (__builtin_mul_overflow(count, shape[d], &count) || count > MAX_ELEMENTS))
      return lg_fail("the shape %s has too many elements", lg_format_shape(shape, ndim).text);
  }
  return true;
}

bool lg_same_shape(const lg_array *a, const lg_array *b) {
  if (a->ndim != b->ndim) return false;
  for (int d = 0; d < a->ndim; d++)
    if (a->shape[d] != b->shape[d]) return false;
  return true;
}

void lg_set_shape(lg_array *a, const int64_t *shape, int ndim) {
  a->ndim = ndim;
  if (ndim) memmove(a->shape, shape, ndim * sizeof *shape);
}

bool lg_broadcast_into(lg_array *a, const int64_t *shape, int ndim) {
  if (ndim > a->ndim) {
    int added = ndim - a->ndim;
    for (int d = ndim - 1; d >= 0; d--) a->shape[d] = d < added ? 1 : a->shape[d - added];
    a->ndim = ndim;
  }
  for (int d = -ndim; d < 0; d++) {
    int64_t size = shape[ndim + d];
    if (LG_SIZE(a, d) == 1) LG_SIZE(a, d) = size;
    if (size != 1 && size != LG_SIZE(a, d)) return false;
  }
  return true;
}

void lg_set_row_major(lg_array *a) {
  int64_t stride = 1;
  for (int d = a->ndim - 1; d >= 0; d--) {
    a->strides[d] = stride;
    if (a->shape[d]) stride *= a->shape[d];
  }
}

bool lg_is_row_major(const lg_array *a) {
  int64_t stride = 1;
  bool in_order = true;
  for (int d = a->ndim - 1; d >= 0; d--) {
    if (a->shape[d] != 1 && a->strides[d] != stride) in_order = false;
    stride *= a->shape[d];
  }
  return in_order || stride == 0;
}

void lg_array_reach(const lg_array *a, int64_t *lowest, int64_t *highest) {
  *lowest = *highest = 0;
  for (int d = 0; d < a->ndim; d++)
    if (a->shape[d]) *(a->strides[d] < 0 ? lowest : highest) += (a->shape[d] - 1) * a->strides[d];
}

void lg_order_dims(const lg_array *a, int *order) {
  for (int d = 0; d < a->ndim; d++) {
    int place = d;
    for (; place > 0 && llabs(a->strides[order[place - 1]]) < llabs(a->strides[d]); place--)
      order[place] = order[place - 1];
    order[place] = d;
  }
}

bool lg_overlaps_itself(const lg_array *a) {
  if (lg_is_row_major(a)) return false;
  int order[LG_MAX_DIMS];
  lg_order_dims(a, order);
  int64_t reach = 0;
  for (int i = a->ndim - 1; i >= 0; i--) {
    int64_t size = a->shape[order[i]], stride = llabs(a->strides[order[i]]);
    if (size > 1 && stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

bool lg_same_strides(const lg_array *a, const lg_array *b) {
  for (int d = 0; d < a->ndim; d++)
    if (a->shape[d] != 1 && a->strides[d] != b->strides[d]) return false;
  return true;
}

lg_shape_text lg_format_shape(const int64_t *shape, int ndim) {
  lg_shape_text result = {"{"};
  char *end = result.text + 1;
  for (int d = 0; d < ndim && d < LG_MAX_DIMS; d++)
    end += sprintf(end, "%s%" PRId64, d ? ", " : "", shape[d]);
  *end = '}';
  return result;
}
