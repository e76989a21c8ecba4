#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "ops/formulas/builder.h"

enum { BUCKETS = 4096 };

typedef struct entry {
  const struct entry *next;
  const void *value;
  size_t bytes;
  char key[];
} entry;

// Entries are only ever added, so readers need no lock.
static _Atomic(const entry *) buckets[BUCKETS];

static _Atomic(const entry *) *bucket_of(const unsigned char *key, size_t bytes) {
  uint32_t hash = 2166136261U;
  for (size_t i = 0; i < bytes; i++) hash = (hash ^ key[i]) * 16777619U;
  return &buckets[hash % BUCKETS];
}

static const void *search(const entry *chain, const void *key, size_t bytes) {
  for (; chain; chain = chain->next)
    if (chain->bytes == bytes && memcmp(chain->key, key, bytes) == 0) return chain->value;
  return NULL;
}

const void *lg_find_interned(const void *key, size_t bytes) {
  return search(atomic_load(bucket_of(key, bytes)), key, bytes);
}

const void *lg_intern(const void *key, size_t bytes, const void *value) {
  entry *added = value ? lg_malloc(sizeof *added + bytes) : NULL;
  if (!added) return NULL;
  _Atomic(const entry *) *bucket = bucket_of(key, bytes);
  *added = (entry){atomic_load(bucket), value, bytes};
  memcpy(added->key, key, bytes);
  do {
    const void *earlier = search(added->next, key, bytes);
    if (earlier) {
      free(added);
      return earlier;
    }
  } while (!atomic_compare_exchange_weak(bucket, &added->next, added));
  return value;
}
