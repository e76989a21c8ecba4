// CSV as in RFC 4180, with any separator and any line ends.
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
    if (ends_line(*at) && !is_blank_cell) {
      if (csv->line >= csv->blanks_until) continue;
      if (!csv->blank_line) csv->blank_line = csv->line;
    }
    csv->row_line = csv->line, csv->problem = NULL;
    return csv->has_cell = true;
  }
  return false;
}

bool lg_csv_next_cell(lg_csv *csv) {
  csv->length = 0, csv->is_escaped = false;
  if (!csv->has_cell) return false;
  const char *at = csv->at, separator = csv->separator;
  while (is_padding(*at, separator)) at++;
  bool is_quoted = *at == '"';
  csv->cell = at + is_quoted;
  if (is_quoted) {
    for (at++; *at && (*at != '"' || at[1] == '"'); at += *at == '"' ? 2 : 1) {
      csv->is_escaped |= *at == '"' || *at == '\r';
      csv->line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    }
    csv->length = (int32_t)(at - csv->cell);
    if (!*at) csv->problem = "a quote is never closed";
    at += *at == '"';
  }
  const char *start = at;
  while (*at != separator && !ends_line(*at)) at++;
  const char *end = at;
  while (end > start && is_padding(end[-1], separator)) end--;
  if (!is_quoted) csv->length = (int32_t)(end - start);
  if (is_quoted && end > start) csv->problem = "text follows a closing quote";
  csv->at = at + 1, csv->has_cell = *at == separator;
  if (!csv->has_cell) leave_line(csv, at);
  return true;
}
