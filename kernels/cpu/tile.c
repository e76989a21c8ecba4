#include "tile.h"

#include "vector.h"

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/tile.inc"
#include "each_type.h"

void lg_copy_tile(lg_tile to, lg_tile from, int64_t rows, int64_t columns) {
  if (rows > 1 && (columns == 1 || lg_magnitude(to.row_stride) < lg_magnitude(to.column_stride))) {
    lg_copy_tile(lg_tile_transposed(to), lg_tile_transposed(from), columns, rows);
    return;
  }
  if (from.row_stride == -1 && rows > 1) {
    to = lg_tile_at(to, rows - 1, 0), to.row_stride *= -1;
    from = lg_tile_at(from, rows - 1, 0), from.row_stride = 1;
  }
  if (to.column_stride == -1) {
    to = lg_tile_at(to, 0, columns - 1), to.column_stride = 1;
    from = lg_tile_at(from, 0, columns - 1), from.column_stride *= -1;
  }
  if (to.dtype == from.dtype && to.column_stride == 1) {
    size_t size = lg_dtype_size(to.dtype);
    if (size == sizeof(float) && move_tile_f32(&to, &from, rows, columns)) return;
    if (size == sizeof(double) && move_tile_f64(&to, &from, rows, columns)) return;
  }
  if (columns < 8 && rows > columns) {
    for (int64_t j = 0; j < columns; j++) {
      lg_convert(lg_tile_at(to, 0, j).data, to.dtype, to.row_stride, lg_tile_at(from, 0, j).data,
                 from.dtype, from.row_stride, rows);
    }
    return;
  }
  for (int64_t i = 0; i < rows; i++) {
    lg_convert(lg_tile_at(to, i, 0).data, to.dtype, to.column_stride, lg_tile_at(from, i, 0).data,
               from.dtype, from.column_stride, columns);
  }
}
