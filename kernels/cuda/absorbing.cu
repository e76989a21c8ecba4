// The second half of "absorbing_matmul". After a plain product of DTYPE, it recomputes each NaN
// result without the terms that have a factor of 0.
#include "cuda/matmul.h"

typedef lg_computed<DTYPE> T;

LG_ENTRY(absorb, lg_matmul_args, LG_BLOCK) {
  for (lg_i64 at = lg_thread(); at < args.batch.size * args.m * args.n; at += lg_threads()) {
    T sum = lg_load<DTYPE>(args.c, at);
    if (sum == sum) continue;
    lg_i64 offsets[3];
    lg_locate(args.batch, at / args.n / args.m, offsets);
    const lg_i64 row = offsets[1] + at / args.n % args.m * args.a_strides[0];
    const lg_i64 column = offsets[2] + at % args.n * args.b_strides[1];
    sum = 0;
    for (lg_i64 i = 0; i < args.k && sum == sum; i++) {
      const T a = lg_load<DTYPE>(args.a, row + i * args.a_strides[1]);
      const T b = lg_load<DTYPE>(args.b, column + i * args.b_strides[0]);
      if (a != 0 && b != 0) sum = lg_fma(a, b, sum);
    }
    lg_store<DTYPE>(args.c, at, sum);
  }
}
