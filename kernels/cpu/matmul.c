// "matmul", "linear" and "fused_product".
#include "epilogue.h"

// Other dtypes are converted a block at a time.
enum { BLOCK_ROWS = 192, BLOCK_COLUMNS = 128, BLOCK_DEPTH = 512, BAND_ELEMENTS = 1 << 20 };

typedef struct products {
  lg_tile a, b, c, bias;  // of the first product; the bias may have no data
  int64_t m, n, k;
  lg_loop batch;  // c, a, b
  char *scratch;
  size_t scratch_bytes;  // for each thread
} products;

static lg_tile matrix_of(const lg_array *a) {
  return (lg_tile){a->data, a->dtype, LG_STRIDE(a, -2), LG_STRIDE(a, -1)};
}

// Each operand has adjacent rows or adjacent columns, or a size of 1 in place of either.
static lg_gemm describe(lg_tile c, lg_tile a, lg_tile b, int64_t m, int64_t n, int64_t k) {
  bool transpose_b = n > 1 && b.column_stride != 1;
  return (lg_gemm){.dtype = c.dtype,
                   .b_dtype = b.dtype,
                   .m = m,
                   .n = n,
                   .k = k,
                   .a = a.data,
                   .b = b.data,
                   .c = c.data,
                   .a_row_stride = k > 1 && a.column_stride != 1 ? 1 : a.row_stride,
                   .a_column_stride = k > 1 ? a.column_stride : 1,
                   .transpose_b = transpose_b,
                   .ldb = transpose_b ? b.column_stride : b.row_stride,
                   .ldc = c.row_stride};
}

static void find_operands(const products *p, int64_t index, lg_tile *c, lg_tile *a, lg_tile *b) {
  int64_t offsets[3] = {0};
  if (index) lg_loop_offsets(&p->batch, index, offsets);
  *c = p->c, *a = p->a, *b = p->b;
  c->data = lg_element(c->data, c->dtype, offsets[0]);
  a->data = lg_element(a->data, a->dtype, offsets[1]);
  b->data = lg_element(b->data, b->dtype, offsets[2]);
}

static lg_gemm describe_one(const products *p, int64_t index) {
  lg_tile c, a, b;
  find_operands(p, index, &c, &a, &b);
  return describe(c, a, b, p->m, p->n, p->k);
}

static void multiply_each(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  lg_gemm product = describe_one(state, begin);
  for (int64_t index = begin; index < end; index++) {
    lg_tile c, a, b;
    find_operands(state, index, &c, &a, &b);
    product.c = c.data, product.a = a.data, product.b = b.data;
    lg_gemm_serial(&product);
  }
}

// c += a * b, wrapping. b is not transposed.
static void add_integer_product(const lg_gemm *g) {
  for (int64_t i = 0; i < g->m; i++) {
    uint64_t *restrict c = (uint64_t *)g->c + i * g->ldc;
    for (int64_t step = 0; step < g->k; step++) {
      uint64_t a = ((const uint64_t *)g->a)[i * g->a_row_stride + step * g->a_column_stride];
      const uint64_t *b = (const uint64_t *)g->b + step * g->ldb;
      for (int64_t j = 0; j < g->n; j++) c[j] += a * b[j];
    }
  }
}

// Floats keep their layout, which converts fastest.
static lg_tile block_like(void *buffer, lg_tile from, int64_t rows, int64_t columns) {
  lg_tile to = {buffer, lg_compute_dtype(from.dtype), columns, 1};
  if (from.row_stride == 1 && lg_is_float(from.dtype)) to.row_stride = 1, to.column_stride = rows;
  return to;
}

static lg_tile convert_block(void *buffer, lg_tile from, int64_t rows, int64_t columns) {
  lg_tile to = block_like(buffer, from, rows, columns);
  lg_copy_tile(to, from, rows, columns);
  return to;
}

