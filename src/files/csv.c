// CSV as in RFC 4180, with any separator and any line ends.
#include <math.h>
#include <string.h>

#include "files/decoding.h"

static bool ends_line(char c) { return c <= '\r' && (c == '\n' || c == '\r' || !c); }
static bool is_padding(char c, char separator) {
  return c == ' ' || (c == '\t' && separator != '\t');
}

static void leave_line(lg_csv *csv, const char *at) {
  while (!ends_line(*at)) at++;
  csv->at = at + (*at != 0) + (*at == '\r' && at[1] == '\n');
  csv->line++;
}

bool lg_csv_next_row(lg_csv *csv) {
  for (const char *at; *(at = csv->at); leave_line(csv, at)) {
    if (csv->line <= csv->last_skipped && csv->is_skipped[csv->line]) continue;
    // A table of one column writes a blank as "", to tell it from an empty line.
    bool is_blank_cell = at[0] == '"' && at[1] == '"' && ends_line(at[2]);
    while (*at == csv->separator || is_padding(*at, csv->separator) ||
           (at[0] == '"' && at[1] == '"' && at[2] != '"'))
      at += *at == '"' ? 2 : 1;
    if (ends_line(*at) && !is_blank_cell) continue;
    csv->row_line = csv->line, csv->problem = NULL;
    return csv->has_cell = true;
  }
  return false;
}

bool lg_csv_next_cell(lg_csv *csv) {
  if (!csv->has_cell) return false;
  const char *at = csv->at, separator = csv->separator;
  while (is_padding(*at, separator)) at++;
  bool is_quoted = *at == '"';
  lg_csv_cell *cell = &csv->cell;
  cell->text = at + is_quoted, cell->line = csv->row_line, cell->is_escaped = false;
  if (is_quoted) {
    for (at++; *at && (*at != '"' || at[1] == '"'); at += *at == '"' ? 2 : 1) {
      cell->is_escaped |= *at == '"' || *at == '\r';
      csv->line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    }
    cell->length = (int32_t)(at - cell->text);
    if (!*at) csv->problem = "a quote is never closed";
    at += *at == '"';
  }
  const char *start = at;
  while (*at != separator && !ends_line(*at)) at++;
  const char *end = at;
  while (end > start && is_padding(end[-1], separator)) end--;
  if (!is_quoted) cell->length = (int32_t)(end - start);
  if (is_quoted && end > start) csv->problem = "text follows a closing quote";
  csv->at = at + 1, csv->has_cell = *at == separator;
  if (!csv->has_cell) leave_line(csv, at);
  return true;
}

static bool is_listed(const lg_csv_cell *cell, const char *list) {
  for (; *list; list += strlen(list) + 1)
    if (*list == *cell->text && !strncmp(list, cell->text, cell->length) && !list[cell->length])
      return true;
  return false;
}

static void note(lg_csv_column *column, const lg_csv_cell *cell, const char *missing) {
  if (!column->top_line) column->top_line = cell->line;
  int kind = lg_csv_classify(cell->text, cell->length);
  static const char usual[] = "NA\0N/A\0n/a\0#N/A\0NaN\0nan\0NAN\0-nan\0null\0NULL\0";
  if (is_listed(cell, missing) || (kind == LG_CSV_WORD && is_listed(cell, usual))) return;
  lg_csv_cell *first = &column->first[kind];
  if (kind == LG_CSV_WORD) {
    // A repeated word may be a marker for a missing number, so it counts only once.
    column->votes -=
        first->length != cell->length || memcmp(first->text, cell->text, cell->length) != 0;
    column->last_word = *cell;
  } else {
    column->votes += kind != LG_CSV_DOTTED || column->first[LG_CSV_COMMA].line;
  }
  if (!first->line) *first = *cell;
}

bool lg_csv_scan(lg_csv *csv, lg_csv_table *table) {
  const lg_csv_cell *cell = &csv->cell;
  table->odd_width = table->width;
  for (table->rows = 0; lg_csv_next_row(csv); table->rows++) {
    int32_t count = 0;
    bool stops = false;
    for (; lg_csv_next_cell(csv); count++) {
      lg_csv_column *column = count < table->width ? &table->columns[count] : NULL;
      if (!column) {
        stops |= cell->length > 0;
      } else if (column->numbers) {
        bool is_missing = is_listed(cell, table->missing);
        column->numbers[table->rows] =
            is_missing ? NAN : lg_csv_number(cell->text, cell->length, column->mark);
      } else if (column->texts) {
        column->texts[table->rows] = *cell;
      } else if (cell->length) {
        note(column, cell, table->missing);
      }
    }
    stops |= csv->problem != NULL;
    if (stops || count < table->odd_width)
      table->odd_line = csv->row_line, table->odd_width = count;
    if (stops) return false;
  }
  return true;
}
