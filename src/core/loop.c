#include "core/loop.h"

static int64_t broadcast_stride(const lg_array *a, int dim) {
  return -dim > a->ndim || LG_SIZE(a, dim) == 1 ? 0 : LG_STRIDE(a, dim);
}

void lg_loop_init(lg_loop *loop, const lg_array *const *arrays, int count, lg_dims skipped,
                  lg_loop_order order) {
  const lg_array *first = arrays[0];
  int dims[LG_MAX_DIMS];
  if (order == LG_MEMORY_ORDER) lg_order_dims(first, dims);
  int ndim = 0;
  loop->count = count;
  loop->size = 1;
  for (int i = 0; i < first->ndim; i++) {
    int dim = (order == LG_MEMORY_ORDER ? dims[i] : i) - first->ndim;
    int64_t size = LG_SIZE(first, dim);
    if (size == 1 || (skipped & lg_dim_bit(dim))) continue;
    loop->size *= size;
    bool merges = ndim > 0;
    for (int k = 0; k < count; k++) {
      loop->strides[k][ndim] = broadcast_stride(arrays[k], dim);
      merges = merges && loop->strides[k][ndim - 1] == loop->strides[k][ndim] * size;
    }
    if (merges) {
      loop->shape[ndim - 1] *= size;
      for (int k = 0; k < count; k++) loop->strides[k][ndim - 1] = loop->strides[k][ndim];
    } else {
      loop->shape[ndim++] = size;
    }
  }
  if (ndim == 0) {
    loop->shape[ndim++] = 1;
    for (int k = 0; k < count; k++) loop->strides[k][0] = 0;
  }
  loop->ndim = ndim;
}

void lg_loop_offsets(const lg_loop *loop, int64_t index, int64_t *offsets) {
  for (int k = 0; k < loop->count; k++) offsets[k] = 0;
  for (int d = loop->ndim - 1; d >= 0 && index; d--) {
    int64_t position = index;
    if (d > 0) {
      position = index % loop->shape[d];
      index /= loop->shape[d];
    }
    for (int k = 0; k < loop->count; k++) offsets[k] += position * loop->strides[k][d];
  }
}