static void multiply_converted(void *state, int64_t begin, int64_t end, int thread) {
  const products *p = state;
  lg_dtype dtype = lg_compute_dtype(p->c.dtype);
  int64_t down = lg_ceil_div(p->m, BLOCK_ROWS), across = lg_ceil_div(p->n, BLOCK_COLUMNS), zero = 0;
  for (int64_t index = begin; index < end; index++) {
    int64_t row = index / across % down * BLOCK_ROWS, m = lg_imin(BLOCK_ROWS, p->m - row);
    int64_t column = index % across * BLOCK_COLUMNS, n = lg_imin(BLOCK_COLUMNS, p->n - column);
    lg_tile c, a, b, sums = {p->scratch + thread * p->scratch_bytes, dtype, n, 1};
    find_operands(p, index / across / down, &c, &a, &b);
    lg_tile start = p->bias.data ? lg_tile_at(p->bias, 0, column) : (lg_tile){&zero, dtype, 0, 0};
    lg_copy_tile(sums, start, m, n);
    for (int64_t step = 0; step < p->k; step += BLOCK_DEPTH) {
      int64_t k = lg_imin(BLOCK_DEPTH, p->k - step);
      lg_tile left =
          convert_block(lg_element(sums.data, dtype, m * n), lg_tile_at(a, row, step), m, k);
      lg_tile right = lg_tile_at(b, step, column);
      if (!lg_is_half(b.dtype))
        right = convert_block(lg_element(left.data, dtype, m * k), right, k, n);
      lg_gemm product = describe(sums, left, right, m, n, k);
      product.accumulate = true;
      if (dtype == LG_INT64) {
        add_integer_product(&product);
      } else {
        lg_gemm_serial(&product);
      }
    }
    lg_copy_tile(lg_tile_at(c, row, column), sums, m, n);
  }
}

typedef struct copy {
  lg_tile to, from;
  int64_t columns;
} copy;

static void copy_rows(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const copy *c = state;
  lg_copy_tile(lg_tile_at(c->to, begin, 0), lg_tile_at(c->from, begin, 0), end - begin, c->columns);
}

static void copy_in_parallel(lg_tile to, lg_tile from, int64_t rows, int64_t columns) {
  lg_parallel_for(rows, columns, copy_rows, &(copy){to, from, columns});
}

// Rows of `x` in which each float32 is two bfloat16. They are copied unless they lie so already.
static lg_tile in_pairs(lg_tile x, int64_t rows, int64_t k, lg_u16 *buffer) {
  int64_t words = lg_ceil_div(k, 2);
  if (!buffer) return (lg_tile){x.data, LG_FLOAT32, x.row_stride / 2, 1};
  for (int64_t row = 1; k % 2 && row <= rows; row++) buffer[row * 2 * words - 1] = 0;
  copy_in_parallel((lg_tile){buffer, LG_BFLOAT16, 2 * words, 1}, x, rows, k);
  return (lg_tile){buffer, LG_FLOAT32, words, 1};
}

static bool lies_in_pairs(lg_tile x, int64_t k) {
  return x.column_stride == 1 && (k | x.row_stride) % 2 == 0 && (uintptr_t)x.data % 4 == 0;
}

