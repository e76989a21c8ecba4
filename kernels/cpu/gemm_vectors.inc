// Products of a matrix and a few vectors (GEMV) for one float type, which read the matrix once.
// Each is built for every dtype that b may have, so `stored` is a constant.

#define FOR_DTYPE_OF_B(g, name, ...)                                \
  if (T_DTYPE == LG_FLOAT32 && (g)->b_dtype == LG_BFLOAT16) {       \
    TYPED(name)(LG_BFLOAT16, __VA_ARGS__);                          \
  } else if (T_DTYPE == LG_FLOAT32 && (g)->b_dtype == LG_FLOAT16) { \
    TYPED(name)(LG_FLOAT16, __VA_ARGS__);                           \
  } else {                                                          \
    TYPED(name)(T_DTYPE, __VA_ARGS__);                              \
  }
#define SIZE_OF(stored) ((stored) == T_DTYPE ? (int64_t)sizeof(T) : 2)

// `count` elements from `offset`, as lg_load_part gives them.
LG_INLINE LG_VECTOR TYPED(load_stored)(lg_dtype stored, const void *data, int64_t offset, int count) {
  if (stored == T_DTYPE) {
    const T *from = (const T *)data + offset;
    return count == LG_LANES ? TYPED(lg_load)(from) : TYPED(lg_load_part)(from, count);
  }
  const lg_u16 *halves = (const lg_u16 *)data + offset;
  lg_u16 part[LG_F32_LANES] = {0};
  if (count < LG_LANES) {
    // Not memcpy: a call here makes the compiler keep the caller's sums in memory.
    LG_UNROLL for (int i = 0; i < LG_LANES - 1; i++) part[i] = i < count ? halves[i] : 0;
    halves = part;
  }
  return (LG_VECTOR)(stored == LG_FLOAT16 ? lg_load_f16(halves) : lg_load_bf16(halves));
}

LG_INLINE void TYPED(add_dots)(lg_dtype stored, LG_VECTOR sums[][DOT_COLUMNS], const T *const *a,
                               int rows, const char *const *b, int64_t step, int count) {
  LG_VECTOR from_b[DOT_COLUMNS];
  LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) from_b[j] = TYPED(load_stored)(stored, b[j], step, count);
  LG_UNROLL for (int i = 0; i < rows; i++) {
    LG_VECTOR from_a = TYPED(load_stored)(T_DTYPE, a[i], step, count);
    LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) {
      sums[i][j] = TYPED(lg_multiply_add)(from_a, from_b[j], sums[i][j]);
    }
  }
}

// dots[i][j] = a[i] . b[j]
LG_INLINE void TYPED(sum_dots)(lg_dtype stored, T dots[][DOT_COLUMNS], const T *const *a, int rows,
                               const char *const *b, int64_t depth) {
  LG_VECTOR sums[LG_DOT_ROWS][DOT_COLUMNS];
  LG_UNROLL for (int i = 0; i < rows * DOT_COLUMNS; i++) {
    sums[i / DOT_COLUMNS][i % DOT_COLUMNS] = (LG_VECTOR){0};
  }
  int64_t step = 0;
  for (; step + LG_LANES <= depth; step += LG_LANES) TYPED(add_dots)(stored, sums, a, rows, b, step, LG_LANES);
  if (step < depth) TYPED(add_dots)(stored, sums, a, rows, b, step, (int)(depth - step));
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
  const void *data;
  int64_t count, stride, c_stride, bias_stride;
} TYPED(side);

