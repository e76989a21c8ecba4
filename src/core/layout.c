#include "core/layout.h"

#include <stdlib.h>

void lg_set_layout(lg_array *a, lg_dims inner) {
  int64_t stride = 1;
  for (int is_inner = 1; is_inner >= 0; is_inner--) {
    for (int d = -1; d >= -a->ndim; d--) {
      if (((inner & lg_dim_bit(d)) != 0) != is_inner) continue;
      LG_STRIDE(a, d) = stride;
      if (LG_SIZE(a, d)) stride *= LG_SIZE(a, d);
    }
  }
}

bool lg_has_layout(const lg_array *a, lg_dims inner) {
  if (!inner) return lg_is_row_major(a);
  lg_array wanted = *a;
  lg_set_layout(&wanted, inner);
  return lg_same_strides(a, &wanted) || lg_array_size(a) == 0;
}

bool lg_leans_to_layout(const lg_array *a, lg_dims inner) {
  // The last dimension that moves, and the last such of `inner`.
  int64_t last = 0, last_inner = 0;
  for (int d = -a->ndim; d < 0; d++) {
    if (LG_SIZE(a, d) < 2 || LG_STRIDE(a, d) == 0) continue;
    last = llabs(LG_STRIDE(a, d));
    if (inner & lg_dim_bit(d)) last_inner = last;
  }
  return last_inner && last_inner < last;
}

lg_dims lg_inner_channels(const lg_array *a) {
  lg_dims channels = a->ndim > 2 ? lg_dim_bit(1 - a->ndim) : 0;
  return lg_leans_to_layout(a, channels) ? channels : 0;
}