// One product of halves, a band of rows at a time. The driver widens b as it reads it, and a and c
// pass through float32; or the processor multiplies bfloat16 itself.
static bool multiply_halves(const products *p, lg_device *device) {
  enum { MIN_PAIRED_ROWS = 13, MIN_ROWS_FOR_COPY = 96 };
  int64_t band = lg_imin(p->m, lg_imax(BLOCK_ROWS, BAND_ELEMENTS / (p->k + p->n))), k = p->k;
  lg_tile b = p->b, columns = lg_tile_transposed(b);
  bool copies_b = !lies_in_pairs(columns, k);
  bool pairs = lg_has_bf16_pairs() && b.dtype == LG_BFLOAT16 && p->a.dtype == b.dtype && p->n > 1 &&
               p->m >= (copies_b ? MIN_ROWS_FOR_COPY : MIN_PAIRED_ROWS);
  lg_workspace work = {.device = device};
  void *left = lg_workspace_take(&work, band, k, LG_FLOAT32);
  float *sums = lg_workspace_take(&work, band + 1, p->n, LG_FLOAT32), *bias = NULL;
  lg_u16 *right = pairs && copies_b ? lg_workspace_take(&work, p->n, k + 1, LG_BFLOAT16) : NULL;
  if (work.failed) return lg_workspace_release(&work);
  if (pairs) b = lg_tile_transposed(in_pairs(columns, p->n, k, right));
  if (p->bias.data) {
    bias = sums + band * p->n;
    lg_copy_tile((lg_tile){bias, LG_FLOAT32, 0, 1}, p->bias, 1, p->n);
  }
  for (int64_t row = 0; row < p->m; row += band) {
    int64_t m = lg_imin(band, p->m - row);
    lg_tile rows = lg_tile_at(p->a, row, 0), c = {sums, LG_FLOAT32, p->n, 1};
    lg_tile a = pairs ? in_pairs(rows, m, k, lies_in_pairs(rows, k) ? NULL : left)
                      : block_like(left, rows, m, k);
    if (!pairs) copy_in_parallel(a, rows, m, k);
    lg_gemm product = describe(c, a, b, m, p->n, pairs ? lg_ceil_div(k, 2) : k);
    product.bias = bias, product.in_pairs = pairs;
    lg_gemm_parallel(&product);
    copy_in_parallel(lg_tile_at(p->c, row, 0), c, m, p->n);
  }
  return lg_workspace_release(&work);
}

static bool multiply_in_blocks(products *p, lg_device *device) {
  if (p->batch.size == 1 && lg_is_half(p->c.dtype)) return multiply_halves(p, device);
  int64_t m = lg_imin(BLOCK_ROWS, p->m), n = lg_imin(BLOCK_COLUMNS, p->n);
  int64_t elements = m * n + (m + n) * lg_imin(BLOCK_DEPTH, p->k);
  p->scratch_bytes = lg_ceil_div(elements, 16) * 16 * lg_dtype_size(lg_compute_dtype(p->c.dtype));
  size_t bytes = p->scratch_bytes * lg_threads();
  p->scratch = lg_allocate(device, bytes);
  if (!p->scratch) return false;
  int64_t blocks = p->batch.size * lg_ceil_div(p->m, BLOCK_ROWS) * lg_ceil_div(p->n, BLOCK_COLUMNS);
  lg_parallel_for(blocks, (m + 8) * n * p->k / 4 + m * n, multiply_converted, p);
  lg_deallocate(device, p->scratch, bytes);
  return true;
}

// `b` is the second input as a k x n matrix.
static void find_products(products *p, const lg_launch *launch, lg_tile b) {
  const lg_array *c = launch->outputs[0], *a = launch->inputs[0];
  p->a = matrix_of(a), p->b = b, p->bias.data = NULL;
  p->m = LG_SIZE(c, -2), p->n = LG_SIZE(c, -1), p->k = LG_SIZE(a, -1);
  p->c = (lg_tile){c->data, c->dtype, p->n, 1};
  p->batch.size = 1;
  if (c->ndim > 2) {
    lg_loop_init(&p->batch, (const lg_array *[]){c, a, launch->inputs[1]}, 3,
                 lg_dim_bit(-1) | lg_dim_bit(-2), LG_LOGICAL_ORDER);
  }
}

// One long dot product is cut the same way for any number of threads.
enum { DOT_PIECES = 64, LONG_DOT = 1 << 16 };

static void multiply_pieces(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const products *p = state;
  for (int64_t piece = begin; piece < end; piece++) {
    int64_t first = p->k * piece / DOT_PIECES, last = p->k * (piece + 1) / DOT_PIECES;
    lg_gemm product = describe(lg_tile_at(p->c, piece, 0), lg_tile_at(p->a, 0, first),
                               lg_tile_at(p->b, first, 0), 1, 1, last - first);
    lg_gemm_serial(&product);
  }
}

