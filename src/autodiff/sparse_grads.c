// Sparse gradients, as sparse.h packs them. The pass lists the rows that lookups send to a leaf,
// and packs them at its end. Whatever needs the leaf's gradient sooner gets a dense one.
#include <stdlib.h>

#include "autodiff/pass.h"
#include "core/containers.h"
#include "sparse.h"

static lg_tensor *add_rows(lg_tensor *matrix, lg_tensor *ids, lg_tensor *rows) {
  if (!rows) return NULL;
  return lg_scatter_add(matrix, -2, lg_broadcast_to(lg_unsqueeze(ids, -1), rows->shape, rows->ndim),
                        rows);
}

// ---- The lookup

static bool infer(lg_call *call) {
  return lg_infer_resized(call, 0, call->inputs[0], -2, call->inputs[1]->shape[0]);
}

static bool composite(const lg_call *call) {
  return (call->outputs[0] = lg_take_positions("embedding", call->inputs[0], -2, call->inputs[1]));
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = add_rows(lg_constant(rule->input_types, 0), rule->inputs[1], rule->seeds[0]);
}

static bool batch(const lg_batch *batch) {
  lg_tensor *table = batch->inputs[0], *ids = batch->inputs[1];
  if (!batch->mapped[0]) return (batch->results[0] = lg_index_select(table, 1, ids));
  const lg_tensor *y = batch->example->outputs[0];
  ids = lg_expand(lg_unsqueeze(ids, -1), (int64_t[]){batch->size, y->shape[0], y->shape[1]}, 3);
  return (batch->results[0] = lg_gather(table, 2, ids));
}

lg_op lg_sparse_lookup_op = {.name = "embedding",
                             .flags = LG_OP_LINEAR | LG_OP_OWN_RULES,
                             .infer = infer,
                             .gradient = gradient,
                             .keeps = {LG_INPUT(1)},
                             .batch = batch,
                             .composite = composite};

lg_tensor *lg_sparse_lookup(lg_tensor *table, lg_tensor *ids) {
  if (!lg_check_tensor(table) || !lg_check_tensor(ids)) return NULL;
  if (table->ndim != 2 || ids->ndim != 1 || !lg_is_integer(ids->dtype))
    return LG_FAIL_NULL("expected a matrix and a vector of integers");
  return LG_APPLY(&lg_sparse_lookup_op, NULL, table, lg_cast(ids, LG_INT64));
}

// ---- Packing

bool lg_is_packed(const lg_tensor *grad, const lg_tensor *x) {
  return grad && grad->ndim != x->ndim;
}

bool lg_has_sparse_grad(lg_tensor *x) { return x && lg_is_packed(lg_read_grad(x), x); }

static lg_tensor *ids_of(lg_tensor *packed) {
  return lg_cast(lg_select(lg_select(packed, 1, 1), 2, 1), LG_INT64);
}

static lg_tensor *rows_of(lg_tensor *packed) {
  return lg_take_range(lg_select(packed, 1, 1), -1, 1, packed->shape[2] - 1, 1);
}

// No shape depends on the ids, so it compiles.
static lg_tensor *pack(lg_tensor *ids, lg_tensor *rows) {
  if (!ids || !(rows = lg_cast(rows, LG_FLOAT64))) return NULL;
  int64_t count = ids->shape[0];
  if (count) {
    lg_tensor *order = lg_argsort(ids, 1, false, count), *sorted = lg_gather(ids, 1, order);
    lg_tensor *ranks =
        lg_cumsum(LG_MAP("a b", "a != b", sorted, lg_shift(sorted, -1, false, 0)), 1);
    lg_type type = lg_type_of(rows);
    rows = add_rows(lg_constant(&type, 0), ranks, lg_index_select(rows, 1, order));
    ids = lg_scatter(lg_broadcast_to(lg_narrow(sorted, 1, 1, 1), &count, 1), 1, ranks, sorted);
  }
  return lg_unsqueeze(lg_cat(LG_LIST(lg_unsqueeze(ids, 2), rows), 2), 1);
}

