#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_BYTES = 1024 };

static _Thread_local lg_status status;
static _Thread_local char message[MESSAGE_BYTES];

lg_status lg_error_status(void) { return status; }
const char *lg_error_message(void) { return message; }

bool lg_fail(const char *format, ...) {
  // An argument may be the earlier message.
  char text[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  memcpy(message, text, sizeof text);
  status = LG_ERROR;
  return false;
}

bool lg_fail_memory(size_t bytes, const char *where) {
  lg_fail("out of memory: cannot allocate %zu bytes on %s", bytes, where);
  status = LG_OUT_OF_MEMORY;
  return false;
}

bool lg_fail_in(const char *name) {
  lg_status cause = status;
  lg_fail("%s: %s", name, message);
  status = cause;
  return false;
}

void *lg_malloc(size_t bytes) {
  void *block = malloc(bytes ? bytes : 1);
  if (!block) lg_fail_memory(bytes, "the host");
  return block;
}

void *lg_calloc(size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes)) bytes = PTRDIFF_MAX;
  // glibc's calloc bypasses the thread's cache of small blocks. The empty statement keeps the
  // compiler from turning malloc and memset into calloc.
  void *block = lg_malloc(bytes);
  __asm__("" : "+r"(block));
  return block ? memset(block, 0, bytes) : NULL;
}

bool lg_reserve(void *items, size_t *capacity, size_t count, size_t size) {
  if (count <= *capacity) return true;
  size_t grown = count < 8 ? 16 : count + count / 2, bytes;
  if (__builtin_mul_overflow(grown, size, &bytes)) bytes = PTRDIFF_MAX;
  void *block;
  memcpy(&block, items, sizeof block);
  block = realloc(block, bytes);
  if (!block) return lg_fail_memory(bytes, "the host");
  memcpy(items, &block, sizeof block);
  *capacity = grown;
  return true;
}
