// A fused kernel with no reduction.
#include "cuda/fused.cuh"

LG_ENTRY(map, lg_fused_args, LG_BLOCK) {
  const lg_index size = args.head.size, stride = LG_BLOCK * PACK;
  const lg_index first = blockIdx.x * (stride * UNROLL) + threadIdx.x * PACK;
  lg_work work[UNROLL];
  LG_UNROLL for (int u = 0; u < UNROLL; u++) {
    if (first + u * stride < size) work[u].load(args, first + u * stride);
  }
  LG_UNROLL for (int u = 0; u < UNROLL; u++) {
    if (first + u * stride < size) work[u].finish(args);
  }
}
