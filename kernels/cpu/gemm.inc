// gemm.c's loops for one float type.

#define PANEL ((int64_t)TILE_VECTORS * LG_LANES)
#define BLOCK ((int64_t)(BLOCK_BYTES / sizeof(T)))
#define TILE TYPED(tile)

// c = start + a * b for up to TILE_ROWS x PANEL of c. Rows of b hold whole vectors.
typedef struct TILE {
  const T *a, *b, *start;  // `start` may be NULL
  T *c;
  int64_t a_row, a_column, b_row, start_row, c_row, depth;
  int rows, columns;
} TILE;

LG_INLINE void TYPED(sum_tile)(const TILE *t, int rows, int vectors) {
  LG_VECTOR sums[TILE_ROWS][TILE_VECTORS];
  int64_t a_rows[TILE_ROWS];
  LG_UNROLL for (int i = 0; i < rows; i++) {
    // Rows come in pairs, and an odd one is summed twice.
    int64_t row = i == rows - 1 ? t->rows - 1 : i;
    a_rows[i] = row * t->a_row;
    LG_UNROLL for (int v = 0; v < vectors; v++) {
      sums[i][v] = (LG_VECTOR){0};
      if (v * LG_VECTOR_BYTES % 64 == 0) __builtin_prefetch(t->c + row * t->c_row + v * LG_LANES, 1);
    }
  }
  const T *a = t->a, *b = t->b;
  int64_t a_column = t->a_column, b_row = t->b_row;
  _Pragma("GCC unroll 2") for (int64_t left = t->depth; left > 0; left--) {
    LG_VECTOR row[TILE_VECTORS];
    LG_UNROLL for (int v = 0; v < vectors; v++) row[v] = TYPED(lg_load)(b + v * LG_LANES);
    LG_UNROLL for (int i = 0; i < rows; i++) {
      LG_VECTOR factor = TYPED(lg_splat)(a[a_rows[i]]);
      LG_UNROLL for (int v = 0; v < vectors; v++) {
        sums[i][v] = TYPED(lg_multiply_add)(factor, row[v], sums[i][v]);
      }
    }
    a += a_column, b += b_row;
  }
  T *c = t->c;
  const T *start = t->start;
  int64_t c_row = t->c_row, start_row = t->start_row;
  int last = t->columns - (vectors - 1) * LG_LANES, wanted = t->rows;
  LG_UNROLL for (int i = 0; i < rows; i++) {
    if (i == rows - 1 && i == wanted) break;
    LG_UNROLL for (int v = 0; v < vectors; v++) {
      int count = v == vectors - 1 ? last : LG_LANES;
      if (start) sums[i][v] += TYPED(lg_load_part)(start + i * start_row + v * LG_LANES, count);
      TYPED(lg_store_part)(c + i * c_row + v * LG_LANES, sums[i][v], count);
    }
  }
}

LG_INLINE void TYPED(sum_tile_of_width)(const TILE *t, int vectors) {
  if (t->rows > 4) {
    TYPED(sum_tile)(t, 6, vectors);
  } else if (t->rows > 2) {
    TYPED(sum_tile)(t, 4, vectors);
  } else {
    TYPED(sum_tile)(t, 2, vectors);
  }
}

LG_ONE_COPY void TYPED(multiply_tile)(const TILE *t) {
  int vectors = (t->columns + LG_LANES - 1) / LG_LANES;
  if (vectors == 1) {
    TYPED(sum_tile_of_width)(t, 1);
  } else if (vectors == TILE_VECTORS) {
    TYPED(sum_tile_of_width)(t, TILE_VECTORS);
#if LG_VECTOR_BYTES == 64
  } else if (vectors == 2) {
    TYPED(sum_tile_of_width)(t, 2);
  } else {
    TYPED(sum_tile_of_width)(t, 3);
#endif
  }
}

// A panel of b, as tiles read it.
typedef struct TYPED(panel) {
  const T *data;
  int64_t row;
} TYPED(panel);

static TYPED(panel) TYPED(pack_panel)(const plan *p, T *packed, const T *b, int64_t depth,
                                      int64_t columns) {
  int64_t width = (columns + LG_LANES - 1) / LG_LANES * LG_LANES;
  if (p->method != BY_PANELS && width == columns) return (TYPED(panel)){b, p->b_row};
  if (width != columns) {
    for (int64_t i = 1; i <= depth; i++) TYPED(lg_store)(packed + i * width - LG_LANES, (LG_VECTOR){0});
  }
  lg_copy_tile((lg_tile){packed, T_DTYPE, width, 1},
               (lg_tile){(T *)b, T_DTYPE, p->b_row, p->b_column}, depth, columns);
  return (TYPED(panel)){packed, width};
}

