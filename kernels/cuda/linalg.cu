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

// Marks the matrices that are not finite, and makes them finite. It looks only at the word that
// holds the exponent, since NVRTC 12.0 never finishes with a store of either type here.
LG_ENTRY(screen, screen_args, LG_BLOCK) {
  const lg_u32 exponent = args.wide ? 0x7ff00000 : 0x7f800000;
  for (lg_i64 i = lg_thread(); i < args.count * args.size; i += lg_threads()) {
    lg_u32 &word = ((lg_u32 *)args.data)[(i << args.wide) + args.wide];
    if ((word & exponent) == exponent) args.marks[i / args.size] = 1, word = 0;
  }
}

// A word of all ones is both a float NaN and a failed status.
LG_ENTRY(spoil, screen_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.count * args.size; i += lg_threads()) {
    if (args.marks[i / args.size]) ((int *)args.data)[i] = -1;
  }
}

// Any NaN in a Cholesky factor reaches its last element.
LG_ENTRY(screen_factors, screen_args, LG_BLOCK) {
  const int dtype = args.wide ? LG_FLOAT64 : LG_FLOAT32;
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    const double last = lg_load_any<double>(dtype, args.data, (i + 1) * args.size - 1);
    if (last != last) args.marks[i] = 1;
  }
}
