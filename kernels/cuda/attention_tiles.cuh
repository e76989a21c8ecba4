// Tiles of DTYPE in shared memory, WIDTH columns wide, and a warp's two products with them. A warp
// holds 16 rows of a result as fragments of 8 columns, laid out as tensor_cores.cuh says of c.
#pragma once

#include "cuda/attention.h"
#include "cuda/copies.cuh"
#include "cuda/tensor_cores.cuh"

typedef lg_computed<DTYPE> T;
typedef lg_stored<DTYPE> stored;
// The extra pack staggers the rows over the banks.
enum { PACK = 16 / sizeof(stored), STRIDE = WIDTH + PACK };
// A warp has 16 of the block's ROWS.
enum { THREADS = 2 * ROWS };

template <int COLUMNS>
using fragments = T[COLUMNS / 8][4];

// Where element `i` of fragment `n` lies among the block's rows, and among the columns.
LG_INLINE int row_of(int i) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 * 8; }
LG_INLINE int column_of(int n, int i) { return n * 8 + threadIdx.x % 4 * 2 + i % 2; }
#define EACH_ELEMENT(n, i, columns) \
  LG_UNROLL for (int n = 0; n < (columns) / 8; n++) LG_UNROLL for (int i = 0; i < 4; i++)

struct matrix : lg_attention_operand {
  lg_i64 start;

  LG_INLINE_METHOD matrix(const lg_attention_args &args, int operand, lg_i64 head)
      : lg_attention_operand(args.operands[operand]) {
    lg_i64 offsets[LG_WALK_ARRAYS];
    lg_locate(args.heads[operand / LG_WALK_ARRAYS], head, offsets);
    start = offsets[operand % LG_WALK_ARRAYS];
  }

  LG_INLINE_METHOD lg_i64 at(lg_i64 row, lg_i64 column = 0) const {
    return start + row * row_stride + column * column_stride;
  }
  LG_INLINE_METHOD T load(lg_i64 row, int column) const {
    return lg_load<DTYPE>(data, at(row, column));
  }
  LG_INLINE_METHOD bool is_set(lg_i64 row, lg_i64 column) const {
    return ((const lg_u8 *)data)[at(row, column)];
  }
  // For the operands that have one number a query, in the compute type.
  LG_INLINE_METHOD T &operator[](lg_i64 row) const { return ((T *)data)[at(row)]; }

  // By the whole block, and done after lg_await_copies. What lies outside the matrix reads as
  // zeros.
  template <int COUNT>
  LG_INLINE_METHOD void read(stored *tile, lg_i64 first_row, int first_column) const {
    typedef lg_pack<stored, PACK> pack;
    enum { ACROSS = WIDTH / PACK, DOWN = THREADS / ACROSS };
    const int top = threadIdx.x / ACROSS, left = threadIdx.x % ACROSS * PACK;
    const int column = first_column + left, present = (int)lg_min<lg_i64>(rows - first_row, COUNT);
    const stored *from = (const stored *)data + at(first_row + top, column);
    stored *to = tile + top * STRIDE + left;
    if (packed) {
      LG_UNROLL for (int i = 0; i < COUNT; i += DOWN, from += DOWN * row_stride) {
        if (DOWN > COUNT && top >= COUNT) break;
        const bool exists = top + i < present && column < columns;
        lg_start_copy((pack *)(to + i * STRIDE), (const pack *)(exists ? from : data), exists);
      }
      return;
    }
    LG_NO_UNROLL for (int i = 0; top + i < COUNT; i += DOWN, from += DOWN * row_stride) {
      LG_NO_UNROLL for (int j = 0; j < PACK; j++) {
        to[i * STRIDE + j] =
            top + i < present && column + j < columns ? from[j * column_stride] : 0;
      }
    }
  }

  // Likewise, for STEP rows of one number each.
  LG_INLINE_METHOD void read_numbers(T *to, lg_i64 first_row) const {
    const lg_i64 row = first_row + threadIdx.x;
    if (threadIdx.x < STEP)
      lg_start_copy(to + threadIdx.x, &(*this)[lg_min(row, rows - 1)], row < rows);
  }

  // Stores the block's rows of a row-major result, in the columns that blockIdx.y names.
  LG_INLINE_METHOD void write(fragments<WIDTH> &values, lg_i64 first_row, T factor) const {
    EACH_ELEMENT(n, i, WIDTH) values[n][i] *= factor;
    LG_UNROLL for (int i = 0; i < 4; i += 2) {
      const lg_i64 row = first_row + row_of(i);
      stored *to = (stored *)data + at(row);
      LG_UNROLL for (int n = 0; n < WIDTH / 8; n++) {
        const int column = blockIdx.y * WIDTH + column_of(n, i);
        if (row >= rows || column >= columns) continue;
        if (packed) {
          lg_store_pack<DTYPE, 2>(to, column, values[n] + i);
        } else {
          lg_store<DTYPE>(to, column, values[n][i]);
          if (column + 1 < columns) lg_store<DTYPE>(to, column + 1, values[n][i + 1]);
        }
      }
    }
  }
};

