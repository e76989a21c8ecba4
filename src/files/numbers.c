// Numbers as spreadsheets write them.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "files/decoding.h"

enum { MAX_LENGTH = 400, MAX_EXPONENT = 99999 };

// The value is digits * 10^exponent.
typedef struct number {
  char digits[MAX_LENGTH + sizeof "e-9999999"];
  uint64_t integer;  // The digits, if 19 at most follow the leading zeros
  int count, exponent;
  char grouping;
  bool is_negative, has_mark, has_exponent;
} number;

static bool is_digit(const char *at, const char *end) {
  return at < end && *at >= '0' && *at <= '9';
}

// Unlike tolower, whatever the locale.
static char lower_case(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

static bool is_word(const char *at, const char *end, const char *word) {
  while (at < end && *word && lower_case(*at) == *word) at++, word++;
  return at == end && !*word;
}

// Turns no-break spaces, and the typographic minus and apostrophe, into ASCII.
static char take_symbol(const char **at, const char *end) {
  static const char *const forms[] = {" \u00a0", " \u202f", "-\u2212", "'\u2019"};
  for (int i = 0; i < 4 && (**at & 0x80); i++) {
    int length = (int)strlen(forms[i]) - 1;
    if (end - *at < length || memcmp(*at, forms[i] + 1, length) != 0) continue;
    *at += length;
    return forms[i][0];
  }
  return *(*at)++;
}

static inline char next_symbol(const char **at, const char *end) {
  return (char)(*at == end ? 0 : **at & 0x80 ? take_symbol(at, end) : *(*at)++);
}

static inline int take_digits(const char **from, const char *end, number *n) {
  const char *at = *from;
  char *to = n->digits + n->count;
  uint64_t integer = n->integer;
  for (; is_digit(at, end); at++) integer = integer * 10 + ((*to++ = *at) - '0');
  int taken = (int)(at - *from);
  *from = at, n->integer = integer, n->count += taken;
  return taken;
}

static bool parse(const char *at, int32_t length, char mark, number *n) {
  if (length > MAX_LENGTH) return false;
  const char *end = at + length;
  n->integer = 0, n->count = n->exponent = 0, n->grouping = 0;
  n->is_negative = n->has_mark = n->has_exponent = false;
  char symbol = ' ';
  // Spaces, and then a sign.
  while (!take_digits(&at, end, n) && symbol == ' ' && at < end && *at != mark) {
    const char *before = at;
    symbol = next_symbol(&at, end);
    if (symbol != ' ' && symbol != '-' && symbol != '+') at = before;
    n->is_negative = symbol == '-';
  }
  if (at == end) return n->count > 0;
  if (!n->count &&
      (is_word(at, end, "inf") || is_word(at, end, "infinity") || is_word(at, end, "\u221e"))) {
    n->digits[n->count++] = '1', n->exponent = MAX_EXPONENT;
    return true;
  }
  bool can_group = n->count >= 1 && n->count <= 3 && n->digits[0] != '0';
  while ((symbol = next_symbol(&at, end)) && symbol != mark && can_group && is_digit(at, end) &&
         (n->grouping ? symbol == n->grouping : strchr(".,' ", symbol) != NULL)) {
    if (take_digits(&at, end, n) != 3) return false;
    n->grouping = symbol;
  }
  n->has_mark = symbol == mark;
  if (n->has_mark) {
    n->exponent = -take_digits(&at, end, n);
    symbol = next_symbol(&at, end);
  }
  n->has_exponent = !n->grouping && (symbol == 'e' || symbol == 'E');
  if (n->has_exponent) {
    int sign = at < end && (*at == '-' || *at == '+') && *at++ == '-' ? -1 : 1, power = 0;
    if (!is_digit(at, end)) return false;
    while ((symbol = next_symbol(&at, end)) >= '0' && symbol <= '9')
      if (power < MAX_EXPONENT) power = power * 10 + symbol - '0';
    n->exponent += sign * power;
  }
  while (symbol == ' ') symbol = next_symbol(&at, end);
  return !symbol && n->count;
}

// Correctly rounded. strtod is the general way, and several times slower than the other two.
static double magnitude(number *n) {
  static const double tens[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  int power = abs(n->exponent);
  if (n->count <= 15 && power <= 15) {  // Both operands are exact (Clinger, 1990).
    double exact = (double)(int64_t)n->integer;
    return n->exponent < 0 ? exact / tens[power] : exact * tens[power];
  }
  n->digits[n->count] = 0;
  if (n->count - strspn(n->digits, "0") <= 19 && power <= 27) {
    uint64_t fives = 1;
    while (power--) fives *= 5;
    __uint128_t wide = n->integer;
    if (n->exponent >= 0 || !wide) return ldexp((double)(wide * fives), n->exponent);
    // The quotient has over 63 bits, and a remainder sets the last, which breaks false ties.
    int shift = 64 + __builtin_clzll(n->integer);
    __uint128_t quotient = (wide << shift) / fives;
    return ldexp((double)(quotient | (quotient * fives != wide << shift)), n->exponent - shift);
  }
  // With no decimal mark, the locale does not matter.
  (void)snprintf(n->digits + n->count, sizeof n->digits - n->count, "e%d", n->exponent);
  return strtod(n->digits, NULL);
}

static bool is_too_long(number *n) {
  if (n->count <= 15 || n->has_mark || n->has_exponent) return false;
  if (n->count <= 19 && n->integer <= 1ULL << 53) return false;
  char printed[MAX_LENGTH + 2];
  (void)snprintf(printed, sizeof printed, "%0*.0f", n->count, magnitude(n));
  return memcmp(printed, n->digits, n->count) != 0;
}

int lg_csv_classify(const char *text, int32_t length) {
  number n;
  if (parse(text, length, '.', &n)) {
    if (is_too_long(&n)) return LG_CSV_LONG;
    if (!n.has_mark && n.grouping != ',') return LG_CSV_PLAIN;
    // Only three digits after a point can be thousands.
    if (n.has_mark && n.exponent != -3) return LG_CSV_POINT;
    return parse(text, length, ',', &n) ? LG_CSV_EITHER : LG_CSV_POINT;
  }
  if (!parse(text, length, ',', &n)) return LG_CSV_WORD;
  return is_too_long(&n) ? LG_CSV_LONG : n.has_mark ? LG_CSV_COMMA : LG_CSV_DOTTED;
}

double lg_csv_number(const char *text, int32_t length, char mark) {
  number n;
  return !parse(text, length, mark, &n) ? NAN : n.is_negative ? -magnitude(&n) : magnitude(&n);
}
