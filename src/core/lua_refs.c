// References to Lua objects, by id. A released id is queued for the Lua state that it came from.
#include <stdlib.h>

#include "core/context.h"

typedef struct id_queue {
  lg_object object;
  lg_object *first;
} id_queue;

typedef struct entry {
  lg_lua_ref ref;
  id_queue *queue;
} entry;

static int64_t pop(id_queue *queue) {
  lg_lua_ref *ref = queue ? (lg_lua_ref *)queue->first : NULL;
  if (!ref) return 0;
  queue->first = ref->object.next;
  int64_t id = ref->id;
  free(ref);
  return id;
}

static void destroy_queue(lg_object *queue) {
  while (pop((id_queue *)queue)) continue;
}

lg_object *lg_id_queue_new(void) { return lg_object_new(sizeof(id_queue), destroy_queue); }

// The object is its own entry in the queue, so that releasing needs no memory.
static void queue_id(lg_object *object) {
  id_queue *queue = ((entry *)object)->queue;
  *object = (lg_object){1, NULL, queue->first};
  queue->first = object;
  lg_drop(queue);
}

lg_lua_ref *lg_lua_ref_new(void) { return lg_object_new(sizeof(entry), NULL); }

void lg_lua_ref_adopt(lg_lua_ref *ref, int64_t id) {
  lg_object *queue = lg_current_context()->released_ids;
  ref->id = id;
  if (id <= 0 || !queue) return;
  ((entry *)ref)->queue = lg_hold(queue);
  ref->object.destroy = queue_id;
}

int64_t lg_next_released_id(lg_context *context) {
  return context ? pop((id_queue *)context->released_ids) : 0;
}
