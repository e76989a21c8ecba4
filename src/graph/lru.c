#include "graph/lru.h"

#include <stdlib.h>
#include <string.h>

typedef struct lg_lru_entry {
  void *object;
  size_t bytes;
  char key[];
} entry;

static void move_to_front(lg_lru *cache, size_t index) {
  entry *moved = cache->entries.at[index];
  memmove(cache->entries.at + 1, cache->entries.at, index * sizeof(entry *));
  cache->entries.at[0] = moved;
}

static void drop_oldest(lg_lru *cache) {
  entry *oldest = cache->entries.at[--cache->entries.count];
  lg_drop(oldest->object);
  free(oldest);
}

void *lg_lru_find(lg_lru *cache, const void *key, size_t bytes) {
  for (size_t i = 0; i < cache->entries.count; i++) {
    const entry *e = cache->entries.at[i];
    if (e->bytes != bytes || memcmp(e->key, key, bytes) != 0) continue;
    move_to_front(cache, i);
    return e->object;
  }
  return NULL;
}

bool lg_lru_add(lg_lru *cache, const void *key, size_t bytes, void *object, size_t max_count) {
  entry *e = lg_malloc(sizeof *e + bytes);
  if (!e || !LG_PUSH(cache->entries, e)) {
    free(e);
    return false;
  }
  e->object = lg_hold(object);
  e->bytes = bytes;
  memcpy(e->key, key, bytes);
  move_to_front(cache, cache->entries.count - 1);
  if (cache->entries.count > max_count) drop_oldest(cache);
  return true;
}

void lg_lru_free(lg_lru *cache) {
  while (cache->entries.count) drop_oldest(cache);
  free(cache->entries.at);
  *cache = (lg_lru){0};
}
