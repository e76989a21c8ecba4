// The product's blocking and packing for one float type.

#define PANEL ((int64_t)LG_PANEL_VECTORS * LG_LANES)
#define BLOCK ((int64_t)(BLOCK_BYTES / sizeof(T)))

// A panel of b, as tiles read it.
typedef struct TYPED(panel) {
  const T *data;
  int64_t ld;
} TYPED(panel);

// Halves are widened the way they lie, and only then transposed.
static void TYPED(pack_transposed_halves)(lg_tile to, lg_tile from, int64_t depth, int64_t columns) {
  _Alignas(64) T widened[LG_LANES * DEPTH];
  lg_tile buffer = {widened, T_DTYPE, 1, DEPTH};
  for (int64_t j = 0; j < columns; j += LG_LANES) {
    int64_t count = lg_imin(LG_LANES, columns - j);
    lg_copy_tile(buffer, lg_tile_at(from, 0, j), depth, count);
    lg_copy_tile(lg_tile_at(to, 0, j), buffer, depth, count);
  }
}

static TYPED(panel) TYPED(pack_panel)(const lg_gemm *g, int64_t column, bool packs, T *packed) {
  bool widens = lg_is_half(g->b_dtype);
  lg_tile b = {(char *)g->b + column * b_column_stride(g) * b_size(g, sizeof(T)),
               widens ? g->b_dtype : T_DTYPE, b_row_stride(g), b_column_stride(g)};
  int64_t columns = lg_imin(PANEL, g->n - column);
  int64_t width = (columns + LG_LANES - 1) / LG_LANES * LG_LANES;
  if (!packs && !widens && width == columns) return (TYPED(panel)){b.data, b.row_stride};
  if (width != columns) {
    for (int64_t i = 1; i <= g->k; i++) TYPED(lg_store)(packed + i * width - LG_LANES, (LG_VECTOR){0});
  }
  lg_tile to = {packed, T_DTYPE, width, 1};
  if (widens && g->transpose_b) {
    TYPED(pack_transposed_halves)(to, b, g->k, columns);
  } else {
    lg_copy_tile(to, b, g->k, columns);
  }
  return (TYPED(panel)){packed, width};
}

// Gives each tile of a transposed a its elements in the order of use.
static void TYPED(pack_strip)(T *packed, const T *a, int64_t stride, int64_t tiles, int64_t depth) {
  for (int64_t j = 0; j < depth; j++, a += stride) {
    for (int64_t i = 0; i < tiles; i++) {
      memcpy(packed + (i * DEPTH + j) * TILE_ROWS, a + i * TILE_ROWS, TILE_ROWS * sizeof(T));
    }
  }
}

static void TYPED(pack_pass)(const void *state, int64_t index, void *to) {
  const plan *p = state;
  lg_gemm pass = p->g;
  int64_t depth = depth_of_pass(p);
  take_steps(&pass, index * depth, lg_imin(depth, pass.k - index * depth), sizeof(T));
  for (int64_t j = 0; j < pass.n; j += PANEL) TYPED(pack_panel)(&pass, j, true, (T *)to + j * pass.k);
}

// Runs the epilogue on `rows` x `columns` of a part's c, from `row` and `column`.
LG_ONE_COPY void TYPED(finish)(const plan *p, int64_t row, int64_t column, int64_t rows, int64_t columns) {
  const lg_epilogue e = *p->epilogue;
  int64_t ldc = p->g.ldc, channel = p->first_column + column;
  for (int64_t at = row; at < row + rows; at++) {
    T *c = (T *)p->g.c + at * ldc + column;
    int64_t offset = (p->first_row + at) * ldc;
    LG_EACH_VECTOR(columns, {
      LG_VECTOR value = LG_LOAD(c + i);
      TYPED(lg_finish)(&e, &value, &offset, 1, channel + i, count);
      LG_STORE(c + i, value);
    });
  }
}

