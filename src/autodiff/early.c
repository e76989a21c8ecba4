// Taking each leaf's gradient out of a pass as soon as it is complete, so that data_parallel can
// send it while the pass goes on.
#include "autodiff/pass.h"

static lg_task *task_of(const lg_pass *pass, const lg_tensor *leaf) {
  if (pass->target_count || !leaf->edge.node || leaf->edge.node->leaf != leaf) return NULL;
  return lg_task_of(pass, lg_node_of(leaf));
}

bool lg_pass_has_leaf(const lg_pass *pass, const lg_tensor *leaf) { return task_of(pass, leaf); }

static bool sends_to(const lg_pass *pass, const lg_task *task, const bool *is_awaited) {
  for (int i = 0; i < task->node->input_count; i++) {
    size_t place = pass->destinations[task->first_destination + i];
    if (place != LG_NOWHERE && is_awaited[place]) return true;
  }
  return false;
}

bool lg_pass_pause_after(lg_pass *pass, lg_tensor *const *leaves, int count) {
  bool *is_awaited = lg_scratch(pass->gradient_count, sizeof *is_awaited);
  if (!is_awaited) return false;
  for (int i = 0; i < count; i++) {
    const lg_task *task = task_of(pass, leaves[i]);
    if (task) is_awaited[task->first_gradient] = true;
  }
  for (pass->pause = 0; pass->pause < pass->tasks_left; pass->pause++) {
    const lg_task *task = &pass->tasks[pass->pause];
    // Ranks whose graphs differ would otherwise reach a collective and a pause in different orders.
    if (task->runs && (task->node->op->flags & LG_OP_EFFECT || sends_to(pass, task, is_awaited)))
      break;
  }
  return pass->pauses = true;
}

lg_tensor *lg_pass_take_gradient(lg_pass *pass, const lg_tensor *leaf) {
  if (!lg_check_pass_state(pass, LG_PASS_PAUSED)) return NULL;
  lg_task *task = task_of(pass, leaf);
  if (task && !(lg_add_slice_grads(pass, task) && lg_add_row_grads(pass, task, false))) return NULL;
  lg_tensor **place = task ? &pass->gradients[task->first_gradient] : NULL;
  if (!place) return LG_FAIL_NULL("the pass has no gradient for this tensor");
  if (!*place) return lg_full(leaf->shape, leaf->ndim, lg_number(0), leaf->dtype, leaf->device);
  lg_tensor *gradient = lg_pool_add(lg_hold(*place));
  if (!gradient) return NULL;
  lg_drop(*place);
  *place = NULL;
  return gradient;
}
