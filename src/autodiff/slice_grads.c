// The gradient of a small slice of a large tensor, such as x[i], is mostly zeros. Where a tensor
// has many such slices, their gradients are deferred, and then added to the tensor's by one
// scatter.
//
// A slice's positions come from applying the same views to 1, 2, 3, ... Everything is done by ops,
// so it works for any chain of views, in every mode.
#include <stdlib.h>
#include <string.h>

#include "autodiff/pass.h"

enum {
  MIN_TERMS = 16,      // fewer are quicker to add whole
  MIN_RATIO = 16,      // of a tensor to a slice
  MIN_ELEMENTS = 512,  // of a tensor
  MAX_SHARE = 4,       // slices are added once they are a quarter of the tensor, to bound memory
};

typedef struct slice_grad {
  lg_tensor *values, *positions;  // flat, and held
} slice_grad;

typedef struct lg_slice_grads {
  lg_object object;
  const lg_type *type;  // of the whole
  lg_tensor *numbering;
  slice_grad *list;
  size_t count, capacity;
  int64_t elements;
} lg_slice_grads;

static void drop_list(lg_slice_grads *slice_grads) {
  for (size_t i = 0; i < slice_grads->count; i++) {
    lg_drop(slice_grads->list[i].values);
    lg_drop(slice_grads->list[i].positions);
  }
  slice_grads->count = slice_grads->elements = 0;
}

static void destroy(lg_object *object) {
  lg_slice_grads *slice_grads = (lg_slice_grads *)object;
  drop_list(slice_grads);
  free(slice_grads->list);
  lg_drop(slice_grads->numbering);
}

static int64_t size_of(const lg_type *type) { return lg_count_elements(type->shape, type->ndim); }

static lg_tensor *flat(lg_tensor *x) {
  return x ? lg_reshape_to(x, &(int64_t){lg_numel(x)}, 1) : NULL;
}

// Half types stay float32 until the last.
static bool add_list(lg_pass *pass, size_t place, bool is_last) {
  lg_slice_grads *slice_grads = pass->slice_grads[place];
  const lg_type *type = slice_grads->type;
  int count = (int)slice_grads->count;
  lg_tensor **values = lg_scratch(2 * slice_grads->count, sizeof(lg_tensor *));
  if (!values) return false;
  for (int i = 0; i < count; i++) {
    values[i] = slice_grads->list[i].values;
    values[count + i] = slice_grads->list[i].positions;
  }
  lg_type wide = {(int64_t[]){size_of(type)}, type->device, 1, lg_compute_dtype(type->dtype)};
  lg_tensor *sum = pass->gradients[place];
  sum = sum ? flat(lg_widen(sum)) : lg_constant(&wide, 0);
  if (count)
    sum = lg_scatter_add(sum, 1, lg_cat(values + count, count, 1),
                         lg_widen(lg_cat(values, count, 1)));
  sum = lg_reshape_to(is_last ? lg_cast(sum, type->dtype) : sum, type->shape, type->ndim);
  if (!lg_hold(sum)) return false;
  lg_drop(pass->gradients[place]);
  pass->gradients[place] = sum;
  drop_list(slice_grads);
  return true;
}

bool lg_add_slice_grads(lg_pass *pass, const lg_task *task) {
  int count = task->node->op ? task->node->output_count : 1;
  for (size_t place = task->first_gradient; place < task->first_gradient + count; place++) {
    if (!pass->slice_grads[place]) continue;
    size_t mark = lg_pool_mark();
    bool was_recording = lg_swap_recording(pass->creates_graph), done = add_list(pass, place, true);
    lg_swap_recording(was_recording);
    lg_pool_drain(mark);
    if (!done) return false;
    lg_drop(pass->slice_grads[place]);
    pass->slice_grads[place] = NULL;
  }
  return true;
}

// ---- Finding them

// A view between complex and real numbers could not be applied to positions.
static bool is_view(const lg_node *node) {
  return node->op && node->op->view && node->output_count == 1 &&
         node->types[0].dtype == node->types[1].dtype;
}

