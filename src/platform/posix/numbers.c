#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "platform/locks.h"
#include "platform/posix/posix.h"

static locale_t plain;

static void open_locale(void) { plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

static locale_t plain_locale(void) {
  static lg_once once = LG_ONCE_INIT;
  lg_run_once(&once, open_locale);
  return plain;
}

double lg_parse_double(const char *text, char **end) {
  *end = (char *)text;
  return plain_locale() ? strtod_l(text, end, plain) : 0;
}

void lg_format_double(char *text, size_t room, int digits, double value) {
  locale_t earlier = uselocale(plain_locale());
  snprintf(text, room, "%.*g", digits, value);
  uselocale(earlier);
}
