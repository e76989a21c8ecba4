#include "core/containers.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, BLOCK_BYTES = 1 << 14 };

void *lg_region_take(lg_region *region, size_t bytes) {
  bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (bytes > region->left || !region->next) {
    size_t room = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
    char *block = lg_calloc(1, ALIGNMENT + room);
    if (!block) return NULL;
    *(void **)block = region->latest_block;
    *region = (lg_region){block, block + ALIGNMENT, room};
  }
  region->next += bytes;
  region->left -= bytes;
  return region->next - bytes;
}

void *lg_region_copy(lg_region *region, const void *data, size_t bytes) {
  void *copy = lg_region_take(region, bytes);
  return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

void lg_region_free(lg_region *region) {
  for (void *block = region->latest_block, *earlier; block; block = earlier) {
    earlier = *(void **)block;
    free(block);
  }
  *region = (lg_region){0};
}

typedef struct lg_entry {
  const void *key;
  uint64_t hash;
  uint32_t bytes;
  int index;
} lg_entry;

static uint64_t hash_of(const char *key, size_t bytes) {
  uint64_t hash = bytes;
  for (size_t i = 0; i < bytes; i += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, key + i, bytes - i < sizeof word ? bytes - i : sizeof word);
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

// The entry with this key, or else the empty one where it belongs.
static lg_entry *find(const lg_table *table, const void *key, size_t bytes, uint64_t hash) {
  for (size_t i = hash;; i++) {
    lg_entry *entry = &table->entries[i & (table->capacity - 1)];
    if (!entry->key) return entry;
    if (entry->hash == hash && entry->bytes == bytes && memcmp(entry->key, key, bytes) == 0) {
      return entry;
    }
  }
}

static bool grow(lg_table *table) {
  lg_table larger = *table;
  larger.capacity = table->capacity ? 2 * table->capacity : 32;
  if (!(larger.entries = lg_calloc(larger.capacity, sizeof(lg_entry)))) return false;
  for (size_t i = 0; i < table->capacity; i++) {
    const lg_entry *entry = &table->entries[i];
    if (entry->key) *find(&larger, entry->key, entry->bytes, entry->hash) = *entry;
  }
  free(table->entries);
  *table = larger;
  return true;
}

int *lg_table_at(lg_table *table, const void *key, size_t bytes) {
  if (2 * table->count >= table->capacity && !grow(table)) return NULL;
  uint64_t hash = hash_of(key, bytes);
  lg_entry *entry = find(table, key, bytes, hash);
  if (!entry->key) {
    *entry = (lg_entry){lg_region_copy(&table->keys, key, bytes), hash, bytes, LG_NONE};
    if (!entry->key) return NULL;
    table->count++;
  }
  return &entry->index;
}

int lg_table_get(const lg_table *table, const void *key, size_t bytes) {
  if (table->count == 0) return LG_NONE;
  const lg_entry *entry = find(table, key, bytes, hash_of(key, bytes));
  return entry->key ? entry->index : LG_NONE;
}

void lg_table_free(lg_table *table) {
  free(table->entries);
  lg_region_free(&table->keys);
  *table = (lg_table){0};
}
