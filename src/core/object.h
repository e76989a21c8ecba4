// Reference counts, and the autorelease pool that owns a thread's temporaries. Throughout the
// engine, a field that is "held" owns one reference.
#pragma once

#include "core/error.h"

typedef struct lg_object {
  size_t references;
  // Releases what the object holds. Its own memory is freed afterwards, unless this revives it.
  void (*destroy)(struct lg_object *object);
  struct lg_object *next;
} lg_object;

// A zeroed struct that begins with an lg_object, with one reference, which is the caller's.
void *lg_object_new(size_t bytes, void (*destroy)(lg_object *object));
void lg_object_destroy(lg_object *object);

// These take NULL too. Dropping never recurses, so a chain of objects may be of any length.
static inline void *lg_hold(void *object) {
  if (object) ((lg_object *)object)->references++;
  return object;
}
static inline void lg_drop(void *object) {
  if (object && --((lg_object *)object)->references == 0) lg_object_destroy(object);
}

// Hands the caller's reference to the pool. On failure it drops the object and gives NULL.
void *lg_pool_add(void *object);
// Drains to `mark`, but for these tensors.
bool lg_pool_keep(size_t mark, lg_tensor *const *tensors, int count);
// How often this thread has drained its pool, which no kernel does.
size_t lg_pool_drains(void);
// Zeroed memory that the pool owns.
void *lg_scratch(size_t count, size_t size);

// Stands for a Lua object. When it dies, its id goes to lg_next_released_id.
typedef struct lg_lua_ref {
  lg_object object;
  int64_t id;
} lg_lua_ref;
// In two steps, so that a call takes over the id only once it cannot fail.
lg_lua_ref *lg_lua_ref_new(void);
void lg_lua_ref_adopt(lg_lua_ref *ref, int64_t id);

typedef struct lg_string {
  lg_object object;
  char text[];
} lg_string;
lg_string *lg_string_new(const char *text);

// Grows with each call on any thread, so it orders what is made.
uint64_t lg_next_sequence(void);
uint64_t lg_last_sequence(void);
