// Products and linear scans of complex numbers, by halving. The work is linear in the length, the
// number of ops is logarithmic, and nothing divides, so derivatives are exact at zeros.
#include "ops/complex/complex.h"

static lg_tensor *product_along(lg_tensor *z, int64_t dim) {
  if (!z) return NULL;
  int64_t size = LG_SIZE(z, dim), half = size / 2;
  if (size == 0) return lg_plus(lg_reduce(z, lg_dim_bit(dim), LG_SUM), lg_number(1));
  if (size == 1) return lg_clone(z);
  lg_tensor *y = product_along(LG_MAP("a b", "a * b", lg_take_range(z, dim, 0, half, 1),
                                      lg_take_range(z, dim, half, half, 1)),
                               dim);
  return size % 2 ? LG_MAP("a b", "a * b", y, lg_take_range(z, dim, size - 1, 1, 1)) : y;
}

lg_tensor *lg_complex_product(lg_tensor *z, lg_dims dims) {
  if (!dims) return lg_clone(z);
  for (int d = -z->ndim; d < 0; d++)
    if (dims & lg_dim_bit(d)) z = product_along(z, d);
  return z;
}

// Two neighbouring steps are one step of a scan of half the length (Ladner and Fischer, 1980).
static lg_tensor *scan(lg_tensor *a, lg_tensor *b, int64_t dim) {
  if (!a || !b) return NULL;
  int64_t size = LG_SIZE(b, dim), pairs = size / 2, later = size - pairs - 1;
  if (size < 2) return lg_clone(b);
  lg_tensor *second = lg_take_range(a, dim, 1, pairs, 2);
  lg_tensor *odd = scan(LG_MAP("a b", "a * b", second, lg_take_range(a, dim, 0, pairs, 2)),
                        LG_MAP("a y b", "a * y + b", second, lg_take_range(b, dim, 0, pairs, 2),
                               lg_take_range(b, dim, 1, pairs, 2)),
                        dim);
  lg_tensor *even =
      LG_MAP("a y b", "a * y + b", lg_take_range(a, dim, 2, later, 2),
             lg_take_range(odd, dim, 0, later, 1), lg_take_range(b, dim, 2, later, 2));
  even = lg_cat(LG_LIST(lg_take_range(b, dim, 0, 1, 1), even), dim);
  return lg_plus(lg_unslice(even, dim, size, 0, 2), lg_unslice(odd, dim, size, 1, 2));
}

static lg_tensor *flip(lg_tensor *z, int64_t dim) {
  return z ? lg_take_range(z, dim, LG_SIZE(z, dim) - 1, LG_SIZE(z, dim), -1) : NULL;
}

lg_tensor *lg_complex_linear_scan(lg_tensor *a, lg_tensor *b, int64_t dim, bool reverse) {
  return reverse ? lg_contiguous(flip(scan(flip(a, dim), flip(b, dim), dim), dim))
                 : scan(a, b, dim);
}

lg_tensor *lg_complex_cumprod(lg_tensor *z, int64_t dim) {
  int64_t size = LG_SIZE(z, dim);
  return scan(z, lg_unslice(lg_take_range(z, dim, 0, size > 0, 1), dim, size, 0, 1), dim);
}
