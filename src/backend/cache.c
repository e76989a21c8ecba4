#include "backend/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/containers.h"
#include "platform/platform.h"

// FNV-1a, with its 128-bit prime.
void lg_key_add_bytes(lg_cache_key *key, const char *bytes, size_t count) {
  const unsigned __int128 prime = ((unsigned __int128)1 << 88) + 0x13b;
  unsigned __int128 state = (unsigned __int128)key->high << 64 | key->low;
  for (size_t i = 0; i < count; i++) state = (state ^ (unsigned char)bytes[i]) * prime;
  *key = (lg_cache_key){(uint64_t)state, (uint64_t)(state >> 64)};
}

void lg_key_add(lg_cache_key *key, const char *text) {
  lg_key_add_bytes(key, text, strlen(text) + 1);
}

void lg_key_add_sources(lg_cache_key *key, const lg_source *sources) {
  for (; sources->name; sources++) {
    lg_key_add(key, sources->name);
    lg_key_add(key, sources->text);
  }
}

lg_key_digits lg_digits_of(lg_cache_key key) {
  lg_key_digits digits;
  snprintf(digits.text, sizeof digits.text, "%016" PRIx64 "%016" PRIx64, key.high, key.low);
  return digits;
}

bool lg_starts_with_key(const char *text) {
  return strspn(text, "0123456789abcdef") == LG_KEY_DIGITS;
}

// An entry is named by its key. It holds its bytes, and then their hash continued from the key.
// "v1" names that layout.
static bool find_path(const char *name, lg_path *path) {
  lg_path usual = lg_cache_folder();
  const char *root = lg_setting("LUAGRAD_CACHE");
  if (!root) root = usual.text;
  return *root &&
         snprintf(path->text, sizeof path->text, "%s/v1/%s", root, name) < (int)sizeof path->text;
}

static bool find_entry(lg_cache_key key, lg_path *path) {
  return find_path(lg_digits_of(key).text, path);
}

bool lg_cache_load(lg_cache_key key, lg_text *entry) {
  lg_path path;
  size_t size = 0;
  char *data = find_entry(key, &path) ? lg_read_file(path.text, &size) : NULL;
  if (data && size > sizeof key) {
    size -= sizeof key;
    lg_key_add_bytes(&key, data, size);
    if (memcmp(&key, data + size, sizeof key) == 0) {
      data[size] = 0;
      *entry = (lg_text){.data = data, .size = size, .capacity = size + 1};
      lg_touch_file(path.text);
      return true;
    }
  }
  free(data);
  return false;
}

// ---- Eviction of the least recently used. It needs no lock: a reader has a whole entry or builds
// it again, and processes that evict at once choose the same files.

static const double DEFAULT_MEBIBYTES = 128;

typedef struct stored {
  char name[LG_KEY_DIGITS + 16];
  int64_t bytes;
  double used_at;
} stored;

typedef LG_ARRAY_OF(stored) listing;

static double max_bytes(void) {
  const char *text = lg_setting("LUAGRAD_CACHE_MIB");
  char *end = NULL;
  double given = text ? lg_parse_double(text, &end) : 0;
  return (text && !*end && given >= 0 ? given : DEFAULT_MEBIBYTES) * (1 << 20);
}

// Lists entries and the drafts of dead writers, and nothing else that a user may keep there.
static void note_file(const lg_file_status *file, void *files) {
  stored found = {.bytes = file->bytes, .used_at = file->time};
  if (!lg_starts_with_key(file->name)) return;
  if (file->name[LG_KEY_DIGITS] && file->name[LG_KEY_DIGITS] != '.') return;
  if (snprintf(found.name, sizeof found.name, "%s", file->name) >= (int)sizeof found.name) return;
  (void)LG_PUSH(*(listing *)files, found);
}

static int latest_first(const void *a, const void *b) {
  const stored *x = a, *y = b;
  return x->used_at == y->used_at ? strcmp(x->name, y->name) : x->used_at > y->used_at ? -1 : 1;
}

static void evict(void) {
  lg_path path;
  listing files = {0};
  if (find_path("", &path)) lg_list_files(path.text, note_file, &files);
  if (!files.at) return;
  qsort(files.at, files.count, sizeof *files.at, latest_first);
  double room = max_bytes();
  LG_EACH(file, files) {
    room -= (double)file->bytes;
    if (room < 0 && find_path(file->name, &path)) lg_remove(path.text);
  }
  free(files.at);
}

void lg_cache_store(lg_cache_key key, const lg_text *entry) {
  lg_path path;
  if (!find_entry(key, &path)) return;
  lg_key_add_bytes(&key, entry->data, entry->size);
  lg_text file = {0};
  lg_append(&file, entry->data, entry->size);
  lg_append(&file, &key, sizeof key);
  // One entry that is too large must not push out all the others.
  if (!file.failed && (double)file.size <= max_bytes())
    lg_write_file(path.text, file.data, file.size);
  free(file.data);
  evict();
}
