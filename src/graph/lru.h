// A few objects by key. The least recently used goes first. It starts as {0}.
#pragma once

#include "core/containers.h"
#include "core/object.h"

typedef struct lg_lru {
  LG_ARRAY_OF(struct lg_lru_entry *) entries;  // the latest first
} lg_lru;

// NULL, with no message, if there is none. The cache keeps its reference.
void *lg_lru_find(lg_lru *cache, const void *key, size_t bytes);
bool lg_lru_add(lg_lru *cache, const void *key, size_t bytes, void *object, size_t max_count);
void lg_lru_free(lg_lru *cache);