// Gives each tile of a transposed a its elements in the order of use.
static void TYPED(pack_strip)(T *packed, const T *a, int64_t a_column, int64_t tiles,
                              int64_t depth) {
  for (int64_t j = 0; j < depth; j++, a += a_column) {
    for (int64_t i = 0; i < tiles; i++) {
      memcpy(packed + (i * DEPTH + j) * TILE_ROWS, a + i * TILE_ROWS, TILE_ROWS * sizeof(T));
    }
  }
}

// Columns of c from `column`, summed over `depth` from `step`.
static void TYPED(multiply_block)(const plan *p, int64_t column, int64_t columns, int64_t step,
                                  int64_t depth) {
  _Alignas(64) T packed[DEPTH * BLOCK], strip[DEPTH * STRIP_ROWS];
  TYPED(panel) panels[BLOCK / PANEL];
  const T *b = (const T *)p->b + step * p->b_row + column * p->b_column;
  for (int64_t j = 0; j < columns; j += PANEL) {
    panels[j / PANEL] = TYPED(pack_panel)(p, packed + j * depth, b + j * p->b_column, depth,
                                          lg_imin(PANEL, columns - j));
  }
  bool adds = p->accumulate || step > 0;
  bool packs_a = p->a_row == 1 && columns > PANEL &&
                 depth * p->a_column > (int64_t)(CACHED_BYTES / sizeof(T));
  TILE t = {.start_row = adds ? p->c_row : 0, .c_row = p->c_row, .depth = depth};
  for (int64_t i = 0; i < p->m; i += t.rows) {
    t.rows = (int)lg_imin(TILE_ROWS, p->m - i);
    t.a = (const T *)p->a + i * p->a_row + step * p->a_column;
    t.a_row = p->a_row, t.a_column = p->a_column;
    if (packs_a && t.rows == TILE_ROWS) {
      if (i % STRIP_ROWS == 0) {
        TYPED(pack_strip)(strip, t.a, t.a_column, lg_imin(STRIP_ROWS, p->m - i) / TILE_ROWS, depth);
      }
      t.a = strip + i % STRIP_ROWS * DEPTH, t.a_column = TILE_ROWS;
    }
    for (int64_t j = 0; j < columns; j += PANEL) {
      t.columns = (int)lg_imin(PANEL, columns - j);
      t.b = panels[j / PANEL].data, t.b_row = panels[j / PANEL].row;
      t.c = (T *)p->c + i * p->c_row + column + j;
      t.start = adds ? t.c : p->bias ? (const T *)p->bias + column + j : NULL;
      TYPED(multiply_tile)(&t);
    }
  }
}

LG_INLINE void TYPED(add_dots)(LG_VECTOR sums[][DOT_COLUMNS], const T *const *a, int rows,
                                      const T *const *b, int64_t step, int count) {
  LG_VECTOR from_b[DOT_COLUMNS];
  LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) from_b[j] = TYPED(lg_load_part)(b[j] + step, count);
  LG_UNROLL for (int i = 0; i < rows; i++) {
    LG_VECTOR from_a = TYPED(lg_load_part)(a[i] + step, count);
    LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) {
      sums[i][j] = TYPED(lg_multiply_add)(from_a, from_b[j], sums[i][j]);
    }
  }
}

// dots[i][j] = a[i] . b[j]
LG_INLINE void TYPED(sum_dots)(T dots[][DOT_COLUMNS], const T *const *a, int rows,
                                      const T *const *b, int64_t depth) {
  LG_VECTOR sums[DOT_ROWS][DOT_COLUMNS];
  LG_UNROLL for (int i = 0; i < rows * DOT_COLUMNS; i++) {
    sums[i / DOT_COLUMNS][i % DOT_COLUMNS] = (LG_VECTOR){0};
  }
  int64_t step = 0;
  for (; step + LG_LANES <= depth; step += LG_LANES) TYPED(add_dots)(sums, a, rows, b, step, LG_LANES);
  if (step < depth) TYPED(add_dots)(sums, a, rows, b, step, (int)(depth - step));
  LG_UNROLL for (int i = 0; i < rows; i++) {
    LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) dots[i][j] = TYPED(lg_sum_lanes)(sums[i][j]);
  }
}

// A single dot product has no neighbours to work on while each sum waits, so it keeps several.
static T TYPED(lone_dot)(const T *a, const T *b, int64_t depth) {
  LG_VECTOR sums[DOT_COLUMNS] = {0};
  int64_t step = 0, span = (int64_t)DOT_COLUMNS * LG_LANES;
  while (step + span <= depth) {
    LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++, step += LG_LANES) {
      sums[j] = TYPED(lg_multiply_add)(TYPED(lg_load)(a + step), TYPED(lg_load)(b + step), sums[j]);
    }
  }
  LG_UNROLL for (int j = 1; j < DOT_COLUMNS; j++) sums[0] += sums[j];
  for (; step < depth; step += LG_LANES) {
    int count = (int)lg_imin(LG_LANES, depth - step);
    sums[0] = TYPED(lg_multiply_add)(TYPED(lg_load_part)(a + step, count),
                                     TYPED(lg_load_part)(b + step, count), sums[0]);
  }
  return TYPED(lg_sum_lanes)(sums[0]);
}