bool lg_set_sparse_grad(lg_tensor *x, lg_tensor *ids, lg_tensor *rows) {
  if (!lg_check_float(x) || !lg_check_tensor(ids) || !lg_check_float(rows)) return false;
  if (x->ndim != 2 || ids->ndim != 1 || rows->ndim != 2 || rows->shape[0] != ids->shape[0] ||
      rows->shape[1] != x->shape[1] || rows->device != x->device)
    return lg_fail("rows of shape %s on %s do not fit a tensor of shape %s on %s",
                   LG_SHAPE_TEXT(rows), rows->device->name, LG_SHAPE_TEXT(x), x->device->name);
  lg_tensor *packed = pack(lg_cast(ids, LG_INT64), lg_detach(rows));
  if (packed && packed->level)
    return lg_fail("a value from inside %s cannot be stored", packed->level->kind->name);
  return packed && lg_write_grad(x, packed);
}

lg_tensor *lg_add_grads(const lg_tensor *x, lg_tensor *a, lg_tensor *b) {
  bool a_is_packed = lg_is_packed(a, x), b_is_packed = lg_is_packed(b, x);
  if (!a_is_packed && !b_is_packed) return lg_plus(a, b);
  if (a_is_packed && b_is_packed) {
    lg_tensor *both = lg_cat(LG_LIST(a, b), 2);
    return both ? pack(ids_of(both), rows_of(both)) : NULL;
  }
  lg_tensor *dense = a_is_packed ? b : a, *packed = a_is_packed ? a : b;
  return add_rows(dense, ids_of(packed), lg_cast(rows_of(packed), dense->dtype));
}

// ---- In a pass

typedef struct lg_row_grads {
  lg_object object;
  LG_ARRAY_OF(lg_tensor *) ids, rows;  // held
} lg_row_grads;

static void destroy(lg_object *object) {
  lg_row_grads *list = (lg_row_grads *)object;
  LG_EACH(x, list->ids) lg_drop(*x);
  LG_EACH(x, list->rows) lg_drop(*x);
  free(list->ids.at);
  free(list->rows.at);
}

bool lg_try_list_rows(lg_pass *pass, bool *was_listed) {
  const lg_task *task = lg_next_task(pass);
  const lg_node *node = task->node,
                *table = node->input_count ? (lg_node *)node->edges[0].node : NULL;
  if (node->op != &lg_sparse_lookup_op || pass->target_count || pass->creates_graph ||
      !table->history.leaf)
    return true;
  lg_task *leaf = lg_task_of(pass, table);
  if (!leaf->row_grads && !(leaf->row_grads = lg_object_new(sizeof(lg_row_grads), destroy)))
    return false;
  lg_row_grads *list = leaf->row_grads;
  lg_tensor *ids = node->saved[1].tensor, *rows = pass->gradients[task->first_gradient];
  if (!LG_PUSH(list->ids, ids)) return false;
  if (!LG_PUSH(list->rows, rows)) return !list->ids.count--;
  lg_hold(ids), lg_hold(rows);
  pass->awaited[leaf->first_gradient]--;
  return (*was_listed = true);
}

bool lg_add_row_grads(lg_pass *pass, lg_task *task, bool may_pack) {
  const lg_row_grads *list = task->row_grads;
  if (!list) return true;
  lg_tensor **place = &pass->gradients[task->first_gradient], *sum = NULL;
  lg_tensor *ids = lg_cat(list->ids.at, (int)list->ids.count, 1);
  lg_tensor *rows = lg_cat(list->rows.at, (int)list->rows.count, 1);
  if (task->node->history.leaf) {
    lg_type type = lg_type_of(task->node->history.leaf);
    sum = may_pack && !*place ? pack(ids, rows)
                              : add_rows(*place ? *place : lg_constant(&type, 0), ids, rows);
    if (!lg_hold(sum)) return false;
  }
  lg_drop(*place);
  *place = sum;
  lg_drop(task->row_grads);
  task->row_grads = NULL;
  return true;
}
