// Weights of BITS bits with scales of SCALES, for results of DTYPE. Every array is aligned to 16.
#include "cuda/quantized.h"

enum { RUN = LG_QUANTIZED_RUN, RUNS_IN_BLOCK = 32 / RUN };

LG_INLINE void load_weights(const lg_quantized_args &args, lg_i64 run, float *weights) {
  const auto words = ((const lg_pack<lg_u32, RUN * BITS / 32> *)args.values)[run];
  const float scale = lg_load<SCALES>(args.scales, run / RUNS_IN_BLOCK);
  LG_UNROLL for (int i = 0; i < RUN; i++) {
    const lg_u32 at_top = words.items[i * BITS / 32] << (32 - BITS - i * BITS % 32);
    weights[i] = (float)((lg_i32)at_top >> (32 - BITS)) * scale;
  }
}

#if ROWS == 0
LG_ENTRY(dequantize, lg_quantized_args, LG_BLOCK) {
  for (lg_i64 run = lg_thread(); run < args.runs; run += lg_threads()) {
    float weights[RUN];
    load_weights(args, run, weights);
    lg_store_pack<DTYPE, RUN>(args.out, run * RUN, weights);
  }
}
#else
// x {ROWS, k} times the transpose of {n, k}, with k in whole runs. A warp reads a row of weights.
LG_ENTRY(quantized_linear, lg_quantized_args, LG_BLOCK) {
  const lg_team warp(lg_teams{5, 0});
  const lg_i64 runs = warp.row < args.n ? args.k / RUN : 0;
  float sums[ROWS] = {};
  _Pragma("unroll 4") for (lg_i64 run = warp.lane; run < runs; run += warp.size) {
    float weights[RUN], x[RUN];
    load_weights(args, warp.row * args.runs + run, weights);
    LG_UNROLL for (int row = 0; row < ROWS; row++) {
      lg_load_pack<DTYPE, RUN>(args.x, row * args.k + run * RUN, x);
      LG_UNROLL for (int i = 0; i < RUN; i++) sums[row] = lg_fma(x[i], weights[i], sums[row]);
    }
  }
  LG_UNROLL for (int row = 0; row < ROWS; row++) {
    const float sum = lg_team_sum(warp, sums[row]);
    if (warp.lane == 0 && warp.row < args.n)
      lg_store<DTYPE>(args.out, row * args.n + warp.row, sum);
  }
}
#endif
