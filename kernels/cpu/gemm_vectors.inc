// Products of a matrix and a few vectors (GEMV) for one float type, which read the matrix once.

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
  LG_VECTOR sums[LG_DOT_ROWS][DOT_COLUMNS];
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
static void TYPED(multiply_dots)(const lg_gemm *g, bool is_lone) {
  TYPED(side) of_a = {(const T *)g->a, g->m, g->a_row_stride, g->ldc, 0};
  TYPED(side) of_b = {(const T *)g->b, g->n, b_column_stride(g), 1, 1};
  TYPED(side) few = g->m <= g->n ? of_a : of_b, many = g->m <= g->n ? of_b : of_a;
  const T *bias = g->bias, *a[LG_DOT_ROWS], *b[DOT_COLUMNS];
  bool adds = g->accumulate;
  int64_t depth = g->k;
  for (int64_t column = 0; column < many.count; column += DOT_COLUMNS) {
    int64_t columns = lg_imin(DOT_COLUMNS, many.count - column);
    for (int j = 0; j < DOT_COLUMNS; j++) {
      b[j] = many.data + (column + lg_imin(j, columns - 1)) * many.stride;
    }
    for (int64_t row = 0; row < few.count; row += LG_DOT_ROWS) {
      int64_t rows = lg_imin(LG_DOT_ROWS, few.count - row);
      for (int i = 0; i < LG_DOT_ROWS; i++) a[i] = few.data + (row + lg_imin(i, rows - 1)) * few.stride;
      T dots[LG_DOT_ROWS][DOT_COLUMNS];
      if (is_lone) {
        dots[0][0] = TYPED(lone_dot)(a[0], b[0], depth);
      } else if (rows == 1) {
        TYPED(sum_dots)(dots, a, 1, b, depth);
      } else {
        TYPED(sum_dots)(dots, a, LG_DOT_ROWS, b, depth);
      }
      for (int64_t i = row; i < row + rows; i++) {
        for (int64_t j = column; j < column + columns; j++) {
          T *c = (T *)g->c + i * few.c_stride + j * many.c_stride;
          T start = adds ? *c : bias ? bias[i * few.bias_stride + j * many.bias_stride] : 0;
          *c = start + dots[i - row][j - column];
        }
      }
    }
  }
}

// Adds `depth` rows of b, from `step`, to the one row of c. Prefetching makes this slower.
LG_INLINE void TYPED(add_rows)(const lg_gemm *g, int64_t step, int depth) {
  const T *b = (const T *)g->b + step * b_row_stride(g);
  const T *start = g->accumulate || step > 0 ? g->c : g->bias;
  T *c = g->c;
  int64_t n = g->n, b_row = b_row_stride(g);
  LG_VECTOR factors[ROW_DEPTH];
  LG_UNROLL for (int i = 0; i < depth; i++) {
    factors[i] = TYPED(lg_splat)(((const T *)g->a)[(step + i) * g->a_column_stride]);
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

static void TYPED(multiply_row)(const lg_gemm *g) {
  int64_t step = 0;
  for (; step + ROW_DEPTH <= g->k; step += ROW_DEPTH) TYPED(add_rows)(g, step, ROW_DEPTH);
  for (; step < g->k; step++) TYPED(add_rows)(g, step, 1);
}
