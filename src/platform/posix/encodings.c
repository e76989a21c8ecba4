#include <iconv.h>

#include "platform/posix/posix.h"

lg_transcoder *lg_open_transcoder(const char *encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  return (intptr_t)converter != -1 ? (lg_transcoder *)converter
                                   : LG_FAIL_NULL("%s", strerror(errno));
}

size_t lg_transcode(lg_transcoder *transcoder, const char *from, size_t *left, char *to,
                    size_t room) {
  char *end = to;
  iconv((iconv_t)transcoder, (char **)&from, left, &end, &room);
  return end - to;
}

void lg_close_transcoder(lg_transcoder *transcoder) { iconv_close((iconv_t)transcoder); }