// With care, a factor of 0 absorbs an infinity or a NaN.
template <bool CAREFUL>
LG_INLINE T add_term(T a, T b, T sum) {
  return CAREFUL && (a == 0 || b == 0) ? sum : lg_fma(a, b, sum);
}

// c += own * other', with STEP rows in `other`.
template <bool CAREFUL>
LG_INLINE void add_dots(fragments<STEP> &c, const stored *own, const stored *other) {
  _Pragma("unroll 1") for (int k = 0; k < WIDTH; k += PACK) {
    T a[2][PACK], b[PACK];
    LG_UNROLL for (int i = 0; i < 2; i++) {
      lg_load_pack<DTYPE, PACK>(own, row_of(2 * i) * STRIDE + k, a[i]);
    }
    LG_UNROLL for (int n = 0; n < STEP / 8; n++) LG_UNROLL for (int i = 0; i < 2; i++) {
      lg_load_pack<DTYPE, PACK>(other, column_of(n, i) * STRIDE + k, b);
      LG_UNROLL for (int j = 0; j < PACK; j++) {
        c[n][i] = add_term<CAREFUL>(a[0][j], b[j], c[n][i]),
        c[n][i + 2] = add_term<CAREFUL>(a[1][j], b[j], c[n][i + 2]);
      }
    }
  }
}

// c += weights * other.
template <bool CAREFUL>
LG_INLINE void add_mixture(fragments<WIDTH> &c, const fragments<STEP> &weights,
                           const stored *other) {
  _Pragma("unroll 1") for (int holder = 0; holder < 4; holder++) {
    const int lane = threadIdx.x % 32 / 4 * 4 + holder;
    LG_UNROLL for (int k = 0; k < STEP / 8; k++) LG_UNROLL for (int j = 0; j < 2; j++) {
      const T a[2] = {__shfl_sync(LG_ALL_LANES, weights[k][j], lane),
                      __shfl_sync(LG_ALL_LANES, weights[k][j + 2], lane)};
      LG_UNROLL for (int n = 0; n < WIDTH / 8; n++) {
        T b[2];
        lg_load_pack<DTYPE, 2>(other, (k * 8 + holder * 2 + j) * STRIDE + column_of(n, 0), b);
        LG_UNROLL for (int i = 0; i < 4; i++) c[n][i] =
            add_term<CAREFUL>(a[i / 2], b[i % 2], c[n][i]);
      }
    }
  }
}

#if defined(LG_HAS_TENSOR_CORES) && HALVES

template <>
LG_INLINE_METHOD void add_dots<false>(fragments<STEP> &c, const stored *own, const stored *other) {
  LG_UNROLL for (int k = 0; k < WIDTH; k += 16) {
    lg_u32 a[4], b[4];
    lg_load_square<false>(a, own + threadIdx.x / 32 * 16 * STRIDE + k, STRIDE);
    LG_UNROLL for (int n = 0; n < STEP / 8; n += 2) {
      lg_load_square<false>(b, other + n * 8 * STRIDE + k, STRIDE);
      lg_multiply_fragments<DTYPE>(c[n], a, b[0], b[2]);
      lg_multiply_fragments<DTYPE>(c[n + 1], a, b[1], b[3]);
    }
  }
}

template <>
LG_INLINE_METHOD void add_mixture<false>(fragments<WIDTH> &c, const fragments<STEP> &weights,
                                         const stored *other) {
  LG_UNROLL for (int k = 0; k < STEP / 8; k += 2) {
    lg_u32 a[4], b[4];
    LG_UNROLL for (int i = 0; i < 4; i++) {
      a[i] =
          lg_pack_halves<DTYPE>(weights[k + i / 2][i % 2 * 2], weights[k + i / 2][i % 2 * 2 + 1]);
    }
    LG_UNROLL for (int n = 0; n < WIDTH / 8; n += 2) {
      lg_load_square<true>(b, other + k * 8 * STRIDE + n * 8, STRIDE);
      lg_multiply_fragments<DTYPE>(c[n], a, b[0], b[1]);
      lg_multiply_fragments<DTYPE>(c[n + 1], a, b[2], b[3]);
    }
  }
}

#endif
