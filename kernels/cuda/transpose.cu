// {batch, rows, columns} to {batch, columns, rows}, for DTYPE. A tile passes through shared memory,
// so that both the loads and the stores coalesce.
#include "cuda/transpose.h"

LG_ENTRY(transpose, lg_transpose_args, LG_BLOCK, 4) {
  typedef lg_stored<DTYPE> stored;
  enum { TILE = LG_TRANSPOSE_TILE, DOWN = LG_BLOCK / TILE };
  // The extra word staggers a column over the banks.
  __shared__ stored tile[TILE][TILE + (sizeof(stored) + 3) / 4 * 4 / sizeof(stored)];
  const lg_u32 across = (args.columns + TILE - 1) / TILE, down = (args.rows + TILE - 1) / TILE;
  const lg_i64 start = blockIdx.x / across / down * args.rows * args.columns;
  const lg_i64 top = (lg_i64)(blockIdx.x / across % down) * TILE;
  const lg_i64 left = (lg_i64)(blockIdx.x % across) * TILE;
  const int rows = (int)lg_min<lg_i64>(args.rows - top, TILE);
  const int columns = (int)lg_min<lg_i64>(args.columns - left, TILE), x = threadIdx.x % TILE;
  const stored *from = (const stored *)args.input + start + top * args.columns + left + x;
  stored *to = (stored *)args.output + start + left * args.rows + top + x;
  LG_UNROLL for (int i = 0; i < TILE; i += DOWN) {
    const int y = i + threadIdx.x / TILE;
    if (y < rows && x < columns) tile[y][x] = from[y * args.columns];
  }
  __syncthreads();
  LG_UNROLL for (int i = 0; i < TILE; i += DOWN) {
    const int y = i + threadIdx.x / TILE;
    if (y < columns && x < rows) to[y * args.rows] = tile[x][y];
  }
}
