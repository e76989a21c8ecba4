// The positions {rows, kept} of the first items of {rows, length}. It is a merge sort in which each
// item finds its own place, by a binary search of the other run, or for a few items a selection.
#include "cuda/sort.h"

// Keys order as unsigned numbers. NaN is the largest, and the two zeros are one.
LG_INLINE lg_u64 key_of(int dtype, const void *data, lg_i64 offset) {
  const lg_u64 sign = (lg_u64)1 << 63;
  if (!(LG_FLOAT_DTYPES >> dtype & 1)) return lg_load_any<lg_i64>(dtype, data, offset) ^ sign;
  double value = lg_load_any<double>(dtype, data, offset);
  lg_u64 bits = value == 0 ? 0 : lg_f64_bits(value);
  return value != value ? ~(lg_u64)0 : bits & sign ? ~bits : bits | sign;
}

LG_INLINE lg_sort_item item_at(const lg_sort_args &args, lg_i64 row_offset, lg_i64 at) {
  const lg_u64 key = key_of(args.dtype, args.input, row_offset + at * args.input_stride);
  return {args.descending ? ~key : key, at + 1};
}

LG_INLINE bool precedes(lg_sort_item a, lg_sort_item b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// Where item `at` of a row goes when its run is merged with its neighbour. `run` is a power of 2.
template <class Index>
LG_INLINE Index merged_place(const lg_sort_item *row, Index length, Index run, Index at) {
  const lg_sort_item item = row[at];
  const Index other = lg_min<Index>((at & -run) ^ run, length);
  Index low = other, high = lg_min<Index>(other + run, length);
  while (low < high) {
    Index middle = low + (high - low) / 2;
    if (precedes(row[middle], item)) {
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

// Sorts the `count` items of tiles[now], as rows of `length`, and says which tile then has them.
LG_INLINE int sort_tile(lg_sort_item (*tiles)[LG_SORT_TILE], int now, int count, int length) {
  for (int run = 1; run < length; run *= 2, now ^= 1) {
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += LG_BLOCK) {
      int at = i % length, row = i - at;
      tiles[now ^ 1][row + merged_place(tiles[now] + row, length, run, at)] = tiles[now][i];
    }
  }
  __syncthreads();
  return now;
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
    lg_i64 row[1];
    lg_locate(args.rows, first_row + i / length, row);
    tiles[0][i] = item_at(args, row[0], start + i % length);
  }
  const int now = sort_tile(tiles, 0, count, length);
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

// Selection by a running threshold, as in FAISS (Johnson et al., 2017). A block reads a segment
// (blockIdx.y) of a row, of `kept` items or more, and collects those that beat the worst that it
// has kept. When the tile fills, it sorts and cuts it. `to` is {rows, segments, kept}.
LG_ENTRY(select_top, lg_sort_args, LG_BLOCK, 3) {
  enum { LOADS = 4 };
  __shared__ lg_sort_item tiles[2][LG_SORT_TILE];
  __shared__ int next_place;
  const lg_i64 row = blockIdx.x, begin = args.length * blockIdx.y / gridDim.y;
  const lg_i64 end = args.length * (blockIdx.y + 1) / gridDim.y;
  const lg_sort_item last = {~(lg_u64)0, (lg_i64)1 << 62};
  lg_i64 offsets[2];
  lg_locate(args.rows, row, offsets);
  lg_sort_item threshold = last;
  int now = 0, held = 0;
  if (threadIdx.x == 0) next_place = 0;
  __syncthreads();
  for (lg_i64 start = begin; start < end; start += LOADS * LG_BLOCK) {
    lg_sort_item items[LOADS];
    LG_UNROLL for (int j = 0; j < LOADS; j++) {
      const lg_i64 at = start + j * LG_BLOCK + threadIdx.x;
      items[j] = at >= end   ? last
                 : args.from ? args.from[row * args.length + at]
                             : item_at(args, offsets[0], at);
    }
    LG_UNROLL for (int j = 0; j < LOADS; j++) {
      const bool enters = precedes(items[j], threshold);
      if (enters) tiles[now][atomicAdd(&next_place, 1)] = items[j];
      held += __syncthreads_count(enters);
      if (held <= LG_SORT_TILE - LG_BLOCK) continue;
      if (threadIdx.x == 0) next_place = (int)args.kept;
      now = sort_tile(tiles, now, held, held);
      held = (int)args.kept, threshold = tiles[now][held - 1];
    }
  }
  now = sort_tile(tiles, now, held, held);
  for (int i = threadIdx.x; i < args.kept; i += LG_BLOCK) {
    if (args.to) {
      args.to[(row * gridDim.y + blockIdx.y) * args.kept + i] = tiles[now][i];
    } else {
      place(args, row, i, tiles[now][i]);
    }
  }
}
