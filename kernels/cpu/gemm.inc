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

// A product whose b is at most DEPTH x BLOCK. Each tile's rows of a meet every panel in turn.
static void TYPED(multiply_block)(const lg_gemm *g, bool packs_b, runs next) {
  _Alignas(64) T packed[DEPTH * BLOCK], strip[DEPTH * STRIP_ROWS];
  TYPED(panel) panels[BLOCK / PANEL];
  for (int64_t j = 0; j < g->n; j += PANEL) {
    panels[j / PANEL] = TYPED(pack_panel)(g, j, packs_b, packed + j * g->k);
  }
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
  }
}

static runs TYPED(block_of_b)(const lg_gemm *g, int64_t column, int64_t step, int64_t depth) {
  if (step >= g->k) return (runs){0};
  lg_gemm block = *g;
  take_steps(&block, step, lg_imin(depth, g->k - step), sizeof(T));
  take_columns(&block, column, lg_imin(BLOCK, g->n - column), sizeof(T));
  return runs_of_b(&block, sizeof(T));
}

static void TYPED(multiply)(const plan *p) {
  const lg_gemm *g = &p->g;
  if (g->m == 0) return;
  if (p->method == BY_ONE_ROW) {
    TYPED(multiply_row)(g);
    return;
  }
  int64_t depth = p->method == BY_DOTS ? DOT_DEPTH : p->method == BY_STREAMED_ROWS ? STREAM_DEPTH : DEPTH;
  // Passes of equal depth, so that none is too short to repay its reading of c.
  if (g->k > depth) depth = (lg_ceil_div(g->k, lg_ceil_div(g->k, depth)) + 15) / 16 * 16;
  for (int64_t step = 0; step == 0 || step < g->k; step += depth) {
    lg_gemm pass = *g;
    take_steps(&pass, step, lg_imin(depth, g->k - step), sizeof(T));
    if (p->method == BY_DOTS) {
      TYPED(multiply_dots)(&pass, p->is_lone);
      continue;
    }
    for (int64_t column = 0; column < g->n; column += BLOCK) {
      lg_gemm block = pass;
      take_columns(&block, column, lg_imin(BLOCK, g->n - column), sizeof(T));
      bool packs = p->method == BY_PANELS, ends_pass = column + BLOCK >= g->n;
      runs next = {0};
      if (packs) next = TYPED(block_of_b)(g, ends_pass ? 0 : column + BLOCK, ends_pass ? step + depth : step, depth);
      TYPED(multiply_block)(&block, packs, next);
    }
  }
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
