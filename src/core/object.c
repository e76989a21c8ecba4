#include "core/object.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/context.h"

enum { POOL_ROOM = 256, ENTERED = 1 };

// It holds no heap memory while the pool is empty, so a thread may end with no clean-up.
typedef struct thread_state {
  lg_object *dying;
  bool destroying;
  size_t pooled, overflow_capacity, drains;
  // Objects, and for each lg_enter the context before it, with ENTERED added.
  uintptr_t pool[POOL_ROOM], *overflow;
} thread_state;

// In a shared library, finding a thread's variable is a call. The compiler would repeat it at each
// use, unless it cannot see where the address came from.
static inline thread_state *this_thread(void) {
  static _Thread_local thread_state state;
  thread_state *address = &state;
  __asm__("" : "+r"(address));
  return address;
}

void *lg_object_new(size_t bytes, void (*destroy)(lg_object *object)) {
  lg_object *object = lg_calloc(1, bytes);
  if (object) *object = (lg_object){1, destroy, NULL};
  return object;
}

void lg_object_destroy(lg_object *object) {
  thread_state *thread = this_thread();
  object->next = thread->dying;
  thread->dying = object;
  if (thread->destroying) return;
  thread->destroying = true;
  while ((object = thread->dying)) {
    thread->dying = object->next;
    if (object->destroy) object->destroy(object);
    if (!object->references) free(object);
  }
  thread->destroying = false;
}

static inline bool push(thread_state *thread, uintptr_t entry) {
  size_t place = thread->pooled;
  if (place < POOL_ROOM) {
    thread->pool[place] = entry;
  } else if (lg_reserve(&thread->overflow, &thread->overflow_capacity, place - POOL_ROOM + 1,
                        sizeof entry)) {
    thread->overflow[place - POOL_ROOM] = entry;
  } else {
    return false;
  }
  thread->pooled = place + 1;
  return true;
}

void *lg_pool_add(void *object) {
  if (object && push(this_thread(), (uintptr_t)object)) return object;
  lg_drop(object);
  return NULL;
}

size_t lg_pool_mark(void) { return this_thread()->pooled; }

int lg_enter(lg_context *context) {
  thread_state *thread = this_thread();
  int mark = (int)thread->pooled;
  push(thread, (uintptr_t)lg_entered_context | ENTERED);
  lg_entered_context = context;
  return mark;
}

size_t lg_pool_drains(void) { return this_thread()->drains; }

void lg_pool_drain(size_t mark) {
  thread_state *thread = this_thread();
  thread->drains++;
  while (thread->pooled > mark) {
    size_t place = --thread->pooled;
    uintptr_t entry = place < POOL_ROOM ? thread->pool[place] : thread->overflow[place - POOL_ROOM];
    void *pointer = (void *)(entry & ~(uintptr_t)ENTERED);  // NOLINT(performance-no-int-to-ptr)
    if (entry & ENTERED) {
      lg_entered_context = pointer;
    } else {
      lg_drop(pointer);
    }
  }
  if (thread->overflow && thread->pooled <= POOL_ROOM) {
    free(thread->overflow);
    thread->overflow = NULL;
    thread->overflow_capacity = 0;
  }
}

lg_tensor *lg_pool_take(size_t mark, lg_tensor *x) {
  lg_hold(x);
  lg_pool_drain(mark);
  return x;
}

void lg_handle_set(lg_handle *handle, lg_tensor *x) { handle->_pointer = lg_hold(x); }

bool lg_handle_clear(lg_handle *handle) {
  lg_tensor *x = handle->_pointer;
  handle->_pointer = NULL;
  lg_drop(x);
  return x;
}

bool lg_handle_take(lg_handle *handle, size_t mark, lg_tensor *x) {
  return (handle->_pointer = lg_pool_take(mark, x));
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

lg_string *lg_string_new(const char *text) {
  size_t bytes = strlen(text) + 1;
  lg_string *string = lg_object_new(sizeof *string + bytes, NULL);
  if (string) memcpy(string->text, text, bytes);
  return string;
}

static _Atomic uint64_t sequence;

uint64_t lg_last_sequence(void) { return atomic_load_explicit(&sequence, memory_order_relaxed); }

uint64_t lg_next_sequence(void) {
  return atomic_fetch_add_explicit(&sequence, 1, memory_order_relaxed) + 1;
}

int64_t lg_new_id(void) { return (int64_t)lg_next_sequence(); }
