// Windows has no iconv, so its names are mapped to code pages.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/windows/system.h"

// Windows has numbers for these too, but does not convert them. UNMARKED awaits a byte-order mark.
enum { UNMARKED = 1, UTF16LE = 1200, UTF16BE = 1201 };

struct lg_transcoder {
  UINT page;
};

static UINT page_of(const char *encoding) {
  static const struct {
    const char *name;
    UINT page;
  } NAMED[] = {{"UTF8", CP_UTF8},  {"UTF16", UNMARKED},  {"UTF16LE", UTF16LE}, {"UTF16BE", UTF16BE},
               {"LATIN1", 28591},  {"LATIN2", 28592},    {"LATIN9", 28605},    {"SHIFTJIS", 932},
               {"SJIS", 932},      {"EUCJP", 20932},     {"GBK", 936},         {"GB2312", 936},
               {"GB18030", 54936}, {"BIG5", 950},        {"EUCKR", 949},       {"KOI8R", 20866},
               {"KOI8U", 21866},   {"MACINTOSH", 10000}, {"ASCII", 20127}};
  char name[32] = "";
  for (size_t length = 0; *encoding && length + 1 < sizeof name; encoding++)
    if (*encoding != '-' && *encoding != '_') name[length++] = toupper((unsigned char)*encoding);
  for (int i = 0; i < LG_COUNT(NAMED); i++)
    if (!strcmp(name, NAMED[i].name)) return NAMED[i].page;
  UINT page = 0;
  if (sscanf(name, "ISO8859%2u", &page) == 1) page += 28590;
  if (!page && sscanf(name, "CP%5u", &page) != 1) sscanf(name, "WINDOWS%5u", &page);
  return page >= 437 && IsValidCodePage(page) ? page : 0;
}

lg_transcoder *lg_open_transcoder(const char *encoding) {
  UINT page = page_of(encoding);
  if (!page) return LG_FAIL_NULL("%s", strerror(EINVAL));
  lg_transcoder *transcoder = lg_malloc(sizeof *transcoder);
  if (transcoder) transcoder->page = page;
  return transcoder;
}

// The UTF-16 units that so many bytes make, or 0 if they are not whole characters.
static int decode(UINT page, const char *from, int bytes, wchar_t units[4]) {
  if (page == 20127 && *from & 0x80) return 0;  // Windows would drop the high bit
  if (page != UTF16LE && page != UTF16BE)
    return MultiByteToWideChar(page, MB_ERR_INVALID_CHARS, from, bytes, units, 4);
  if (bytes % 2) return 0;
  memcpy(units, from, bytes);
  for (int i = 0; page == UTF16BE && i < bytes / 2; i++) units[i] = __builtin_bswap16(units[i]);
  return bytes / 2;
}

// A character at a time, since a longer call does not say where it failed.
size_t lg_transcode(lg_transcoder *transcoder, const char *from, size_t *left, char *to,
                    size_t room) {
  enum { MAX_READ = 4, MAX_WRITTEN = 12 };
  if (transcoder->page == UNMARKED)
    transcoder->page = *left >= 2 && !memcmp(from, "\xfe\xff", 2) ? UTF16BE : UTF16LE;
  size_t used = 0;
  for (int bytes = 1; bytes <= MAX_READ && (size_t)bytes <= *left && used + MAX_WRITTEN <= room;) {
    wchar_t units[4];
    int count = decode(transcoder->page, from, bytes, units);
    if (count)
      count = WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, units, count, to + used,
                                  MAX_WRITTEN, NULL, NULL);
    if (count) used += count, from += bytes, *left -= bytes, bytes = 0;
    bytes++;
  }
  return used;
}

void lg_close_transcoder(lg_transcoder *transcoder) { free(transcoder); }
