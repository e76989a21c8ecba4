// The engine's half of finding cycles that pass through Lua: trial deletion (Bacon and Rajan,
// 2001). References are given up as if some tensors were dropped, and then all are taken again.
// A kind of reference that is not followed only makes its object seem alive.
#include <stdlib.h>

#include "autodiff/tape.h"
#include "core/containers.h"
#include "hooks.h"

typedef enum kind { TENSOR, NODE, LUA_REF } kind;

typedef struct reference {
  lg_object *object;
  kind kind;
  bool was_last;
} reference;

typedef struct trial {
  LG_ARRAY_OF(reference) given_up;
  bool failed;
} trial;

static void give_up(trial *t, void *held, kind kind) {
  lg_object *object = held;
  if (!object || t->failed) return;
  t->failed = !LG_PUSH(t->given_up, (reference){object, kind, object->references == 1});
  if (!t->failed) object->references--;
}

static void destroy_tensor(trial *t, const lg_tensor *x) {
  lg_tensor *tensors[] = {x->base, x->grad, x->inner, x->tangent};
  for (int i = 0; i < LG_COUNT(tensors); i++) give_up(t, tensors[i], TENSOR);
  give_up(t, x->edge.node, NODE);
  give_up(t, x->hooks, LUA_REF);
}

static void destroy_node(trial *t, const lg_node *node) {
  for (int i = 0; i < node->input_count; i++) give_up(t, node->edges[i].node, NODE);
  for (int i = 0; i < node->input_count + node->output_count; i++)
    give_up(t, node->saved[i].tensor, TENSOR);
  give_up(t, node->host_rule, LUA_REF);
  give_up(t, node->hooks, LUA_REF);
}

const int64_t *lg_ids_held_only_by(lg_tensor *const *tensors, int count) {
  trial t = {0};
  size_t id_count = 0;
  for (int i = 0; i < count; i++) give_up(&t, tensors[i], TENSOR);
  for (size_t i = 0; i < t.given_up.count; i++) {
    reference r = t.given_up.at[i];
    if (r.was_last && r.kind == TENSOR) destroy_tensor(&t, (lg_tensor *)r.object);
    if (r.was_last && r.kind == NODE) destroy_node(&t, (lg_node *)r.object);
    id_count += r.was_last && r.kind == LUA_REF;
  }
  int64_t *ids = t.failed ? NULL : lg_scratch(id_count + 1, sizeof *ids), *next = ids;
  LG_EACH(r, t.given_up) {
    r->object->references++;
    if (ids && r->was_last && r->kind == LUA_REF) *next++ = ((lg_lua_ref *)r->object)->id;
  }
  free(t.given_up.at);
  return ids;
}
