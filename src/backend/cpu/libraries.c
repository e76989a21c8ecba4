#include "backend/cpu/libraries.h"

#include <stdlib.h>

#include "core/error.h"
#include "platform/locks.h"
#include "platform/platform.h"

struct lg_library {
  lg_library *next;
  void *handle;
  size_t references;
};

// The most recently used comes first, since a graph's kernels tend to be in one library.
static lg_library *loaded;
static lg_mutex lock = LG_MUTEX_INIT;

static void hold_in_front(lg_library *library) {
  library->references++;
  library->next = loaded;
  loaded = library;
}

lg_library *lg_add_generated(void *handle) {
  lg_library *library = handle ? lg_calloc(1, sizeof *library) : NULL;
  if (!library) {
    if (handle) lg_close_library(handle);
    return NULL;
  }
  library->handle = handle;
  lg_lock(&lock);
  hold_in_front(library);
  lg_unlock(&lock);
  return library;
}

bool lg_keep_generated(void *handle) {
  lg_lock(&lock);
  lg_library *same = loaded;
  while (same && same->handle != handle) same = same->next;
  lg_unlock(&lock);
  if (same) lg_close_library(handle);
  return same || lg_add_generated(handle);
}

void *lg_find_generated(const char *name, lg_library **holder) {
  void *function = NULL;
  lg_lock(&lock);
  lg_library **link = &loaded;
  while (*link && !(function = lg_find_symbol((*link)->handle, name))) link = &(*link)->next;
  if ((*holder = *link)) {
    *link = (*holder)->next;
    hold_in_front(*holder);
  }
  lg_unlock(&lock);
  return function;
}

void lg_release_generated(lg_library *library) {
  if (!library) return;
  lg_lock(&lock);
  bool is_last = --library->references == 0;
  for (lg_library **link = &loaded; is_last && *link; link = &(*link)->next) {
    if (*link != library) continue;
    *link = library->next;
    break;
  }
  lg_unlock(&lock);
  if (!is_last) return;
  lg_close_library(library->handle);
  free(library);
}
