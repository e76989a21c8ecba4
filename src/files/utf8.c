// The well-formed byte sequences of the Unicode Standard's table 3-7.
#include "files/decoding.h"

size_t lg_utf8_span(const char *text, size_t length) {
  const uint8_t *bytes = (const uint8_t *)text;
  for (size_t at = 0; at < length; at++) {
    uint8_t lead = bytes[at];
    if (lead < 0x80) continue;
    size_t more = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (lead < 0xc2 || lead > 0xf4 || more >= length - at) return at;
    for (size_t i = 1; i <= more; i++, low = 0x80, high = 0xbf)
      if (bytes[at + i] < low || bytes[at + i] > high) return at;
    at += more;
  }
  return length;
}
