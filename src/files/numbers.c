// Decimal numbers, correctly rounded.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "files/decoding.h"

enum { MAX_LENGTH = 400, MAX_EXPONENT = 99999 };

// Past 19 digits, `integer` stays at UINT64_MAX.
static const char *take_digits(const char *at, const char *end, uint64_t *integer) {
  uint64_t n = *integer;
  for (; at < end && *at >= '0' && *at <= '9'; at++)
    n = n < 1000000000000000000 ? n * 10 + (*at - '0') : UINT64_MAX;
  *integer = n;
  return at;
}

// integer * 10^exponent, correctly rounded, for an exponent within 27.
static double scale(uint64_t integer, int exponent) {
  static const double tens[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  int power = abs(exponent);
  if (integer <= 1ULL << 53 && power <= 15)  // Both operands are exact (Clinger, 1990).
    return exponent < 0 ? (double)integer / tens[power] : (double)integer * tens[power];
  uint64_t fives = 1;
  while (power--) fives *= 5;
  __uint128_t wide = integer;
  if (exponent >= 0 || !wide) return ldexp((double)(wide * fives), exponent);
  // The quotient has over 63 bits, and a remainder sets the last, which breaks false ties.
  int shift = 64 + __builtin_clzll(integer);
  __uint128_t quotient = (wide << shift) / fives;
  return ldexp((double)(quotient | (quotient * fives != wide << shift)), exponent - shift);
}

double lg_csv_number(const char *text, int32_t length, char mark) {
  if (length < 1 || length > MAX_LENGTH) return NAN;
  uint64_t integer = 0, power = 0;
  const char *end = text + length, *start = text + (*text == '-' || *text == '+');
  const char *point = take_digits(start, end, &integer);
  const char *fraction = point + (point < end && *point == mark);
  const char *at = take_digits(fraction, end, &integer);
  int whole = (int)(point - start), decimals = (int)(at - fraction), exponent = -decimals;
  if (at + 1 < end && (*at == 'e' || *at == 'E')) {
    const char *digits = at + 1 + (at[1] == '-' || at[1] == '+');
    if (digits < end) at = take_digits(digits, end, &power);
    exponent += (digits[-1] == '-' ? -1 : 1) * (int)(power < MAX_EXPONENT ? power : MAX_EXPONENT);
  }
  if (at < end || whole + decimals == 0) return NAN;
  if (point == end && (integer == UINT64_MAX || (uint64_t)(double)integer != integer)) return NAN;
  double sign = *text == '-' ? -1 : 1;
  if (integer < UINT64_MAX && abs(exponent) <= 27) return sign * scale(integer, exponent);
  // strtod is several times slower. With no decimal mark, the locale does not matter to it.
  char copy[MAX_LENGTH + sizeof "e-9999999"];
  (void)snprintf(copy, sizeof copy, "%.*s%.*se%d", whole, start, decimals, fraction, exponent);
  return sign * strtod(copy, NULL);
}
