// The product's microkernel for one float type: a panel of c, summed a tile at a time in registers.

typedef LG_VECTOR TYPED(tile_row)[LG_PANEL_VECTORS];

// sums += one column of a times one row of b.
LG_INLINE void TYPED(add_outer_product)(TYPED(tile_row) * sums, const T *const *a, int64_t column,
                                        const T *b, int rows, int vectors, operands kind) {
  TYPED(tile_row) row;
  LG_UNROLL for (int v = 0; v < vectors; v++) row[v] = TYPED(lg_load)(b + v * LG_LANES);
  LG_UNROLL for (int i = 0; i < rows; i++) {
    LG_VECTOR factor = kind == PAIRS ? (LG_VECTOR)lg_splat_word(a[i] + column) : TYPED(lg_splat)(a[i][column]);
    LG_UNROLL for (int v = 0; v < vectors; v++) {
      sums[i][v] = kind == PAIRS ? (LG_VECTOR)lg_add_bf16_pairs((lg_vector_f32)sums[i][v], (lg_vector_u32)factor, (lg_vector_u32)row[v])
                                 : TYPED(lg_multiply_add)(factor, row[v], sums[i][v]);
    }
  }
}

// The epilogue. A row's last vector has `last` lanes.
LG_INLINE void TYPED(store_tile)(const lg_gemm *g, int64_t first, TYPED(tile_row) * sums, int rows,
                                 int vectors, int last) {
  int64_t remaining = g->m - first, ldc = g->ldc, start_stride = g->accumulate ? ldc : 0;
  T *c = (T *)g->c + first * ldc;
  const T *start = g->accumulate ? c : g->bias;
  LG_UNROLL for (int i = 0; i < rows; i++) {
    if (i >= fewest_rows(rows) && i >= remaining) break;
    LG_UNROLL for (int v = 0; v < vectors; v++) {
      int count = v == vectors - 1 ? last : LG_LANES;
      if (start) {
        const T *added = start + i * start_stride + v * LG_LANES;
        sums[i][v] += count == LG_LANES ? TYPED(lg_load)(added) : TYPED(lg_load_part)(added, count);
      }
      TYPED(lg_store_part)(c + i * ldc + v * LG_LANES, sums[i][v], count);
    }
  }
}

// `rows` x `vectors` of c from row `first`. Rows past the last repeat it, and are not stored.
LG_INLINE void TYPED(multiply_tile)(const lg_gemm *g, int64_t first, int rows, int vectors,
                                    operands kind) {
  TYPED(tile_row) sums[LG_NARROW_TILE_ROWS];
  const T *a[LG_NARROW_TILE_ROWS], *b = g->b;
  LG_UNROLL for (int i = 0; i < rows; i++) {
    int64_t row = i < fewest_rows(rows) ? first + i : lg_imin(first + i, g->m - 1);
    a[i] = (const T *)g->a + (kind == GATHERED ? g->a_rows[row] : row * g->a_row_stride);
    // Hides how the pointer was made, so that it keeps a register.
    __asm__("" : "+r"(a[i]));
    LG_UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = (LG_VECTOR){0};
  }
  int64_t ldb = g->ldb, column = 0, stride = g->a_column_stride, left = g->k;
  if (kind == GATHERED) {
    for (const int64_t *listed = g->a_columns, *end = listed + left; listed < end; b += ldb) {
      TYPED(add_outer_product)(sums, a, *listed++, b, rows, vectors, kind);
    }
  } else if (rows > TILE_ROWS) {
    // Unrolled, this would have too few registers for its addresses.
    for (; left > 0; left--, b += ldb, column += stride) {
      TYPED(add_outer_product)(sums, a, column, b, rows, vectors, kind);
    }
  } else {
    _Pragma("GCC unroll 2") for (; left > 0; left--, b += ldb, column += stride) {
      TYPED(add_outer_product)(sums, a, column, b, rows, vectors, kind);
    }
  }
  int last = (int)g->n - (vectors - 1) * LG_LANES;
  if (last == LG_LANES) {
    TYPED(store_tile)(g, first, sums, rows, vectors, LG_LANES);
  } else {
    TYPED(store_tile)(g, first, sums, rows, vectors, last);
  }
}

LG_INLINE void TYPED(multiply_tiles)(const lg_gemm *g, int vectors, operands kind) {
  int64_t first = 0;
  for (; 2 * vectors <= LG_PANEL_VECTORS && g->m - first > TILE_ROWS; first += LG_NARROW_TILE_ROWS) {
    TYPED(multiply_tile)(g, first, LG_NARROW_TILE_ROWS, vectors, kind);
  }
  for (; g->m - first > 4; first += TILE_ROWS) TYPED(multiply_tile)(g, first, TILE_ROWS, vectors, kind);
  if (g->m - first > 2) {
    TYPED(multiply_tile)(g, first, 4, vectors, kind);
  } else if (g->m > first) {
    TYPED(multiply_tile)(g, first, 2, vectors, kind);
  }
}

LG_INLINE void TYPED(multiply_tiles_of_any_width)(const lg_gemm *g, operands kind) {
  int vectors = ((int)g->n + LG_LANES - 1) / LG_LANES;
  if (vectors == LG_PANEL_VECTORS) {
    TYPED(multiply_tiles)(g, LG_PANEL_VECTORS, kind);
  } else if (LG_PANEL_VECTORS > 3 && vectors == 3) {
    TYPED(multiply_tiles)(g, 3, kind);
  } else if (LG_PANEL_VECTORS > 2 && vectors == 2) {
    TYPED(multiply_tiles)(g, 2, kind);
  } else {
    TYPED(multiply_tiles)(g, 1, kind);
  }
}

// Each is a product of at most one panel's width, whose b is packed. Apart, they spill fewer registers.
LG_ONE_COPY void TYPED(multiply_gathered)(const lg_gemm *g) { TYPED(multiply_tiles_of_any_width)(g, GATHERED); }
LG_ONE_COPY void TYPED(multiply_strided)(const lg_gemm *g) { TYPED(multiply_tiles_of_any_width)(g, STRIDED); }
LG_ONE_COPY void TYPED(multiply_pairs)(const lg_gemm *g) {
  if (LG_MAY_HAVE_BF16_PAIRS && LG_LANES == LG_F32_LANES) TYPED(multiply_tiles_of_any_width)(g, PAIRS);
}

LG_INLINE void TYPED(multiply_panel)(const lg_gemm *g) {
  if (LG_MAY_HAVE_BF16_PAIRS && g->in_pairs) {
    TYPED(multiply_pairs)(g);
  } else {
    (g->a_rows ? TYPED(multiply_gathered) : TYPED(multiply_strided))(g);
  }
}