// The operand with many vectors is read once, as DOT_COLUMNS long runs side by side. The processor
// fetches those ahead at 1.6 times the rate of neighbouring vectors, even if they are prefetched.
LG_INLINE void TYPED(multiply_dots_of)(lg_dtype stored, const lg_gemm *g, bool is_lone) {
  TYPED(side) of_a = {g->a, g->m, g->a_row_stride, g->ldc, 0};
  TYPED(side) of_b = {g->b, g->n, b_column_stride(g), 1, 1};
  bool streams_b = g->m <= g->n || stored != T_DTYPE;
  TYPED(side) few = streams_b ? of_a : of_b, many = streams_b ? of_b : of_a;
  const T *bias = g->bias, *a[LG_DOT_ROWS];
  const char *b[DOT_COLUMNS];
  bool adds = g->accumulate;
  int64_t depth = g->k, stride = many.stride * SIZE_OF(stored);
  int64_t run = lg_ceil_div(many.count, DOT_COLUMNS);
  for (int64_t column = 0; column < run; column++) {
    LG_UNROLL for (int j = 0; j < DOT_COLUMNS; j++) {
      b[j] = (const char *)many.data + lg_imin(column + j * run, many.count - 1) * stride;
    }
    for (int64_t row = 0; row < few.count; row += LG_DOT_ROWS) {
      int64_t rows = lg_imin(LG_DOT_ROWS, few.count - row);
      for (int i = 0; i < LG_DOT_ROWS; i++) {
        a[i] = (const T *)few.data + (row + lg_imin(i, rows - 1)) * few.stride;
      }
      T dots[LG_DOT_ROWS][DOT_COLUMNS];
      if (is_lone) {
        dots[0][0] = TYPED(lone_dot)(a[0], (const T *)b[0], depth);
      } else if (rows == 1) {
        TYPED(sum_dots)(stored, dots, a, 1, b, depth);
      } else {
        TYPED(sum_dots)(stored, dots, a, LG_DOT_ROWS, b, depth);
      }
      for (int64_t i = row; i < row + rows; i++) {
        LG_UNROLL for (int part = 0; part < DOT_COLUMNS; part++) {
          int64_t j = column + part * run;
          if (j >= many.count) break;
          T *c = (T *)g->c + i * few.c_stride + j * many.c_stride;
          T start = adds ? *c : bias ? bias[i * few.bias_stride + j * many.bias_stride] : 0;
          *c = start + dots[i - row][part];
        }
      }
    }
  }
}

static void TYPED(multiply_dots)(const lg_gemm *g, bool is_lone) { FOR_DTYPE_OF_B(g, multiply_dots_of, g, is_lone) }

// Adds `depth` rows of b, from `step`, to the one row of c. Prefetching makes this slower.
LG_INLINE void TYPED(add_rows)(lg_dtype stored, const lg_gemm *g, int64_t step, int depth) {
  int64_t n = g->n, b_row = b_row_stride(g);
  const char *b = (const char *)g->b + step * b_row * SIZE_OF(stored);
  const T *start = g->accumulate || step > 0 ? g->c : g->bias;
  T *c = g->c;
  LG_VECTOR factors[ROW_DEPTH];
  LG_UNROLL for (int i = 0; i < depth; i++) {
    factors[i] = TYPED(lg_splat)(((const T *)g->a)[(step + i) * g->a_column_stride]);
  }
  LG_EACH_VECTOR(n, {
    LG_VECTOR sum = {0};
    LG_UNROLL for (int row = 0; row < depth; row++) {
      sum = TYPED(lg_multiply_add)(factors[row], TYPED(load_stored)(stored, b, row * b_row + i, count), sum);
    }
    if (start) sum += LG_LOAD(start + i);
    LG_STORE(c + i, sum);
  });
}

LG_INLINE void TYPED(multiply_row_of)(lg_dtype stored, const lg_gemm *g) {
  int64_t step = 0;
  for (; step + ROW_DEPTH <= g->k; step += ROW_DEPTH) TYPED(add_rows)(stored, g, step, ROW_DEPTH);
  for (; step < g->k; step++) TYPED(add_rows)(stored, g, step, 1);
}

static void TYPED(multiply_row)(const lg_gemm *g) { FOR_DTYPE_OF_B(g, multiply_row_of, g) }

#undef FOR_DTYPE_OF_B
#undef SIZE_OF
