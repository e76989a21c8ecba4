#include "core/object.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { POOL_ROOM = 256 };

// It holds no heap memory while the pool is empty, so a thread may end without a word.
static _Thread_local struct {
  lg_object *dying, *released;
  bool destroying;
  size_t pooled, overflow_capacity;
  lg_object *pool[POOL_ROOM], **overflow;
} thread;

void *lg_object_new(size_t bytes, void (*destroy)(lg_object *object)) {
  lg_object *object = lg_calloc(1, bytes);
  if (object) *object = (lg_object){1, destroy, NULL};
  return object;
}

void lg_object_destroy(lg_object *object) {
  object->next = thread.dying;
  thread.dying = object;
  if (thread.destroying) return;
  thread.destroying = true;
  while ((object = thread.dying)) {
    thread.dying = object->next;
    if (object->destroy) object->destroy(object);
    if (!object->references) free(object);
  }
  thread.destroying = false;
}

void *lg_pool_add(void *object) {
  if (!object) return NULL;
  size_t place = thread.pooled;
  if (place < POOL_ROOM) {
    thread.pool[place] = object;
  } else if (lg_reserve(&thread.overflow, &thread.overflow_capacity, place - POOL_ROOM + 1,
                        sizeof(lg_object *))) {
    thread.overflow[place - POOL_ROOM] = object;
  } else {
    lg_drop(object);
    return NULL;
  }
  thread.pooled++;
  return object;
}

size_t lg_pool_mark(void) { return thread.pooled; }

void lg_pool_drain(size_t mark) {
  while (thread.pooled > mark) {
    size_t place = --thread.pooled;
    lg_drop(place < POOL_ROOM ? thread.pool[place] : thread.overflow[place - POOL_ROOM]);
  }
  if (thread.overflow && thread.pooled <= POOL_ROOM) {
    free(thread.overflow);
    thread.overflow = NULL;
    thread.overflow_capacity = 0;
  }
}

lg_tensor *lg_pool_take(size_t mark, lg_tensor *x) {
  lg_hold(x);
  lg_pool_drain(mark);
  return x;
}

bool lg_pool_keep(size_t mark, lg_tensor *const *tensors, int count) {
  for (int i = 0; i < count; i++) lg_hold(tensors[i]);
  lg_pool_drain(mark);
  bool kept = true;
  for (int i = 0; i < count; i++) kept = lg_pool_add(tensors[i]) && kept;
  return kept;
}

lg_tensor *lg_retain(lg_tensor *x) { return lg_hold(x); }
void lg_release(lg_tensor *x) { lg_drop(x); }

void *lg_scratch(size_t count, size_t size) {
  typedef struct {
    lg_object object;
    max_align_t items[];
  } block;
  block *scratch = lg_pool_add(lg_object_new(sizeof(block) + count * size, NULL));
  return scratch ? scratch->items : NULL;
}

// The object is its own entry in the queue, so that releasing needs no memory.
static void queue_id(lg_object *object) {
  *object = (lg_object){1, NULL, thread.released};
  thread.released = object;
}

lg_hosted *lg_hosted_new(void) { return lg_object_new(sizeof(lg_hosted), NULL); }

void lg_hosted_adopt(lg_hosted *hosted, int64_t id) {
  hosted->id = id;
  if (id > 0) hosted->object.destroy = queue_id;
}

int64_t lg_next_released_id(void) {
  lg_hosted *hosted = (lg_hosted *)thread.released;
  if (!hosted) return 0;
  thread.released = hosted->object.next;
  int64_t id = hosted->id;
  free(hosted);
  return id;
}

lg_string *lg_string_new(const char *text) {
  size_t bytes = strlen(text) + 1;
  lg_string *string = lg_object_new(sizeof *string + bytes, NULL);
  if (string) memcpy(string->text, text, bytes);
  return string;
}

uint64_t lg_next_sequence(void) {
  static _Atomic uint64_t sequence;
  return atomic_fetch_add_explicit(&sequence, 1, memory_order_relaxed) + 1;
}

int64_t lg_new_id(void) { return (int64_t)lg_next_sequence(); }
