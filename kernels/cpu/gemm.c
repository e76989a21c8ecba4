// The matrix product, c {m, n} = a {m, k} b {k, n}, with GotoBLAS's blocking and packing (Goto and
// van de Geijn, 2008). A block of b is packed into panels that stay in the second-level cache, and
// tiles of c are summed in registers. The order of each sum depends on the whole problem alone, so
// the bits are the same for any number of threads.
#include "gemm.h"

#include "epilogue.h"

enum {
  TILE_ROWS = 6,
  DEPTH = 256,                         // of k, in one pass over c
  BLOCK_BYTES = 16 * LG_VECTOR_BYTES,  // of a row of b's block
  PANEL_BYTES = 20 * 1024,             // of a packed b, kept in the first cache while a passes
  STRIP_ROWS = 8 * TILE_ROWS,          // of a transposed a, packed together
  STREAM_DEPTH = 16,                   // rows of b read side by side when it is used once
  ROW_DEPTH = 8,                       // the same, when a is one row
  CACHED_BYTES = 32 * 1024,            // an operand this small is not worth packing
  LARGE_BYTES = 512 * 1024,            // a b over this size does not stay in the second cache
  PREFETCH_DEPTH = 16,                 // a shorter sum ends before its part of c could arrive
  DOT_COLUMNS = 4,
  DOT_DEPTH = 8192,
};

typedef enum method {
  BY_PANELS,
  BY_CACHED_ROWS,    // b is small, or narrow and used once, and is read where it lies
  BY_STREAMED_ROWS,  // a has few rows, so b is read once, where it lies
  BY_ONE_ROW,        // the same with no tiles, so that only memory sets the pace
  BY_DOTS            // c has few rows or columns, and both operands lie along k
} method;

// What the microkernel is built for.
typedef enum operands { STRIDED, GATHERED, PAIRS } operands;

typedef struct plan {
  lg_gemm g;
  method method;
  int64_t row_parts, column_parts;
  bool is_lone;  // of the whole product, so that its parts round alike on any number of threads
  const lg_epilogue *epilogue;      // or NULL
  int64_t first_row, first_column;  // of a part, in the whole
  const void *kept;  // NULL, or all of b packed: for each pass, `kept_width` columns in panels
  int64_t kept_width;
} plan;

// Passes of equal depth, so that none is too short to repay its reading of c.
LG_INLINE int64_t depth_of_pass(const plan *p) {
  int64_t k = p->g.k;
  int64_t depth = p->method == BY_DOTS            ? DOT_DEPTH
                  : p->method == BY_STREAMED_ROWS ? STREAM_DEPTH
                                                  : DEPTH;
  return k > depth ? (lg_ceil_div(k, lg_ceil_div(k, depth)) + 15) / 16 * 16 : depth;
}

LG_INLINE int64_t b_row_stride(const lg_gemm *g) { return g->transpose_b ? 1 : g->ldb; }
LG_INLINE int64_t b_column_stride(const lg_gemm *g) { return g->transpose_b ? g->ldb : 1; }

LG_INLINE int64_t b_size(const lg_gemm *g, int64_t size) {
  return lg_is_half(g->b_dtype) ? 2 : size;
}

// The fewest rows for which a tile of `rows` is chosen.
LG_INLINE int fewest_rows(int rows) { return rows > TILE_ROWS ? TILE_ROWS + 1 : rows - 1; }

// Each of these narrows a product to `count` rows, columns or steps of k. Elements have `size`
// bytes.

LG_INLINE void take_rows(lg_gemm *g, int64_t first, int64_t count, int64_t size) {
  g->m = count;
  g->c = (char *)g->c + first * g->ldc * size;
  if (g->a_rows) {
    g->a_rows += first;
  } else {
    g->a = (const char *)g->a + first * g->a_row_stride * size;
  }
}

