// "absorbing_matmul": a matrix product in which 0 times infinity or NaN is 0. It runs the plain
// product, and then recomputes each stretch of a row that holds a NaN.
#include "tile.h"

enum { PIECE = 256 };

bool LG_ISA_NAME(lg_cpu_matmul)(const lg_launch *launch);

typedef struct product {
  const lg_array *a, *b, *c;
  lg_loop batch;  // c, a, b
} product;

static void read_row(double *to, const lg_array *x, int64_t offset, int64_t count) {
  lg_convert(to, LG_FLOAT64, 1, lg_element(x->data, x->dtype, offset), x->dtype, LG_STRIDE(x, -1),
             count);
}

static void mend_piece(const product *p, int64_t at_c, int64_t at_a, int64_t at_b, int64_t count) {
  double terms[PIECE], factor, nans = 0;
  read_row(terms, p->c, at_c, count);
  _Pragma("omp simd reduction(+ : nans)") for (int64_t j = 0; j < count; j++) {
    nans += terms[j] != terms[j] ? 1.0 : 0.0;
  }
  if (nans == 0) return;
  double sums[PIECE] = {0};
  for (int64_t i = 0; i < LG_SIZE(p->a, -1); i++) {
    read_row(&factor, p->a, at_a + i * LG_STRIDE(p->a, -1), 1);
    if (factor == 0) continue;
    read_row(terms, p->b, at_b + i * LG_STRIDE(p->b, -2), count);
    for (int64_t j = 0; j < count; j++) sums[j] += terms[j] == 0 ? 0 : factor * terms[j];
  }
  lg_convert(lg_element(p->c->data, p->c->dtype, at_c), p->c->dtype, 1, sums, LG_FLOAT64, 1, count);
}

static void mend_rows(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const product *p = state;
  int64_t m = LG_SIZE(p->c, -2), n = LG_SIZE(p->c, -1), at[LG_MAX_OPERANDS];
  for (int64_t row = begin; row < end; row++) {
    if (row == begin || row % m == 0) lg_loop_offsets(&p->batch, row / m, at);
    for (int64_t j = 0; j < n; j += PIECE) {
      mend_piece(p, row * n + j, at[1] + row % m * LG_STRIDE(p->a, -2),
                 at[2] + j * LG_STRIDE(p->b, -1), lg_imin(PIECE, n - j));
    }
  }
}

LG_CPU_KERNEL(absorbing_matmul) {
  if (!LG_ISA_NAME(lg_cpu_matmul)(launch)) return false;
  product p = {.a = launch->inputs[0], .b = launch->inputs[1], .c = launch->outputs[0]};
  lg_loop_init(&p.batch, (const lg_array *[]){p.c, p.a, p.b}, 3, lg_dim_bit(-1) | lg_dim_bit(-2),
               LG_LOGICAL_ORDER);
  lg_parallel_for(p.batch.size * LG_SIZE(p.c, -2), LG_SIZE(p.c, -1) + 16, mend_rows, &p);
  return true;
}
