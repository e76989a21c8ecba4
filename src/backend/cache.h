// The disk cache of compiled kernels, which any number of processes may share. It is the folder
// $LUAGRAD_CACHE, or else luagrad in the user's cache folder. Above $LUAGRAD_CACHE_MIB, the entries
// that were used longest ago are removed.
#pragma once

#include "backend/codegen.h"

// A hash of all that a build depends on: source, headers, compiler, options and target.
// Starts as {0}.
typedef struct lg_cache_key {
  uint64_t low, high;
} lg_cache_key;

void lg_key_add_bytes(lg_cache_key *key, const char *bytes, size_t count);
void lg_key_add(lg_cache_key *key, const char *text);
void lg_key_add_sources(lg_cache_key *key, const lg_source *sources);

enum { LG_KEY_DIGITS = 32 };
typedef struct lg_key_digits {
  char text[LG_KEY_DIGITS + 1];
} lg_key_digits;
// In hexadecimal.
lg_key_digits lg_digits_of(lg_cache_key key);
bool lg_starts_with_key(const char *text);

// Fills the empty `entry`. False if it is missing or damaged.
bool lg_cache_load(lg_cache_key key, lg_text *entry);
// Does nothing if the folder cannot be written.
void lg_cache_store(lg_cache_key key, const lg_text *entry);
