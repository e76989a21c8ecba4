#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "backend/codegen.h"
#include "core/error.h"

const lg_source lg_prelude[] = {
#include "prelude_sources.def"
    {NULL, NULL}};

static bool make_room(lg_text *text, size_t count) {
  text->failed =
      text->failed || !lg_reserve(&text->data, &text->capacity, text->size + count + 1, 1);
  return !text->failed;
}

void lg_append(lg_text *text, const void *bytes, size_t count) {
  if (!make_room(text, count)) return;
  memcpy(text->data + text->size, bytes, count);
  text->size += count;
  text->data[text->size] = 0;
}

void lg_print(lg_text *text, const char *format, ...) {
  va_list values, again;
  va_start(values, format);
  va_copy(again, values);
  size_t count = vsnprintf(NULL, 0, format, values);
  if (make_room(text, count)) {
    text->size += vsnprintf(text->data + text->size, count + 1, format, again);
  }
  va_end(again);
  va_end(values);
}
