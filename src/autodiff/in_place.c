// The gradients of a view and of a write differ from their tensor's in a few elements. Where the
// pass alone has that gradient, and no level needs to see new values, they change it in place. A
// loop over the elements of a tensor then takes linear time.
#include "autodiff/pass.h"
#include "ops/strided.h"

static bool is_plain_pass(const lg_pass *pass) {
  return !pass->creates_graph && !lg_current_context()->dispatch_target;
}

static bool can_change(const lg_tensor *g) {
  return g && !g->level && g->object.references == 1 && lg_is_sole_user(g, 0) &&
         !g->storage->borrowed && !g->storage->exposed && !lg_overlaps_itself(&g->array);
}

bool lg_try_add_to_view(lg_pass *pass, const lg_view_chain *chain, bool *was_added) {
  lg_tensor *sum = pass->gradients[chain->place], *part = sum;
  lg_tensor *g = pass->gradients[chain->tasks[0]->first_gradient];
  // A sum in a half type is rounded once, by lg_add_gradient.
  if (!is_plain_pass(pass) || !can_change(sum) || g->level ||
      lg_compute_dtype(g->dtype) != g->dtype)
    return true;
  for (int i = chain->length - 1; i >= 0; i--) {
    const lg_node *node = chain->tasks[i]->node;
    if (!node->op->view) return true;
    if (!(part = lg_apply_one((lg_op *)node->op, node->params, &part, 1))) return false;
  }
  if (part->storage != sum->storage || lg_overlaps_itself(&part->array)) return true;
  return (*was_added = lg_map_into(lg_scalar_formula(LG_SCALAR_add), &part, 1, LG_LIST(part, g)));
}

bool lg_try_clear_written(lg_pass *pass, bool *was_cleared) {
  const lg_task *task = lg_next_task(pass);
  if (task->node->op != &lg_as_strided_scatter_op) return true;
  const size_t *places = pass->destinations + task->first_destination;
  lg_tensor *g = pass->gradients[task->first_gradient];
  if (!is_plain_pass(pass) || task->is_target || places[0] == LG_NOWHERE || !can_change(g) ||
      !lg_is_contiguous(g) || g->dtype != task->node->types[0].dtype)
    return true;
  for (int i = 0; i < 2; i++)
    if (places[i] != LG_NOWHERE && pass->gradients[places[i]]) return true;
  lg_tensor *part = LG_APPLY(&lg_as_strided_op, task->node->params, g);
  if (!part || lg_numel(part) == lg_numel(g)) return part;
  lg_tensor *gradients[] = {g, places[1] == LG_NOWHERE ? g : lg_clone(part)};
  if (!gradients[1] || !lg_copy(part, lg_number(0))) return false;
  for (int i = 0; i < 2; i++) {
    if (places[i] == LG_NOWHERE) continue;
    pass->gradients[places[i]] = lg_hold(gradients[i]);
    pass->awaited[places[i]]--;
  }
  return (*was_cleared = true);
}