LG_INLINE void take_columns(lg_gemm *g, int64_t first, int64_t count, int64_t size) {
  g->n = count;
  g->b = (const char *)g->b + first * b_column_stride(g) * b_size(g, size);
  g->c = (char *)g->c + first * size;
  if (g->bias) g->bias = (const char *)g->bias + first * size;
}

LG_INLINE void take_steps(lg_gemm *g, int64_t first, int64_t count, int64_t size) {
  g->k = count;
  g->accumulate |= first > 0;
  g->b = (const char *)g->b + first * b_row_stride(g) * b_size(g, size);
  if (g->a_columns) {
    g->a_columns += first;
  } else {
    g->a = (const char *)g->a + first * g->a_column_stride * size;
  }
}

// The rows in memory of a block of b, which are fetched while the block before it is multiplied.
typedef struct runs {
  const char *data;
  int64_t count, bytes, stride;
} runs;

LG_INLINE runs runs_of_b(const lg_gemm *g, int64_t size) {
  size = b_size(g, size);
  return (runs){g->b, g->transpose_b ? g->n : g->k, (g->transpose_b ? g->k : g->n) * size,
                g->ldb * size};
}

LG_INLINE void prefetch_runs(runs *r, int64_t count) {
  for (; count > 0 && r->count > 0; count--, r->count--, r->data += r->stride)
    lg_prefetch(r->data, r->bytes);
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/gemm_tiles.inc"
#include "each_type.h"
#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/gemm_vectors.inc"
#include "each_type.h"
#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/gemm.inc"
#include "each_type.h"

static method choose_method(const lg_gemm *g) {
  int64_t size = g->dtype == LG_FLOAT32 ? sizeof(float) : sizeof(double);
  bool strided = !g->a_rows;
  if (g->in_pairs) return BY_PANELS;
  bool along_k = g->a_column_stride == 1 && b_row_stride(g) == 1 && g->k * size >= LG_VECTOR_BYTES;
  // A dot product ends in a sum across lanes, which only a long one repays.
  if (strided && along_k && lg_imin(g->m, g->n) <= lg_imin(12, 1 + g->k / 24)) return BY_DOTS;
  if (b_column_stride(g) != 1) return BY_PANELS;
  if (strided && g->m == 1 && g->k > 0 && lg_is_half(g->b_dtype)) return BY_ONE_ROW;
  if (g->k * b_row_stride(g) * size <= CACHED_BYTES) return BY_CACHED_ROWS;
  if (g->n * size <= BLOCK_BYTES) return g->m <= TILE_ROWS ? BY_CACHED_ROWS : BY_PANELS;
  // From five rows, a large b costs little more to pack than to stream, and it may be kept packed.
  int64_t most_streamed = g->k * g->n * size > LARGE_BYTES ? 4 : 2 * TILE_ROWS;
  if (g->m > most_streamed) return BY_PANELS;
  return strided && g->m == 1 && g->k > 0 ? BY_ONE_ROW : BY_STREAMED_ROWS;
}

// In place, since a copy would wait for the stores just before it.
LG_INLINE void make_plan(plan *p, const lg_gemm *g) {
  p->g = *g;
  p->row_parts = p->column_parts = p->first_row = p->first_column = 0;
  p->epilogue = NULL, p->kept = NULL;
  bool transposed_a = !g->a_rows && g->a_row_stride == 1 && g->a_column_stride != 1;
  if (g->n == 1 && g->ldc == 1 && transposed_a && !g->bias && !lg_is_half(g->b_dtype)) {
    // One column is also one row, of the transposed product, whose vectors run down a.
    p->g.m = 1, p->g.n = g->m, p->g.a = g->b, p->g.b = g->a;
    p->g.a_column_stride = b_row_stride(g), p->g.ldb = g->a_column_stride, p->g.transpose_b = false;
  }
  p->method = choose_method(&p->g);
  p->is_lone = p->g.m == 1 && p->g.n == 1 && !lg_is_half(g->b_dtype);
}

static void multiply(const plan *p) {
  if (p->g.dtype == LG_FLOAT32) {
    multiply_f32(p);
  } else {
    multiply_f64(p);
  }
}

void lg_gemm_serial(const lg_gemm *product) {
  plan p;
  make_plan(&p, product);
  multiply(&p);
}

// Where part `index` starts when `size` is cut into `parts`, in whole units.
static int64_t part_start(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  return lg_imin(size, lg_ceil_div(size, unit) * index / parts * unit);
}

static void multiply_parts(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const plan *whole = state;
  if (end - begin == whole->row_parts * whole->column_parts) {
    multiply(whole);
    return;
  }
  for (int64_t index = begin; index < end; index++) {
    plan p = *whole;
    int64_t i = index / p.column_parts, j = index % p.column_parts;
    int64_t row = part_start(p.g.m, 2, p.row_parts, i), size = (int64_t)lg_dtype_size(p.g.dtype);
    int64_t unit = p.kept ? (int64_t)LG_PANEL_VECTORS * LG_VECTOR_BYTES / size : 16;
    int64_t column = part_start(p.g.n, unit, p.column_parts, j);
    take_rows(&p.g, row, part_start(p.g.m, 2, p.row_parts, i + 1) - row, size);
    take_columns(&p.g, column, part_start(p.g.n, unit, p.column_parts, j + 1) - column, size);
    p.first_row = row, p.first_column = column;
    multiply(&p);
  }
}

// Cuts c so that each thread reads least. Packing b costs more than reading a, and a part narrower
// than a tile wastes registers.
static void choose_parts(plan *p, int64_t threads) {
  int64_t least = INT64_MAX;
  for (int64_t columns = 1; columns <= threads; columns++) {
    if (threads % columns || (columns > 1 && p->g.n < 16 * columns)) continue;
    int64_t rows = threads / columns;
    bool narrow = p->g.n < 64 * columns && columns > 1 && p->g.m > 2 * rows * TILE_ROWS;
    int64_t read =
        (lg_ceil_div(p->g.m, rows) + 3 * lg_ceil_div(p->g.n, columns)) * (narrow ? 2 : 1);
    if (read < least) least = read, p->row_parts = rows, p->column_parts = columns;
  }
}

LG_INLINE void multiply_in_parallel(plan *p) {
  // Multiplying and adding in registers is about eight times as fast as a pass over memory.
  int64_t work = (p->g.m + 8) * (p->g.n + 8) / 8 * p->g.k + p->g.m * p->g.n;
  if (work < 16384) {
    multiply(p);
    return;
  }
  int64_t threads = lg_threads();
  choose_parts(p, threads);
  lg_parallel_for(threads, work / threads, multiply_parts, p);
}

void lg_gemm_parallel(const lg_gemm *product) {
  plan p;
  make_plan(&p, product);
  multiply_in_parallel(&p);
}

bool lg_gemm_fused(const lg_gemm *product, const lg_epilogue *epilogue, lg_packed_weight *kept,
                   lg_device *device) {
  plan p;
  make_plan(&p, product);
  p.epilogue = lg_has_steps(epilogue) ? epilogue : NULL;
  if (p.method == BY_PANELS && p.g.k > 0) {
    lg_workspace work = {.device = device};
    int64_t depth = lg_imin(depth_of_pass(&p), p.g.k);
    p.kept_width = lg_ceil_div(p.g.n, LG_F32_LANES) * LG_F32_LANES;
    p.kept = lg_keep_packed(kept, &work, p.g.dtype, lg_ceil_div(p.g.k, depth), depth * p.kept_width,
                            p.g.dtype == LG_FLOAT32 ? pack_pass_f32 : pack_pass_f64, &p);
    if (!lg_workspace_release(&work)) return false;
  }
  multiply_in_parallel(&p);
  return true;
}
