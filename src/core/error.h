// Failures: a thread-local status and message. Messages leave out the op's name, which the caller
// knows better.
#pragma once

#include "luagrad.h"

// These return false, so that `return lg_fail(...)` ends a function.
bool lg_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool lg_fail_memory(size_t bytes, const char *where);
// Puts `name: ` before the latest message.
bool lg_fail_in(const char *name);

// For functions that return a pointer.
#define LG_FAIL_NULL(...) (lg_fail(__VA_ARGS__), NULL)

// Host memory for the engine's own structures, released by free(). A failure is reported.
void *lg_malloc(size_t bytes);
void *lg_calloc(size_t count, size_t size);
// Makes room for `count` items in the array that `items` points to.
bool lg_reserve(void *items, size_t *capacity, size_t count, size_t size);

#define LG_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
