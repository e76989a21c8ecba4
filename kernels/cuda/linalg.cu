// What the factorisations need besides NVIDIA's routines.
#include "cuda/linalg.h"
#include "determinant.h"

LG_ENTRY(matrix_addresses, matrix_addresses_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.batch.size; i += lg_threads()) {
    lg_i64 offset[1];
    lg_locate(args.batch, i, offset);
    args.addresses[i] = args.first + offset[0] * args.element_size;
  }
}

template <class Real>
LG_INLINE void read_determinant(const determinants_args &args, lg_i64 matrix) {
  const Real *factors = (const Real *)args.factors + matrix * args.n * args.n;
  const int *pivots = args.pivots + matrix * args.n;
  lg_determinant d = {0.5, 1};
  for (lg_i64 i = 0; i < args.n; i++) lg_add_pivot(&d, factors[i * args.n + i], pivots[i] != i + 1);
  ((Real *)args.values)[matrix] = (Real)lg_determinant_value(d, args.as_log);
  ((Real *)args.signs)[matrix] = (Real)lg_determinant_sign(d);
}

LG_ENTRY(determinants, determinants_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    if (args.wide) {
      read_determinant<double>(args, i);
    } else {
      read_determinant<float>(args, i);
    }
  }
}
