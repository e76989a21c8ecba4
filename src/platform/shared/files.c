#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/shared/shared.h"

lg_path lg_format_path(const char *format, ...) {
  lg_path path;
  va_list arguments;
  va_start(arguments, format);
  if ((size_t)vsnprintf(path.text, sizeof path.text, format, arguments) >= sizeof path.text)
    path.text[0] = 0;
  va_end(arguments);
  return path;
}

lg_path lg_draft_name(const char *name, int number) {
  enum { NAME_ROOM = 200 };
  int kept = (int)strnlen(name, NAME_ROOM);
  // A name is cut between characters, since some file systems take only UTF-8.
  while (kept > 0 && (name[kept] & 0xc0) == 0x80) kept--;
  return lg_format_path(".%.*s.draft%d", kept, name, number);
}

bool lg_add_entry(lg_listing *listing, char kind, const char *name) {
  if (!strcmp(name, ".") || !strcmp(name, "..")) return true;
  size_t bytes = strlen(name) + 1;
  if (!lg_reserve(&listing->entries, &listing->capacity, listing->size + 1 + bytes, 1))
    return false;
  listing->entries[listing->size++] = kind;
  memcpy(listing->entries + listing->size, name, bytes);
  listing->size += bytes;
  return true;
}

char *lg_list_folder(const char *path, size_t *size) {
  lg_listing listing = {lg_malloc(1), 0, 1};
  if (!listing.entries || !lg_add_entries(&listing, path)) {
    free(listing.entries);
    return NULL;
  }
  *size = listing.size;
  return listing.entries;
}

void lg_free(void *block) { free(block); }
