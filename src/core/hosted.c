// References to Lua objects, by id. A released id is queued for the Lua state that it came from.
#include <stdlib.h>

#include "core/context.h"

typedef struct id_queue {
  lg_object object;
  lg_object *first;
} id_queue;

typedef struct entry {
  lg_hosted hosted;
  id_queue *queue;
} entry;

static int64_t pop(id_queue *queue) {
  lg_hosted *hosted = queue ? (lg_hosted *)queue->first : NULL;
  if (!hosted) return 0;
  queue->first = hosted->object.next;
  int64_t id = hosted->id;
  free(hosted);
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

lg_hosted *lg_hosted_new(void) { return lg_object_new(sizeof(entry), NULL); }

void lg_hosted_adopt(lg_hosted *hosted, int64_t id) {
  lg_object *queue = lg_current_context()->released_ids;
  hosted->id = id;
  if (id <= 0 || !queue) return;
  ((entry *)hosted)->queue = lg_hold(queue);
  hosted->object.destroy = queue_id;
}

int64_t lg_next_released_id(lg_context *context) {
  return context ? pop((id_queue *)context->released_ids) : 0;
}
