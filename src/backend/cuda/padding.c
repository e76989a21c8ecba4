// cuBLAS has fast float16 and bfloat16 kernels only when each row is a multiple of 16 bytes. A
// large product of other sizes, as with GPT-2's 50,257 tokens, is worth copying into matrices
// padded with zeros.
#include "backend/cuda/blas.h"
#include "backend/devices.h"

enum { RUN = 8, SHORTEST_SIDE = 256, TERMS_PER_PROCESSOR = 1 << 23 };

// The dimension whose elements are adjacent.
static int inner_of(const lg_array *a) {
  return lg_blas_matrix_of(a).operation == CUBLAS_OP_T ? -2 : -1;
}

static bool is_aligned(const lg_array *a) {
  return lg_cuda_pack_size(a->data, a->dtype,
                           lg_blas_matrix_of(a).leading | LG_SIZE(a, inner_of(a))) == RUN;
}

bool lg_blas_wants_padding(const lg_array *a, const lg_array *b, const lg_array *c) {
  int64_t m = LG_SIZE(c, -2), n = LG_SIZE(c, -1), k = LG_SIZE(a, -1);
  return lg_dtype_size(c->dtype) == 2 && c->ndim == 2 && m >= SHORTEST_SIDE && n >= SHORTEST_SIDE &&
         k >= SHORTEST_SIDE &&
         m * n / lg_cuda_card_of(c->device)->processors > TERMS_PER_PROCESSOR / k &&
         !(is_aligned(a) && is_aligned(b) && is_aligned(c));
}

// The part of a padded matrix that stands for `a`.
static lg_array corner_of(lg_array padded, const lg_array *a) {
  padded.shape[0] = a->shape[0], padded.shape[1] = a->shape[1];
  return padded;
}

// Gives `a` itself if it will do.
static bool pad(lg_array *padded, const lg_array *a, int64_t rows, int64_t columns, bool is_read) {
  *padded = *a;
  if (rows == a->shape[0] && columns == a->shape[1] && is_aligned(a)) return true;
  padded->shape[0] = rows, padded->shape[1] = columns;
  if (!lg_cuda_scratch_array(padded, padded, a->dtype)) return false;
  if (inner_of(a) == -2) padded->strides[0] = 1, padded->strides[1] = rows;
  lg_array corner = corner_of(*padded, a);
  return !is_read ||
         (lg_cuda_zero(a->device, padded->data, rows * columns * 2) && lg_copy_array(&corner, a));
}

static int64_t round_up(int64_t size, bool is_inner) {
  return is_inner ? lg_ceil_div(size, RUN) * RUN : size;
}

bool lg_blas_multiply_padded(const lg_array *a, const lg_array *b, const lg_array *c, bool adds) {
  int64_t m = round_up(c->shape[0], inner_of(a) == -2), n = round_up(c->shape[1], true);
  int64_t k = round_up(a->shape[1], inner_of(a) == -1 || inner_of(b) == -2);
  lg_array left, right, product;
  if (!pad(&left, a, m, k, true) || !pad(&right, b, k, n, true) || !pad(&product, c, m, n, adds) ||
      !lg_blas_multiply(&left, &right, &product, adds)) {
    return false;
  }
  lg_array corner = corner_of(product, c);
  return product.data == c->data || lg_copy_array(c, &corner);
}
