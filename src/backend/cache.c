#include "backend/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// FNV-1a, with its 128-bit prime.
static void hash(lg_cache_key *key, const char *bytes, size_t count) {
  const unsigned __int128 prime = ((unsigned __int128)1 << 88) + 0x13b;
  unsigned __int128 state = (unsigned __int128)key->high << 64 | key->low;
  for (size_t i = 0; i < count; i++) state = (state ^ (unsigned char)bytes[i]) * prime;
  *key = (lg_cache_key){(uint64_t)state, (uint64_t)(state >> 64)};
}

void lg_key_add(lg_cache_key *key, const char *text) { hash(key, text, strlen(text) + 1); }

void lg_key_add_sources(lg_cache_key *key, const lg_source *sources) {
  for (; sources->name; sources++) {
    lg_key_add(key, sources->name);
    lg_key_add(key, sources->text);
  }
}

static const char *setting(const char *name) {
  const char *value = secure_getenv(name);
  return value && *value ? value : NULL;
}

// An entry is its bytes, and then their hash continued from the key. "v1" names that layout.
static bool entry_path(lg_cache_key key, char path[PATH_MAX]) {
  static const char *const places[][2] = {
      {"LUAGRAD_CACHE", ""}, {"XDG_CACHE_HOME", "/luagrad"}, {"HOME", "/.cache/luagrad"}};
  for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
    const char *root = setting(places[i][0]);
    if (!root) continue;
    return snprintf(path, PATH_MAX, "%s%s/v1/%016" PRIx64 "%016" PRIx64, root, places[i][1],
                    key.high, key.low) < PATH_MAX;
  }
  return false;
}

static bool read_all(const char *path, lg_text *entry) {
  FILE *file = fopen(path, "rbe");
  if (!file) return false;
  char block[1 << 14];
  size_t count = sizeof block;
  while (count == sizeof block && !entry->failed) {
    count = fread(block, 1, sizeof block, file);
    lg_append(entry, block, count);
  }
  fclose(file);
  return !entry->failed;
}

bool lg_cache_load(lg_cache_key key, lg_text *entry) {
  char path[PATH_MAX];
  if (entry_path(key, path) && read_all(path, entry) && entry->size > sizeof key) {
    entry->size -= sizeof key;
    hash(&key, entry->data, entry->size);
    if (memcmp(&key, entry->data + entry->size, sizeof key) == 0) {
      entry->data[entry->size] = 0;
      return true;
    }
  }
  free(entry->data);
  *entry = (lg_text){0};
  return false;
}

// Entries are run as code, so the folders are the user's alone.
static void make_folders(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    mkdir(path, 0700);
    *slash = '/';
  }
}

void lg_cache_store(lg_cache_key key, const lg_text *entry) {
  char path[PATH_MAX], draft[PATH_MAX + 8];
  if (!entry_path(key, path)) return;
  make_folders(path);
  snprintf(draft, sizeof draft, "%s.XXXXXX", path);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return;
  hash(&key, entry->data, entry->size);
  bool written = write(file, entry->data, entry->size) == (ssize_t)entry->size &&
                 write(file, &key, sizeof key) == sizeof key;
  // Renaming is atomic: a reader sees a whole entry or none.
  if (close(file) != 0 || !written || rename(draft, path) != 0) unlink(draft);
}
