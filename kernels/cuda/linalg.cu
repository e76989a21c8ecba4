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

LG_INLINE int dtype_of(const screen_args &args) { return args.wide ? LG_FLOAT64 : LG_FLOAT32; }

// Marks the matrices that are not finite, and makes them so.
LG_ENTRY(screen, screen_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.count * args.size; i += lg_threads()) {
    const double x = lg_load_any<double>(dtype_of(args), args.data, i);
    if (x - x == 0) continue;
    args.marks[i / args.size] = 1;
    lg_store_any(dtype_of(args), args.data, i, 0.0);
  }
}

// All ones is NaN as a float, and a failure as a status.
LG_ENTRY(spoil, screen_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.count * args.size; i += lg_threads()) {
    if (args.marks[i / args.size]) ((int *)args.data)[i] = -1;
  }
}

// Any NaN in a Cholesky factor reaches its last element.
LG_ENTRY(screen_factors, screen_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    const double last = lg_load_any<double>(dtype_of(args), args.data, (i + 1) * args.size - 1);
    if (last != last) args.marks[i] = 1;
  }
}
