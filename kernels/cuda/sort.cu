// A merge sort in which each item finds its own place, by a binary search of the other run.
#include "cuda/sort.h"

// Keys order as unsigned numbers. NaN is the largest, and the two zeros are one.
LG_INLINE lg_u64 key_of(int dtype, const void *data, lg_i64 offset) {
  const lg_u64 sign = (lg_u64)1 << 63;
  if (!(LG_FLOAT_DTYPES >> dtype & 1)) return lg_load_any<lg_i64>(dtype, data, offset) ^ sign;
  double value = lg_load_any<double>(dtype, data, offset);
  lg_u64 bits = value == 0 ? 0 : lg_f64_bits(value);
  return value != value ? ~(lg_u64)0 : bits & sign ? ~bits : bits | sign;
}

// Where item `at` of a row goes when its run is merged with its neighbour. `run` is a power of 2.
template <class Index>
LG_INLINE Index merged_place(const lg_sort_item *row, Index length, Index run, Index at) {
  const lg_sort_item item = row[at];
  const Index other = lg_min<Index>((at & -run) ^ run, length);
  Index low = other, high = lg_min<Index>(other + run, length);
  while (low < high) {
    Index middle = low + (high - low) / 2;
    lg_sort_item probe = row[middle];
    if (probe.key < item.key || (probe.key == item.key && probe.position < item.position)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return (at & ~run) + (low - other);
}

LG_INLINE void place(const lg_sort_args &args, lg_i64 row, lg_i64 at, lg_sort_item item) {
  if (args.to) {
    args.to[row * args.length + at] = item;
  } else if (at < args.kept) {
    lg_i64 offsets[2];
    lg_locate(args.rows, row, offsets);
    args.output[offsets[1] + at * args.output_stride] = item.position;
  }
}

LG_ENTRY(sort_tiles, lg_sort_args, LG_BLOCK) {
  __shared__ lg_sort_item tiles[2][LG_SORT_TILE];
  const lg_i64 tiles_in_row = (args.length + LG_SORT_TILE - 1) / LG_SORT_TILE;
  const int rows_in_tile = tiles_in_row > 1 ? 1 : LG_SORT_TILE / (int)args.length;
  const lg_i64 first_row = blockIdx.x / tiles_in_row * rows_in_tile;
  const lg_i64 start = blockIdx.x % tiles_in_row * LG_SORT_TILE;
  const int length = (int)lg_min<lg_i64>(args.length - start, LG_SORT_TILE);
  const int count = (int)lg_min<lg_i64>(args.rows.size - first_row, rows_in_tile) * length;

  for (int i = threadIdx.x; i < count; i += LG_BLOCK) {
    lg_i64 row[1], at = start + i % length;
    lg_locate(args.rows, first_row + i / length, row);
    lg_u64 key = key_of(args.dtype, args.input, row[0] + at * args.input_stride);
    tiles[0][i] = {args.descending ? ~key : key, at + 1};
  }
  int now = 0;
  for (int run = 1; run < length; run *= 2, now ^= 1) {
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += LG_BLOCK) {
      int at = i % length, row = i - at;
      tiles[now ^ 1][row + merged_place(tiles[now] + row, length, run, at)] = tiles[now][i];
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += LG_BLOCK) {
    place(args, first_row + i / length, start + i % length, tiles[now][i]);
  }
}

LG_ENTRY(merge, lg_sort_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.rows.size * args.length; i += lg_threads()) {
    lg_i64 row = i / args.length, at = i - row * args.length;
    place(args, row, merged_place(args.from + (i - at), args.length, args.run, at), args.from[i]);
  }
}
