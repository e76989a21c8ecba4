// Views with any strides, and where a view lies in its base.
#pragma once

#include "ops/ops.h"

// Of "as_strided" and "as_strided_scatter". The offset and the strides count the elements of the
// input's last `replaced` dimensions in row-major order, however those lie in memory.
typedef struct lg_strided_params {
  int64_t replaced, ndim, offset, shape[LG_MAX_DIMS], strides[LG_MAX_DIMS];
} lg_strided_params;

// The second takes a tensor and a value, and gives a copy of the tensor with the value in the view.
extern lg_op lg_as_strided_op, lg_as_strided_scatter_op;

// A view as two ops on its base. The permutation puts the base's dimensions in memory order, in
// which any view is evenly spaced.
typedef struct lg_geometry {
  lg_permute_params order, inverse;
  bool is_permuted;
  bool is_of_complex, is_complex;  // the base, and the view: `strided` is then between their pairs
  lg_strided_params strided;
} lg_geometry;

bool lg_geometry_of(const lg_tensor *view, const lg_tensor *base, lg_geometry *geometry);
// These take any tensor whose last dimensions are the base's. The copy is dense, and in the base's
// memory order, so the first gives a true view of it.
lg_tensor *lg_view_by_geometry(lg_tensor *x, const lg_geometry *geometry);
lg_tensor *lg_copy_in_memory_order(lg_tensor *x, const lg_geometry *geometry);
