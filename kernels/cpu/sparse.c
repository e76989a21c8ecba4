// Products with a sparse matrix. A thread owns a band of the result's rows and adds their entries
// in order, so the sums do not depend on the number of threads.
#include <string.h>

#include "backend/sparse_primitives.h"
#include "cpu.h"

typedef struct entries {
  const int64_t *rows, *columns;
  const char *left, *right;
  char *result;
  int64_t count, height, width, bands;
  bool is_sorted;  // by row
} entries;

static bool read_entries(const lg_launch *launch, int64_t height, entries *e) {
  const lg_array *const *in = launch->inputs, *right = in[LG_SPARSE_RIGHT];
  *e = (entries){.rows = (const int64_t *)in[LG_SPARSE_ROWS]->data,
                 .columns = (const int64_t *)in[LG_SPARSE_COLUMNS]->data,
                 .left = in[LG_SPARSE_LEFT]->data,
                 .right = right->data,
                 .result = launch->outputs[0]->data,
                 .count = in[LG_SPARSE_ROWS]->shape[0],
                 .height = height,
                 .width = right->shape[1],
                 .is_sorted = true};
  for (int64_t i = 0, before = 0; i < e->count; before = e->rows[i++]) {
    if (e->rows[i] < 1 || e->rows[i] > height) return lg_fail_position("index", e->rows[i], height);
    if (e->columns[i] < 1 || e->columns[i] > right->shape[0])
      return lg_fail_position("index", e->columns[i], right->shape[0]);
    e->is_sorted &= e->rows[i] >= before;
  }
  return true;
}

// The count of entries in the first `rows` rows, if they are sorted.
static int64_t count_within(const entries *e, int64_t rows) {
  int64_t low = 0;
  for (int64_t high = e->count; low < high;) {
    int64_t middle = low + (high - low) / 2;
    *(e->rows[middle] <= rows ? &low : &high) = middle + (e->rows[middle] <= rows);
  }
  return low;
}

#define DEFINE_LOOPS(T)                                                             \
  static void multiply_##T(void *state, int64_t begin, int64_t end, int thread) {   \
    (void)thread;                                                                   \
    const entries *e = state;                                                       \
    int64_t n = e->width, top = e->height * begin / e->bands;                       \
    int64_t bottom = e->height * end / e->bands;                                    \
    int64_t last = e->is_sorted ? count_within(e, bottom) : e->count;               \
    memset((T *)e->result + top * n, 0, (bottom - top) * n * sizeof(T));            \
    for (int64_t i = e->is_sorted ? count_within(e, top) : 0; i < last; i++) {      \
      if (e->rows[i] <= top || e->rows[i] > bottom) continue;                       \
      T *restrict to = (T *)e->result + (e->rows[i] - 1) * n;                       \
      const T *from = (const T *)e->right + (e->columns[i] - 1) * n;                \
      const T value = ((const T *)e->left)[i];                                      \
      _Pragma("omp simd") for (int64_t j = 0; j < n; j++) to[j] += value * from[j]; \
    }                                                                               \
  }                                                                                 \
  static void sample_##T(void *state, int64_t begin, int64_t end, int thread) {     \
    (void)thread;                                                                   \
    const entries *e = state;                                                       \
    for (int64_t i = begin, n = e->width; i < end; i++) {                           \
      const T *a = (const T *)e->left + (e->rows[i] - 1) * n;                       \
      const T *b = (const T *)e->right + (e->columns[i] - 1) * n;                   \
      T sum = 0;                                                                    \
      _Pragma("omp simd reduction(+ : sum)") for (int64_t j = 0; j < n; j++) {      \
        sum += a[j] * b[j];                                                         \
      }                                                                             \
      ((T *)e->result)[i] = sum;                                                    \
    }                                                                               \
  }
DEFINE_LOOPS(float)
DEFINE_LOOPS(double)

LG_CPU_KERNEL(sparse_matmul) {
  const lg_array *y = launch->outputs[0];
  entries e;
  if (!read_entries(launch, y->shape[0], &e)) return false;
  e.bands = lg_threads();
  lg_parallel_for(e.bands, (e.count + e.height) * e.width / e.bands + 1,
                  y->dtype == LG_FLOAT64 ? multiply_double : multiply_float, &e);
  return true;
}

LG_CPU_KERNEL(sampled_matmul) {
  const lg_array *left = launch->inputs[LG_SPARSE_LEFT];
  entries e;
  if (!read_entries(launch, left->shape[0], &e)) return false;
  lg_parallel_for(e.count, e.width + 4, left->dtype == LG_FLOAT64 ? sample_double : sample_float,
                  &e);
  return true;
}