// The block `g` of a part, from `step` and `column`. Its b is at most DEPTH x BLOCK. Each tile's rows
// of a meet every panel in turn.
static void TYPED(multiply_block)(const plan *p, const lg_gemm *g, int64_t step, int64_t column, runs next) {
  _Alignas(64) T packed[DEPTH * BLOCK], strip[DEPTH * STRIP_ROWS];
  TYPED(panel) panels[BLOCK / PANEL];
  for (int64_t j = 0; j < g->n; j += PANEL) {
    if (p->kept) {
      const T *data = (const T *)p->kept + step * p->kept_width + (p->first_column + column + j) * g->k;
      panels[j / PANEL] = (TYPED(panel)){data, LG_WHOLE_VECTORS(lg_imin(PANEL, g->n - j))};
    } else {
      panels[j / PANEL] = TYPED(pack_panel)(g, j, p->method == BY_PANELS, packed + j * g->k);
    }
  }
  bool finishes = p->epilogue && step + g->k == p->g.k;
  bool packs_a = !g->a_rows && g->a_row_stride == 1 && g->n > PANEL &&
                 g->k * g->a_column_stride > (int64_t)(CACHED_BYTES / sizeof(T));
  int64_t share = next.count ? lg_ceil_div(next.count, lg_ceil_div(g->m, TILE_ROWS) * lg_ceil_div(g->n, PANEL)) : 0;
  for (int64_t i = 0; i < g->m; i += TILE_ROWS) {
    lg_gemm tile = *g;
    take_rows(&tile, i, lg_imin(TILE_ROWS, g->m - i), sizeof(T));
    if (packs_a && tile.m == TILE_ROWS) {
      if (i % STRIP_ROWS == 0) {
        int64_t tiles = lg_imin(STRIP_ROWS, g->m - i) / TILE_ROWS;
        TYPED(pack_strip)(strip, tile.a, g->a_column_stride, tiles, g->k);
      }
      tile.a = strip + i % STRIP_ROWS * DEPTH, tile.a_column_stride = TILE_ROWS;
    }
    for (int64_t j = 0; j < g->n; j += PANEL) {
      take_columns(&tile, j ? PANEL : 0, lg_imin(PANEL, g->n - j), sizeof(T));
      tile.b = panels[j / PANEL].data, tile.ldb = panels[j / PANEL].ld;
      for (int64_t row = 0; g->k >= PREFETCH_DEPTH && row < tile.m; row++) {
        LG_UNROLL for (int at = 0; at < PANEL; at += 64 / sizeof(T)) __builtin_prefetch((T *)tile.c + row * g->ldc + at, 1);
      }
      prefetch_runs(&next, share);
      TYPED(multiply_panel)(&tile);
    }
    if (finishes) TYPED(finish)(p, i, column, tile.m, g->n);
  }
}

static runs TYPED(block_of_b)(const plan *p, int64_t column, int64_t step, int64_t depth) {
  enum { KEPT_RUN_BYTES = 256 };
  lg_gemm block = p->g;
  if (step >= block.k) return (runs){0};
  take_steps(&block, step, lg_imin(depth, block.k - step), sizeof(T));
  take_columns(&block, column, lg_imin(BLOCK, block.n - column), sizeof(T));
  if (!p->kept) return runs_of_b(&block, sizeof(T));
  const T *data = (const T *)p->kept + step * p->kept_width + (p->first_column + column) * block.k;
  return (runs){(const char *)data, block.k * block.n * (int64_t)sizeof(T) / KEPT_RUN_BYTES, KEPT_RUN_BYTES, KEPT_RUN_BYTES};
}

static void TYPED(multiply)(const plan *p) {
  const lg_gemm *g = &p->g;
  if (g->m == 0) return;
  if (p->method == BY_ONE_ROW) TYPED(multiply_row)(g);
  int64_t depth = depth_of_pass(p);
  for (int64_t step = 0; p->method != BY_ONE_ROW && (step == 0 || step < g->k); step += depth) {
    lg_gemm pass = *g;
    take_steps(&pass, step, lg_imin(depth, g->k - step), sizeof(T));
    if (p->method == BY_DOTS) {
      TYPED(multiply_dots)(&pass, p->is_lone);
      continue;
    }
    for (int64_t column = 0; column < g->n; column += BLOCK) {
      lg_gemm block = pass;
      take_columns(&block, column, lg_imin(BLOCK, g->n - column), sizeof(T));
      bool ends_pass = column + BLOCK >= g->n;
      runs next = {0};
      if (p->method == BY_PANELS)
        next = TYPED(block_of_b)(p, ends_pass ? 0 : column + BLOCK, ends_pass ? step + depth : step, depth);
      TYPED(multiply_block)(p, &block, step, column, next);
    }
  }
  if (p->epilogue && (p->method == BY_ONE_ROW || p->method == BY_DOTS)) TYPED(finish)(p, 0, 0, g->m, g->n);
}

// Each panel meets every row of a in turn.
void TYPED(lg_gemm_packed)(const lg_gemm *g) {
  for (int64_t column = 0; column < g->n; column += PANEL) {
    int64_t columns = lg_imin(PANEL, g->n - column), vectors = (columns + LG_LANES - 1) / LG_LANES;
    int64_t deepest = lg_imin(DEPTH, PANEL_BYTES / LG_VECTOR_BYTES / vectors);
    int64_t depth = g->k <= deepest ? deepest : lg_ceil_div(g->k, lg_ceil_div(g->k, deepest));
    for (int64_t step = 0; step == 0 || step < g->k; step += depth) {
      lg_gemm pass = *g;
      take_columns(&pass, column, columns, sizeof(T));
      take_steps(&pass, step, lg_imin(depth, g->k - step), sizeof(T));
      TYPED(multiply_panel)(&pass);
    }
  }
}

#undef PANEL
#undef BLOCK
