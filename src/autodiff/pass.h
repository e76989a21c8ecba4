// A backward pass: plan.c makes one, and pass.c runs it.
#pragma once

#include "autodiff/tape.h"

#define LG_NOWHERE SIZE_MAX

typedef struct lg_task {
  lg_node *node;
  // Where its outputs' gradients begin in `gradients`, and its inputs' in `destinations`.
  size_t first_gradient, first_destination;
  bool runs, is_target, was_hooked;
  struct lg_row_grads *row_grads;  // of a leaf: see sparse_grads.c
} lg_task;

typedef struct lg_target {
  size_t gradient;
  lg_tensor *input;
} lg_target;

struct lg_pass {
  // In the order in which the nodes were made. They are run from the last.
  lg_task *tasks;
  size_t task_count, tasks_left;
  lg_tensor **gradients;
  size_t gradient_count;
  // For each input of each task, its index in `gradients`, or LG_NOWHERE if it is not wanted.
  size_t *destinations;
  size_t *awaited;  // for each of `gradients`, how many terms have yet to arrive
  struct lg_slice_grads **slice_grads;  // for each, the terms that are deferred
  lg_target *targets;
  int target_count;  // 0 for the leaves
  bool creates_graph, retains_graph;
  bool pauses;  // once no more than `pause` tasks are left
  size_t pause;
  lg_task *hooked;  // the one whose hooks it has stopped for
  lg_pass_state state;
};

// Whether the task's rule has the values that it reads, unchanged, or can recompute them.
bool lg_check_values(const lg_pass *pass, const lg_task *task);
// Adds to one of `gradients`. Returns the old value, which the caller must drop.
bool lg_add_gradient(lg_pass *pass, size_t place, lg_tensor *gradient, lg_tensor **earlier);
// As lg_pass_result, but the tensor may share memory with others.
lg_tensor *lg_pass_gradient(const lg_pass *pass, int target);
// Stands in for the gradient rule of an op that has only a composite.
void lg_differentiate_composite(const lg_op *op, const lg_rule *rule, lg_tensor **gradients);

static inline lg_task *lg_next_task(const lg_pass *pass) {
  return &pass->tasks[pass->tasks_left - 1];
}
// NULL if the pass does not reach `node`.
lg_task *lg_task_of(const lg_pass *pass, const lg_node *node);
bool lg_check_pass_state(const lg_pass *pass, lg_pass_state state);
// A saved value, with its edge again if its rule is being recorded.
lg_tensor *lg_restore(const lg_pass *pass, lg_node *node, int slot);
// Sends on the gradients from the next task's rule, and ends that task.
bool lg_deliver(lg_pass *pass, lg_tensor *const *gradients);

// ---- slice_grads.c

enum { LG_MAX_CHAIN = 16 };

// The tasks that make a slice, from the last op to the first. All but the last op are views.
typedef struct lg_view_chain {
  lg_task *tasks[LG_MAX_CHAIN];
  int length;
  size_t place;  // of the tensor's gradient
  const lg_type *type;
} lg_view_chain;

// If the next task only takes a small part of a tensor, this does the work of its rule.
bool lg_try_slice_grad(lg_pass *pass, bool *was_slice_grad);
// Completes the gradients of a task's outputs, once every term has been sent.
bool lg_add_slice_grads(lg_pass *pass, const lg_task *task);

// ---- in_place.c. Each sets its flag if it has done the work.

// Adds the gradient of a slice to that of its tensor.
bool lg_try_add_to_view(lg_pass *pass, const lg_view_chain *chain, bool *was_added);
// If the next task is a write, this sends on its gradients.
bool lg_try_clear_written(lg_pass *pass, bool *was_cleared);

// ---- sparse_grads.c

// If the next task is a sparse lookup in a leaf, this does the work of its rule.
bool lg_try_list_rows(lg_pass *pass, bool *was_listed);
// Completes a leaf's gradient with the rows that were listed for it.
bool lg_add_row_grads(lg_pass *pass, lg_task *task, bool may_pack);

// ---- hooks.c

// Sets `pass->hooked` if the task, whose gradients have all been sent, has hooks to run.
bool lg_find_due_hooks(lg_pass *pass, lg_task *task);
