// The parts of reading text and images that Lua is too slow for, or that need longjmp.
#pragma once

#include "luagrad.h"

// How many bytes at the start are valid UTF-8.
size_t lg_utf8_span(const char *text, size_t length);

// A place in a text that ends at its first zero byte.
typedef struct lg_csv {
  const char *at;
  int32_t line;
  char separator;  // A space stands for any run of spaces
  const bool *is_skipped;
  int32_t last_skipped;  // The last line that `is_skipped` has a place for
  int32_t blanks_until;  // A blank line above this one is a row
  int32_t row_line, blank_line;
  const char *cell, *problem;  // The cell is without its quotes and the spaces outside them
  int32_t length;
  bool has_cell, is_escaped;  // An escaped cell is quoted, and holds "" or a carriage return
} lg_csv;

// Moves to the next row, once all cells of this one are taken. Cells past its end are empty.
bool lg_csv_next_row(lg_csv *csv);
bool lg_csv_next_cell(lg_csv *csv);

// NaN unless the text is a plain number with this decimal mark, or none. An integer must be exact.
double lg_csv_number(const char *text, int32_t length, char mark);

typedef struct lg_png_layout {
  int32_t height, width, channels, bits;
} lg_png_layout;

// Decodes by the libpng in the file `library`, to 8 or 16 bits a channel, in little-endian order.
// With no `pixels`, it only finds the layout.
bool lg_decode_png(const char *library, const char *bytes, size_t length, lg_png_layout *layout,
                   void *pixels);
