// The matrix product. A block of b is packed into panels that stay in the second-level cache, and
// tiles of c are summed in registers. The order of each sum depends on the whole problem alone, so
// the bits are the same for any number of threads.
#include "gemm.h"

#include "vector.h"

enum {
  TILE_ROWS = 6,
  TILE_VECTORS = LG_VECTOR_BYTES == 64 ? 4 : 2,
  DEPTH = 256,                               // of k, in one pass over c
  BLOCK_BYTES = 16 * LG_VECTOR_BYTES,        // of a row of b's block
  STRIP_ROWS = 8 * TILE_ROWS,                // of a transposed a, packed together
  STREAM_DEPTH = 16,                         // rows of b read side by side when it is used once
  ROW_DEPTH = 8,                             // the same, when a is one row
  CACHED_BYTES = 32 * 1024,                  // an operand this small is not worth packing
  DOT_ROWS = LG_VECTOR_BYTES == 64 ? 4 : 2,  // of a, in a tile of dot products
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

// Unlike lg_gemm, this has strides: element (i, j) of a is at i * a_row + j * a_column.
typedef struct plan {
  method method;
  lg_dtype dtype;
  bool accumulate;
  int64_t m, n, k;
  const void *a, *b, *bias;
  void *c;
  int64_t a_row, a_column, b_row, b_column, c_row;
  int64_t row_parts, column_parts;
  bool is_lone;  // of the whole product, so that its parts round alike on any number of threads
} plan;

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/gemm.inc"
#include "each_type.h"

static method choose_method(const plan *p) {
  int64_t size = p->dtype == LG_FLOAT32 ? sizeof(float) : sizeof(double);
  bool along_k = p->a_column == 1 && p->b_row == 1 && p->k * size >= LG_VECTOR_BYTES;
  // A dot product ends in a sum across lanes, which only a long one repays.
  if (along_k && lg_imin(p->m, p->n) <= lg_imin(12, 1 + p->k / 24)) return BY_DOTS;
  if (p->b_column != 1) return BY_PANELS;
  if (p->k * p->b_row * size <= CACHED_BYTES) return BY_CACHED_ROWS;
  if (p->n * size <= BLOCK_BYTES) return p->m <= TILE_ROWS ? BY_CACHED_ROWS : BY_PANELS;
  if (p->m > 2 * (int64_t)TILE_ROWS) return BY_PANELS;
  return p->m == 1 && p->k > 0 ? BY_ONE_ROW : BY_STREAMED_ROWS;
}

static plan make_plan(const lg_gemm *g) {
  plan p = {.dtype = g->dtype,
            .accumulate = g->accumulate,
            .m = g->m,
            .n = g->n,
            .k = g->k,
            .a = g->a,
            .b = g->b,
            .bias = g->bias,
            .c = g->c,
            .c_row = g->ldc};
  p.a_row = g->transpose_a ? 1 : g->lda;
  p.a_column = g->transpose_a ? g->lda : 1;
  p.b_row = g->transpose_b ? 1 : g->ldb;
  p.b_column = g->transpose_b ? g->ldb : 1;
  if (p.n == 1 && p.c_row == 1 && g->transpose_a && !p.bias) {
    // One column is also one row, of the transposed product, whose vectors run down a.
    p.m = 1, p.n = g->m, p.a = g->b, p.b = g->a;
    p.a_column = p.b_row, p.b_row = g->lda, p.b_column = 1;
  }
  p.method = choose_method(&p);
  p.is_lone = p.m == 1 && p.n == 1;
  return p;
}

static void multiply(const plan *p) {
  if (p->dtype == LG_FLOAT32) {
    multiply_f32(p);
  } else {
    multiply_f64(p);
  }
}

void lg_gemm_serial(const lg_gemm *product) {
  plan p = make_plan(product);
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
    int64_t row = part_start(p.m, 2, p.row_parts, i);
    int64_t column = part_start(p.n, 16, p.column_parts, j);
    p.m = part_start(p.m, 2, p.row_parts, i + 1) - row;
    p.n = part_start(p.n, 16, p.column_parts, j + 1) - column;
    p.a = lg_element(p.a, p.dtype, row * p.a_row);
    p.b = lg_element(p.b, p.dtype, column * p.b_column);
    p.c = lg_element(p.c, p.dtype, row * p.c_row + column);
    if (p.bias) p.bias = lg_element(p.bias, p.dtype, column);
    multiply(&p);
  }
}

// Cuts c so that each thread reads least. Packing b costs more than reading a, and a part narrower
// than a tile wastes registers.
static void choose_parts(plan *p, int64_t threads) {
  int64_t least = INT64_MAX;
  for (int64_t columns = 1; columns <= threads; columns++) {
    if (threads % columns || (columns > 1 && p->n < 16 * columns)) continue;
    int64_t rows = threads / columns;
    bool narrow = p->n < 64 * columns && columns > 1 && p->m > 2 * rows * TILE_ROWS;
    int64_t read = (lg_ceil_div(p->m, rows) + 3 * lg_ceil_div(p->n, columns)) * (narrow ? 2 : 1);
    if (read < least) least = read, p->row_parts = rows, p->column_parts = columns;
  }
}

void lg_gemm_parallel(const lg_gemm *product) {
  plan p = make_plan(product);
  // Multiplying and adding in registers is about eight times as fast as a pass over memory.
  int64_t work = (p.m + 8) * (p.n + 8) / 8 * p.k + p.m * p.n;
  if (work < 16384) {
    multiply(&p);
    return;
  }
  int64_t threads = lg_threads();
  choose_parts(&p, threads);
  lg_parallel_for(threads, work / threads, multiply_parts, &p);
}
