#include "graph/kept_weights.h"

#include "graph/trace_set.h"

typedef struct lg_weight_entry {
  lg_object object;
  lg_trace_set *trace_set;  // held; it lists the entry
  lg_storage *storage;      // held
  uint64_t version;         // of the storage, when it was last watched
  lg_array layout;
  int64_t offset, groups;
  bool transposes;
  lg_kept_weight kept;
} entry;

static void release_packings(entry *e) {
  for (lg_packed_weight *p = e->kept.packings; p < e->kept.packings + LG_PACKINGS; p++) {
    if (p->data) lg_deallocate(e->storage->device, p->data, p->bytes);
    *p = (lg_packed_weight){0};
  }
}

void lg_release_packings(const lg_trace_set *trace_set) {
  LG_EACH(e, trace_set->weights) release_packings(*e);
}

static void destroy_entry(lg_object *object) {
  entry *e = (entry *)object;
  __auto_type list = &e->trace_set->weights;
  for (size_t i = 0; i < list->count; i++) {
    if (list->at[i] == e) list->at[i] = list->at[--list->count];
  }
  release_packings(e);
  lg_drop(e->storage);
  lg_drop(e->trace_set);
}

static bool is_same(const entry *a, const entry *b) {
  return a->storage == b->storage && a->offset == b->offset && a->groups == b->groups &&
         a->transposes == b->transposes && lg_same_shape(&a->layout, &b->layout) &&
         lg_same_strides(&a->layout, &b->layout);
}

// A large model is not worth holding twice. This is room for GPT-2 or ViT-Base.
static bool has_room_for(const entry *wanted) {
  enum { MAX_MATRIX_BYTES = 512 << 20 };
  if (wanted->groups) return true;
  size_t bytes = lg_array_size(&wanted->layout) * lg_dtype_size(wanted->layout.dtype);
  LG_EACH(listed, wanted->trace_set->weights) {
    const entry *e = *listed;
    if (is_same(e, wanted)) return true;
    if (!e->groups) bytes += lg_array_size(&e->layout) * lg_dtype_size(e->layout.dtype);
  }
  return bytes <= MAX_MATRIX_BYTES;
}

// The reference is the caller's.
static entry *find_entry(entry wanted) {
  LG_EACH(listed, wanted.trace_set->weights) {
    if (is_same(*listed, &wanted)) return lg_hold(*listed);
  }
  entry *e = lg_object_new(sizeof *e, destroy_entry);
  if (!e) return NULL;
  wanted.object = e->object;
  *e = wanted;
  lg_hold(e->trace_set), lg_hold(e->storage);
  if (LG_PUSH(e->trace_set->weights, e)) return e;
  lg_drop(e);
  return NULL;
}

bool lg_keep_weight(lg_plan *plan, const lg_place *weight, int64_t groups, bool transposes,
                    lg_kept_weight **kept) {
  *kept = NULL;
  lg_storage *storage = plan->graph->buffers.at[weight->buffer].storage;
  if (!storage || plan->slots[weight->buffer].written || plan->graph->has_pass) return true;
  entry wanted = {.trace_set = plan->graph->trace_set,
                  .storage = storage,
                  .layout = *weight->layout,
                  .offset = weight->offset,
                  .groups = groups,
                  .transposes = transposes};
  if (!has_room_for(&wanted)) return true;
  entry *e = find_entry(wanted);
  if (e && LG_PUSH(plan->weights, e)) return (*kept = &e->kept);
  lg_drop(e);
  return false;
}

// Every op that writes renews the version. A write through a pointer does not, so memory whose
// address is known outside is never trusted.
static void watch(entry *e) {
  e->kept.is_watched = !e->storage->exposed && !e->storage->borrowed;
  if (!e->kept.is_watched) release_packings(e);
  for (int i = 0; i < LG_PACKINGS; i++)
    e->kept.packings[i].is_fresh &= e->version == e->storage->version;
  e->version = e->storage->version;
}

void lg_watch_weights(const lg_graph *graph) {
  for (int i = 0; i < LG_COUNT(graph->plans); i++) {
    if (!graph->plans[i]) continue;
    LG_EACH(e, graph->plans[i]->weights) watch(*e);
  }
}

void lg_stop_watching_weights(const lg_graph *graph) {
  if (!graph->trace_set) return;
  LG_EACH(e, graph->trace_set->weights)(*e)->kept.is_watched = false;
}
