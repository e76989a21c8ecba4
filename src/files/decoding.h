// The parts of reading text and images that Lua is too slow for, or that need longjmp.
#pragma once

#include "luagrad.h"

// How many bytes at the start are valid UTF-8.
size_t lg_utf8_span(const char *text, size_t length);

// A cell without its quotes and the spaces outside them.
typedef struct lg_csv_cell {
  const char *text;
  int32_t length, line;
  bool is_escaped;  // It is quoted, and holds "" or a carriage return
} lg_csv_cell;

// A place in a text that ends at its first zero byte.
typedef struct lg_csv {
  const char *at;
  int32_t line;
  char separator;  // A space stands for any run of spaces
  const bool *is_skipped;
  int32_t last_skipped;  // The last line that `is_skipped` has a place for
  int32_t row_line;
  bool has_cell;
  lg_csv_cell cell;
  const char *problem;  // With the quotes of this row
} lg_csv;

// Moves to the next row that holds anything, once all cells of this one are taken.
bool lg_csv_next_row(lg_csv *csv);
bool lg_csv_next_cell(lg_csv *csv);

typedef enum lg_csv_kind {
  LG_CSV_WORD,
  LG_CSV_PLAIN,   // 12 or 1e3: the same number under both decimal marks
  LG_CSV_POINT,   // 1.5 or 1,234,567: a number only under a decimal point
  LG_CSV_COMMA,   // 1,5 or 1.234,5: only under a decimal comma
  LG_CSV_EITHER,  // 1.234 or 1,234
  LG_CSV_DOTTED,  // 1.234.567: a number under a decimal comma, or an address
  LG_CSV_LONG,    // An integer that float64 would change
  LG_CSV_KINDS,
} lg_csv_kind;

int lg_csv_classify(const char *text, int32_t length);
// NaN unless the text is a number under the decimal mark. Thousands may be grouped.
double lg_csv_number(const char *text, int32_t length, char mark);

typedef struct lg_csv_column {
  // Where the values go. With neither, a scan notes what the cells are, below.
  double *numbers;
  lg_csv_cell *texts;
  char mark;
  int32_t top_line;  // Of the first cell that is not empty
  int32_t votes;     // The count of numbers minus the count of words
  lg_csv_cell first[LG_CSV_KINDS], last_word;
} lg_csv_column;

typedef struct lg_csv_table {
  lg_csv_column *columns;
  int32_t width;
  const char *missing;  // More cells that are NaN, each with a zero after it, and then another zero
  int32_t rows;
  int32_t odd_line, odd_width;  // The narrowest row, or the one that stopped the scan
} lg_csv_table;

// Takes the remaining rows. It stops, and returns false, at one that is too wide or has a problem.
bool lg_csv_scan(lg_csv *csv, lg_csv_table *table);

typedef struct lg_png_layout {
  int32_t height, width, channels, bits;
} lg_png_layout;

// Decodes by the libpng in the file `library`, to 8 or 16 bits a channel, in little-endian order.
// With no `pixels`, it only finds the layout.
bool lg_decode_png(const char *library, const char *bytes, size_t length, lg_png_layout *layout,
                   void *pixels);