// NULL unless the tensor is a view, and nothing else needs or adds to its gradient.
static lg_task *skippable_maker(const lg_pass *pass, const lg_node *node, size_t place) {
  if (!is_view(node) || node->hooks || pass->awaited[place] > 1 || pass->gradients[place] ||
      pass->slice_grads[place])
    return NULL;
  lg_task *task = lg_task_of(pass, node);
  return task->runs && !task->is_target ? task : NULL;
}

static bool find_chain(const lg_pass *pass, lg_view_chain *found) {
  lg_task *task = lg_next_task(pass);
  const lg_node *last = task->node;
  if (!is_view(last) && strcmp(last->op->name, "gather") != 0) return false;
  if (size_of(&last->types[last->input_count]) >= size_of(&last->types[0])) return false;
  for (found->length = 0; task && found->length < LG_MAX_CHAIN;) {
    found->tasks[found->length++] = task;
    found->place = pass->destinations[task->first_destination];
    found->type = &task->node->types[0];
    task = skippable_maker(pass, (const lg_node *)task->node->edges[0].node, found->place);
  }
  return true;
}

static bool is_worth_deferring(const lg_pass *pass, const lg_view_chain *found) {
  const lg_node *last = found->tasks[0]->node;
  int64_t size = size_of(&last->types[last->input_count]);
  // The compiler adds a plain slice's gradient in place.
  if (lg_current_context()->tracer && found->length == 1 && is_view(last)) return false;
  int64_t whole = size_of(found->type);
  return (pass->slice_grads[found->place] || pass->awaited[found->place] >= MIN_TERMS) &&
         whole >= MIN_ELEMENTS && size <= whole / MIN_RATIO;
}

static lg_slice_grads *slice_grads_at(lg_pass *pass, size_t place, const lg_type *type) {
  if (pass->slice_grads[place]) return pass->slice_grads[place];
  lg_tensor *numbering =
      lg_reshape_to(lg_iota(size_of(type), type->device), type->shape, type->ndim);
  lg_slice_grads *slice_grads = numbering ? lg_object_new(sizeof *slice_grads, destroy) : NULL;
  if (!slice_grads) return NULL;
  slice_grads->type = type;
  slice_grads->numbering = lg_hold(numbering);
  return pass->slice_grads[place] = slice_grads;
}

static bool put_aside(lg_pass *pass, const lg_view_chain *found) {
  lg_slice_grads *slice_grads = slice_grads_at(pass, found->place, found->type);
  if (!slice_grads ||
      !lg_reserve(&slice_grads->list, &slice_grads->capacity, slice_grads->count + 1,
                  sizeof(slice_grad)) ||
      (slice_grads->elements >= size_of(found->type) / MAX_SHARE &&
       !add_list(pass, found->place, false)))
    return false;
  lg_tensor *positions = slice_grads->numbering;
  for (int i = found->length - 1; i >= 0; i--) {
    const lg_node *node = found->tasks[i]->node;
    lg_tensor *inputs[] = {positions, node->input_count > 1 ? node->saved[1].tensor : NULL};
    positions = lg_apply_one((lg_op *)node->op, node->params, inputs, node->input_count);
  }
  lg_tensor *values = flat(pass->gradients[found->tasks[0]->first_gradient]);
  if (!values || !(positions = flat(positions))) return false;
  slice_grads->list[slice_grads->count++] = (slice_grad){lg_hold(values), lg_hold(positions)};
  slice_grads->elements += lg_numel(values);
  return true;
}

bool lg_try_slice_grad(lg_pass *pass, bool *was_slice_grad) {
  lg_view_chain found;
  if (!find_chain(pass, &found)) return true;
  bool defers = *was_slice_grad = is_worth_deferring(pass, &found);
  if (!(defers ? put_aside(pass, &found) : lg_try_add_to_view(pass, &found, was_slice_grad)))
    return false;
  if (!*was_slice_grad) return true;
  pass->awaited[found.place]--;
  for (int i = 1; i < found.length; i++) found.tasks[i]->runs = false;
  return true;
}
