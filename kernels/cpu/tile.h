// Tiles: how kernels bring strided elements of any dtype into a buffer, and put them back.
#pragma once

#include <string.h>

#include "cpu.h"

// Before a loop of at most 16 steps, whose count is known once it is inlined. Given a number, Clang
// would unroll before that, and leave the loop's arrays in memory.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define LG_UNROLL _Pragma("clang loop unroll(full)")
#else
#define LG_UNROLL _Pragma("GCC unroll 16")
#endif
// Before a loop whose steps are independent.
#define LG_SIMD _Pragma("omp simd")
// For a large function that the compiler would otherwise build several times over.
#ifdef __clang__
#define LG_ONE_COPY static __attribute__((noinline))
#else
#define LG_ONE_COPY static __attribute__((noipa))
#endif

static inline int64_t lg_imin(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t lg_imax(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t lg_magnitude(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t lg_ceil_div(int64_t count, int64_t size) {
  return count <= size ? count > 0 : (count + size - 1) / size;
}

// Strides count elements.
typedef struct lg_tile {
  void *data;
  lg_dtype dtype;
  int64_t row_stride, column_stride;
} lg_tile;

static inline void *lg_element(const void *data, lg_dtype dtype, int64_t offset) {
  return (char *)data + offset * lg_dtypes[dtype].size;
}

// Asks for memory that will be needed soon. The processor finds long runs for itself, but not short
// ones, nor many side by side.
LG_INLINE void lg_prefetch(const void *data, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch((const char *)data + i, 0, 2);
}

// The part of a tile that starts at a row and a column.
static inline lg_tile lg_tile_at(lg_tile tile, int64_t row, int64_t column) {
  tile.data =
      lg_element(tile.data, tile.dtype, row * tile.row_stride + column * tile.column_stride);
  return tile;
}

static inline lg_tile lg_tile_transposed(lg_tile tile) {
  return (lg_tile){tile.data, tile.dtype, tile.column_stride, tile.row_stride};
}

// Converts as lg_convert does, and transposes in registers.
#define lg_copy_tile LG_ISA_NAME(lg_copy_tile)
void lg_copy_tile(lg_tile to, lg_tile from, int64_t rows, int64_t columns);

// The tile itself if it has the dtype of `buffer` and adjacent columns, or else its copy there.
static inline lg_tile lg_read_tile(lg_tile buffer, lg_tile from, int64_t rows, int64_t columns) {
  if (from.dtype == buffer.dtype && (from.column_stride == 1 || columns == 1)) return from;
  if (from.row_stride == 0) {
    buffer.row_stride = 0;
    rows = 1;
  }
  lg_copy_tile(buffer, from, rows, columns);
  return buffer;
}
