// Products with a sparse matrix of DTYPE. A product has a thread for each entry and column of the
// result, which starts as zeros and is summed with atomics. A sample has a thread for each entry.
#include "cuda/sparse.h"

typedef lg_computed<DTYPE> T;

LG_INLINE bool is_within(const lg_sparse_args &args, lg_i64 position, lg_i64 size) {
  if (position < 1 || position > size) lg_raise(args.reporter, position, size);
  return position >= 1 && position <= size;
}

LG_ENTRY(multiply, lg_sparse_args, LG_BLOCK) {
  const lg_i64 n = args.width, threads_each = args.samples ? 1 : n;
  const T *left = (const T *)args.left;
  for (lg_i64 step = lg_thread(); step < args.count * threads_each; step += lg_threads()) {
    const lg_i64 i = step / threads_each, row = args.rows[i], column = args.columns[i];
    if (!is_within(args, row, args.row_count) || !is_within(args, column, args.column_count))
      continue;
    const T *right = (const T *)args.right + (column - 1) * n;
    if (args.samples) {
      T sum = 0;
      for (lg_i64 j = 0; j < n; j++) sum = lg_fma(left[(row - 1) * n + j], right[j], sum);
      ((T *)args.result)[i] = sum;
    } else {
      atomicAdd((T *)args.result + (row - 1) * n + step % n, left[i] * right[step % n]);
    }
  }
}