// One operand of the dot products: its vectors, and how each moves the place in c and in the bias.
typedef struct TYPED(side) {
  const T *data;
  int64_t count, stride, c_stride, bias_stride;
} TYPED(side);

// The operand with many vectors is read once.
static void TYPED(multiply_dots)(const plan *p, int64_t step, int64_t depth) {
  TYPED(side) of_a = {(const T *)p->a + step, p->m, p->a_row, p->c_row, 0};
  TYPED(side) of_b = {(const T *)p->b + step, p->n, p->b_column, 1, 1};
  TYPED(side) few = p->m <= p->n ? of_a : of_b, many = p->m <= p->n ? of_b : of_a;
  const T *bias = p->bias, *a[DOT_ROWS], *b[DOT_COLUMNS];
  bool adds = p->accumulate || step > 0;
  for (int64_t column = 0; column < many.count; column += DOT_COLUMNS) {
    int64_t columns = lg_imin(DOT_COLUMNS, many.count - column);
    for (int j = 0; j < DOT_COLUMNS; j++) {
      b[j] = many.data + (column + lg_imin(j, columns - 1)) * many.stride;
    }
    for (int64_t row = 0; row < few.count; row += DOT_ROWS) {
      int64_t rows = lg_imin(DOT_ROWS, few.count - row);
      for (int i = 0; i < DOT_ROWS; i++) a[i] = few.data + (row + lg_imin(i, rows - 1)) * few.stride;
      T dots[DOT_ROWS][DOT_COLUMNS];
      if (p->is_lone) {
        dots[0][0] = TYPED(lone_dot)(a[0], b[0], depth);
      } else if (rows == 1) {
        TYPED(sum_dots)(dots, a, 1, b, depth);
      } else {
        TYPED(sum_dots)(dots, a, DOT_ROWS, b, depth);
      }
      for (int64_t i = row; i < row + rows; i++) {
        for (int64_t j = column; j < column + columns; j++) {
          T *c = (T *)p->c + i * few.c_stride + j * many.c_stride;
          T start = adds ? *c : bias ? bias[i * few.bias_stride + j * many.bias_stride] : 0;
          *c = start + dots[i - row][j - column];
        }
      }
    }
  }
}

// Adds `depth` rows of b, from `step`, to the one row of c. Prefetching makes this slower.
LG_INLINE void TYPED(add_rows)(const plan *p, int64_t step, int depth) {
  const T *b = (const T *)p->b + step * p->b_row;
  const T *start = p->accumulate || step > 0 ? p->c : p->bias;
  T *c = p->c;
  int64_t n = p->n, b_row = p->b_row;
  LG_VECTOR factors[ROW_DEPTH];
  LG_UNROLL for (int i = 0; i < depth; i++) {
    factors[i] = TYPED(lg_splat)(((const T *)p->a)[(step + i) * p->a_column]);
  }
  for (int64_t j = 0; j < n; j += LG_LANES) {
    int count = (int)lg_imin(LG_LANES, n - j);
    LG_VECTOR sum = {0};
    LG_UNROLL for (int i = 0; i < depth; i++) {
      sum = TYPED(lg_multiply_add)(factors[i], TYPED(lg_load_part)(b + i * b_row + j, count), sum);
    }
    if (start) sum += TYPED(lg_load_part)(start + j, count);
    TYPED(lg_store_part)(c + j, sum, count);
  }
}

static void TYPED(multiply_row)(const plan *p) {
  int64_t step = 0;
  for (; step + ROW_DEPTH <= p->k; step += ROW_DEPTH) TYPED(add_rows)(p, step, ROW_DEPTH);
  for (; step < p->k; step++) TYPED(add_rows)(p, step, 1);
}

static void TYPED(multiply)(const plan *p) {
  if (p->m == 0) return;
  if (p->method == BY_ONE_ROW) {
    TYPED(multiply_row)(p);
    return;
  }
  int64_t depth = p->method == BY_DOTS ? DOT_DEPTH : p->method == BY_STREAMED_ROWS ? STREAM_DEPTH : DEPTH;
  // Passes of equal depth, so that none is too short to repay its reading of c.
  if (p->k > depth) depth = (lg_ceil_div(p->k, lg_ceil_div(p->k, depth)) + 15) / 16 * 16;
  int64_t step = 0;
  do {
    int64_t count = lg_imin(depth, p->k - step);
    if (p->method == BY_DOTS) {
      TYPED(multiply_dots)(p, step, count);
    } else {
      for (int64_t column = 0; column < p->n; column += BLOCK) {
        TYPED(multiply_block)(p, column, lg_imin(BLOCK, p->n - column), step, count);
      }
    }
    step += depth;
  } while (step < p->k);
}

#undef PANEL
#undef BLOCK
#undef TILE
