// Arrays, regions and hash tables. Each starts as {0}, and reports running out of memory.
#pragma once

#include "core/error.h"

// `at` is released by free().
#define LG_ARRAY_OF(Item)   \
  struct {                  \
    Item *at;               \
    size_t count, capacity; \
  }
#define LG_PUSH(vector, ...)                                                                \
  (lg_reserve(&(vector).at, &(vector).capacity, (vector).count + 1, sizeof *(vector).at) && \
   ((vector).at[(vector).count++] = (__VA_ARGS__), true))
#define LG_EACH(item, vector) \
  for (__auto_type item = (vector).at; item != (vector).at + (vector).count; item++)

// Memory that never moves, and is released all at once.
typedef struct lg_region {
  void *latest_block;
  char *next;
  size_t left;
} lg_region;

// Zeroed.
void *lg_region_take(lg_region *region, size_t bytes);
void *lg_region_copy(lg_region *region, const void *data, size_t bytes);
void lg_region_free(lg_region *region);

// From strings of bytes to indices.
typedef struct lg_table {
  struct lg_entry *entries;
  size_t count, capacity;
  lg_region keys;
} lg_table;

enum { LG_NONE = -1 };

// A new key's index is LG_NONE. The pointer is good until the next call.
int *lg_table_at(lg_table *table, const void *key, size_t bytes);
int lg_table_get(const lg_table *table, const void *key, size_t bytes);
void lg_table_free(lg_table *table);
