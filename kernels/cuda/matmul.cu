// The matrix product of integers, which cuBLAS lacks: {..., m, k} by {..., k, n}. This is the
// classic shared-memory tiling, with a block for each tile of the result and a thread for each
// element.
#include "cuda/matmul.h"

LG_ENTRY(matmul, lg_matmul_args, LG_BLOCK) {
  const int TILE = LG_MATMUL_TILE;
  static_assert(TILE * TILE == LG_BLOCK, "a thread for each element");
  __shared__ lg_i64 a[TILE][TILE], b[TILE][TILE];
  const lg_i64 across = (args.n + TILE - 1) / TILE, down = (args.m + TILE - 1) / TILE;
  const int y = threadIdx.x / TILE, x = threadIdx.x % TILE;
  const lg_i64 i = blockIdx.x / across % down * TILE + y, j = blockIdx.x % across * TILE + x;
  lg_i64 offsets[3], sum = 0;
  lg_locate(args.batch, blockIdx.x / across / down, offsets);

  for (lg_i64 start = 0; start < args.k; start += TILE) {
    lg_i64 in_a = offsets[1] + i * args.a_strides[0] + (start + x) * args.a_strides[1];
    lg_i64 in_b = offsets[2] + (start + y) * args.b_strides[0] + j * args.b_strides[1];
    a[y][x] = i < args.m && start + x < args.k ? lg_load_any<lg_i64>(args.dtype, args.a, in_a) : 0;
    b[y][x] = j < args.n && start + y < args.k ? lg_load_any<lg_i64>(args.dtype, args.b, in_b) : 0;
    __syncthreads();
    LG_UNROLL for (int p = 0; p < TILE; p++) sum = lg_addi(sum, lg_muli(a[y][p], b[p][x]));
    __syncthreads();
  }
  if (i < args.m && j < args.n) lg_store_any(args.dtype, args.c, offsets[0] + i * args.n + j, sum);
}
