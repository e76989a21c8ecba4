// lg_multiply_gathered for one type.

// One tile of c, over one block of k. Rows past `p->m` repeat the last, and are not stored.
LG_INLINE void TYPED(multiply_tile)(const lg_gathered_product *p, int64_t first, int rows,
                                           int vectors) {
  const T *a[NARROW_ROWS], *b = p->b;
  LG_VECTOR sums[NARROW_ROWS][LG_PANEL_VECTORS];
  LG_UNROLL for (int i = 0; i < rows; i++) {
    int64_t row = lg_imin(first + i, p->m - 1);
    a[i] = (const T *)p->a + (p->a_rows ? p->a_rows[row] : row * p->a_row_stride);
    // Hides how the pointer was made, so that it keeps a register.
    __asm__("" : "+r"(a[i]));
    LG_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (LG_VECTOR){0};
  }
  const int64_t *column = p->a_columns, *end = column + p->k;
  for (; column < end; column++, b += p->ldb) {
    LG_VECTOR right[LG_PANEL_VECTORS];
    LG_UNROLL for (int j = 0; j < vectors; j++) right[j] = TYPED(lg_load)(b + j * LG_LANES);
    LG_UNROLL for (int i = 0; i < rows; i++) {
      LG_VECTOR left = TYPED(lg_splat)(a[i][*column]);
      LG_UNROLL for (int j = 0; j < vectors; j++) {
        sums[i][j] = TYPED(lg_multiply_add)(left, right[j], sums[i][j]);
      }
    }
  }
  int64_t remaining = p->m - first, ldc = p->ldc;
  T *c = (T *)p->c + first * ldc;
  const T *added = p->accumulate ? c : p->bias;
  int64_t added_stride = p->accumulate ? ldc : 0;
  LG_UNROLL for (int i = 0; i < rows; i++) {
    if (i >= remaining) break;
    LG_UNROLL for (int j = 0; j < vectors; j++) {
      if (added) sums[i][j] += TYPED(lg_load)(added + i * added_stride + j * LG_LANES);
      TYPED(lg_store)(c + i * ldc + j * LG_LANES, sums[i][j]);
    }
  }
}

LG_INLINE void TYPED(multiply_panel)(const lg_gathered_product *p, int rows, int vectors) {
  int64_t first = 0;
  for (; p->m - first > 4; first += rows) TYPED(multiply_tile)(p, first, rows, vectors);
  if (p->m - first > 2) {
    TYPED(multiply_tile)(p, first, 4, vectors);
  } else if (p->m > first) {
    TYPED(multiply_tile)(p, first, 2, vectors);
  }
}

static __attribute__((noinline)) void TYPED(multiply_block)(const lg_gathered_product *p,
                                                            int vectors) {
  if (vectors == LG_PANEL_VECTORS) {
    TYPED(multiply_panel)(p, WIDE_ROWS, LG_PANEL_VECTORS);
  } else if (vectors == 2) {
    TYPED(multiply_panel)(p, NARROW_ROWS, 2);
  } else {
    TYPED(multiply_panel)(p, NARROW_ROWS, 1);
  }
}

void TYPED(lg_multiply_gathered)(const lg_gathered_product *product) {
  int64_t columns[MAX_DEPTH];
  for (int64_t j = 0; j < product->n;) {
    int vectors = (int)lg_imin((product->n - j) / LG_LANES, LG_PANEL_VECTORS);
    if (vectors == 3) vectors = 2;
    int64_t most = lg_imin(MAX_DEPTH, DEPTH_BYTES / LG_VECTOR_BYTES / vectors);
    int64_t depth = lg_ceil_div(product->k, lg_imax(1, lg_ceil_div(product->k, most)));
    lg_gathered_product block = *product;
    block.c = (T *)product->c + j;
    if (product->bias) block.bias = (const T *)product->bias + j;
    if (!product->a_columns) {
      for (int64_t i = 0; i < depth; i++) columns[i] = i * product->a_column_stride;
    }
    int64_t done = 0;
    do {
      block.k = lg_imin(depth, product->k - done);
      block.b = (const T *)product->b + done * product->ldb + j;
      block.a_columns = product->a_columns ? product->a_columns + done : columns;
      if (!product->a_columns) block.a = (const T *)product->a + done * product->a_column_stride;
      TYPED(multiply_block)(&block, vectors);
      block.accumulate = true;
      done += depth;
    } while (done < product->k);
    j += vectors * LG_LANES;
  }
}
