// Moving a tile of elements as large as T, whatever they mean.

// Up to a square of LG_LANES, with the rows and columns of `to`.
LG_INLINE void TYPED(transpose_block)(T *to, int64_t to_stride, const T *from,
                                             int64_t from_stride, int rows, int columns) {
  LG_VECTOR square[LG_LANES];
  LG_UNROLL for (int j = 0; j < LG_LANES; j++) {
    square[j] = j < columns ? TYPED(lg_load_part)(from + j * from_stride, rows) : (LG_VECTOR){0};
  }
  TYPED(lg_transpose_square)(square);
  LG_UNROLL for (int i = 0; i < LG_LANES; i++) {
    if (i < rows) TYPED(lg_store_part)(to + i * to_stride, square[i], columns);
  }
}

// The hardware prefetcher cannot follow this many runs at once.
LG_INLINE void TYPED(prefetch_runs)(const T *first, int64_t stride) {
  if (lg_magnitude(stride) <= 128) return;
  LG_UNROLL for (int i = 0; i < LG_LANES; i++) __builtin_prefetch(first + i * stride + 64);
}

static void TYPED(transpose)(T *to, int64_t to_stride, const T *from, int64_t from_stride,
                             int64_t rows, int64_t columns) {
  for (int64_t j = 0; j < columns; j += LG_LANES) {
    for (int64_t i = 0; i < rows; i += LG_LANES) {
      T *target = to + i * to_stride + j;
      const T *source = from + j * from_stride + i;
      if (rows - i >= LG_LANES && columns - j >= LG_LANES) {
        TYPED(prefetch_runs)(source, from_stride);
        TYPED(prefetch_runs)(target, to_stride);
        TYPED(transpose_block)(target, to_stride, source, from_stride, LG_LANES, LG_LANES);
      } else {
        TYPED(transpose_block)(target, to_stride, source, from_stride,
                               (int)lg_imin(rows - i, LG_LANES),
                               (int)lg_imin(columns - j, LG_LANES));
      }
    }
  }
}

// The columns of `to` are adjacent. False if vectors are no help.
static bool TYPED(move_tile)(const lg_tile *to, const lg_tile *from, int64_t rows,
                             int64_t columns) {
  T *target = to->data;
  const T *source = from->data;
  int64_t target_stride = to->row_stride, source_stride = from->row_stride;
  if (from->column_stride != 1) {
    if (source_stride != 1 || rows == 1) return false;
    TYPED(transpose)(target, target_stride, source, from->column_stride, rows, columns);
    return true;
  }
  int rest = (int)(columns % LG_LANES);
  for (int64_t i = 0; i < rows; i++, target += target_stride, source += source_stride) {
    int64_t j = 0;
    for (; j < columns - rest; j += LG_LANES) TYPED(lg_store)(target + j, TYPED(lg_load)(source + j));
    if (rest) TYPED(lg_store_part)(target + j, TYPED(lg_load_part)(source + j, rest), rest);
  }
  return true;
}