static bool multiply_long_vectors(products *p) {
  double parts[DOT_PIECES], wide[DOT_PIECES], total = 0;
  void *result = p->c.data;
  p->c.data = parts;
  lg_parallel_for(DOT_PIECES, p->k / DOT_PIECES, multiply_pieces, p);
  lg_convert(wide, LG_FLOAT64, 1, parts, p->c.dtype, 1, DOT_PIECES);
  for (int i = 0; i < DOT_PIECES; i++) total += wide[i];
  lg_convert(result, p->c.dtype, 1, &total, LG_FLOAT64, 1, 1);
  return true;
}

// This many multiplications take less time than choosing a method for them.
enum { TINY_PRODUCT = 256 };

static bool multiply_if_tiny(const products *p) {
  if (p->c.dtype != LG_FLOAT32 || p->b.dtype != LG_FLOAT32 || p->batch.size != 1 ||
      p->m * p->n * p->k > TINY_PRODUCT)
    return false;
  const float *a = p->a.data, *b = p->b.data;
  for (int64_t i = 0; i < p->m; i++, a += p->a.row_stride) {
    for (int64_t j = 0; j < p->n; j++) {
      float sum = 0;
      for (int64_t k = 0; k < p->k; k++)
        sum += a[k * p->a.column_stride] * b[k * p->b.row_stride + j * p->b.column_stride];
      ((float *)p->c.data)[i * p->n + j] = sum;
    }
  }
  return true;
}

LG_CPU_KERNEL(matmul) {
  products p;
  find_products(&p, launch, matrix_of(launch->inputs[1]));
  if (multiply_if_tiny(&p)) return true;
  if (!lg_is_native_float(p.c.dtype)) return multiply_in_blocks(&p, launch->device);
  if (p.batch.size * p.m * p.n == 1 && p.k >= LONG_DOT) return multiply_long_vectors(&p);
  // Threads take whole products while there are enough to go round, and share the rest.
  int64_t work = (p.m + 8) * (p.n + 8) / 8 * (p.k + 8);
  int64_t whole = p.batch.size == 1 ? 0 : p.batch.size - p.batch.size % lg_threads();
  if (whole) lg_parallel_for(whole, work, multiply_each, &p);
  for (int64_t index = whole; index < p.batch.size; index++) {
    lg_gemm product = describe_one(&p, index);
    lg_gemm_parallel(&product);
  }
  return true;
}

static bool is_the_number_zero(const lg_array *a) {
  if (a->device) return false;
  double value;
  lg_convert(&value, LG_FLOAT64, 1, a->data, a->dtype, 1, 1);
  return value == 0;
}

LG_CPU_KERNEL(linear) {
  products p;
  find_products(&p, launch, lg_tile_transposed(matrix_of(launch->inputs[1])));
  const lg_array *bias = launch->inputs[2];
  if (!is_the_number_zero(bias)) {
    p.bias = (lg_tile){bias->data, bias->dtype, 0, bias->ndim ? LG_STRIDE(bias, -1) : 0};
  }
  if (!lg_is_native_float(p.c.dtype)) return multiply_in_blocks(&p, launch->device);
  lg_gemm product = describe_one(&p, 0);
  if (!p.bias.data || (p.bias.dtype == p.c.dtype && (p.bias.column_stride == 1 || p.n == 1))) {
    product.bias = p.bias.data;
  } else {
    lg_copy_tile(p.c, p.bias, p.m, p.n);
    product.accumulate = true;
  }
  lg_gemm_parallel(&product);
  return true;
}

LG_CPU_KERNEL(fused_product) {
  const lg_epilogue_params *params = launch->params;
  const lg_array *a = launch->inputs[0], *weight = launch->inputs[1];
  lg_tile b = params->transposes ? lg_tile_transposed(matrix_of(weight)) : matrix_of(weight);
  int64_t n = weight->shape[!params->transposes];
  lg_tile c = {launch->outputs[0]->data, a->dtype, n, 1};
  lg_gemm product = describe(c, matrix_of(a), b, a->shape[0], n, a->shape[1]);
  product.bias = lg_optional_input(launch, params->bias);
  lg_epilogue epilogue = lg_epilogue_of(launch);
  return lg_gemm_fused(&product, &epilogue, lg_packings_of(launch), launch->device);
}
