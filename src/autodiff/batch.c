// The batching level, behind vmap. Its tensors hide the first dimension of their inner ones, as
// functorch's BatchedTensor does.
#include <inttypes.h>

#include "autodiff/transforms.h"
#include "ops/strided.h"

typedef struct batch_level {
  lg_level level;
  bool shares_draws;
} batch_level;

// The base moves to new memory, so all that could see the old must be views that can follow it.
static bool can_move(const lg_level *level, const lg_tensor *base) {
  const lg_tensor *plain = lg_innermost(base);
  const lg_storage *storage = plain->storage;
  int64_t lowest, highest;
  lg_array_reach(&base->array, &lowest, &highest);
  bool is_dense = !plain->offset && !lowest && (highest + 1 == lg_numel(base) || !lg_numel(base));
  return lg_can_rewrap(level, base) && is_dense && !storage->has_aliases && !storage->exposed &&
         !storage->borrowed && !storage->loans;
}

// Gives each example its own copy of the target's base.
static bool map_target(lg_level *level, const lg_call *call) {
  lg_tensor *base = lg_base_of(call->outputs[0]);
  if (call->output_count > 1 || !can_move(level, base))
    return lg_fail(
        "cannot write a mapped value into a tensor that vmap does not map, unless the function "
        "made it and has not shared its memory: write to a clone");
  lg_geometry geometry;
  if (!lg_geometry_of(base, base, &geometry)) return false;
  bool was_recording = lg_swap_recording(true);
  lg_tensor *copies = lg_copy_in_memory_order(lg_repeat_in_front(base, level->size), &geometry);
  lg_swap_recording(was_recording);
  if (!copies) return false;
  lg_rewrap(base, level, copies, NULL);
  base->generation++;
  return lg_refresh_call(call);
}

static bool refresh(lg_tensor *view) {
  const lg_tensor *base = view->base;
  if (view->level == base->level) return true;
  lg_geometry geometry;
  if (!lg_geometry_of(view, base, &geometry)) return false;
  bool was_recording = lg_swap_recording(!view->is_cut);
  lg_tensor *inner = lg_view_by_geometry(base->inner, &geometry);
  lg_swap_recording(was_recording);
  if (inner) lg_rewrap(view, base->level, inner, NULL);
  return inner;
}

static bool apply(lg_level *level, lg_call *call) {
  if (call->op->flags & LG_OP_RANDOM && ((batch_level *)level)->shares_draws &&
      lg_is_number(call->inputs[0]))
    return lg_apply(call->op, call->params, call->inputs, call->input_count, call->outputs,
                    call->output_count);
  bool writes = call->op->flags & LG_OP_WRITES;
  for (int i = 0; writes && i < call->output_count; i++)
    if (call->outputs[i]->level != level && !map_target(level, call)) return false;
  bool *mapped = lg_scratch(call->input_count + call->output_count, sizeof *mapped);
  lg_batch batch = {call,
                    lg_unwrap_all(level, call->inputs, call->input_count),
                    lg_unwrap_all(level, call->outputs, call->output_count),
                    mapped,
                    mapped + call->input_count,
                    level->size};
  if (!mapped || !batch.inputs || !batch.results) return false;
  for (int i = 0; i < call->input_count; i++) mapped[i] = call->inputs[i]->level == level;
  if (!(call->op->batch ? call->op->batch : lg_batch_in_front)(&batch)) return false;
  for (int i = 0; !writes && i < call->output_count; i++) {
    lg_tensor *y = batch.results[i];
    // The tape above this level would give a float a history, in place of the one that it has.
    if (y && batch.is_shared[i] && !lg_is_inexact(y->dtype)) {
      call->outputs[i] = y;
      continue;
    }
    if (batch.is_shared[i]) y = lg_repeat_in_front(y, batch.size);
    if (!y) return false;
    lg_wrap(call->outputs[i], level, y, NULL);
  }
  return true;
}

static bool has_rule(const lg_op *op) { return op->batch; }

static const lg_level_kind batching = {"vmap", apply, has_rule, .is_batching = true,
                                       .refresh = refresh};

bool lg_context_begin_batch(lg_context *context, int64_t size, bool shares_draws) {
  if (!lg_check_shape(&size, 1)) return false;
  lg_level *level = lg_begin_level(context, &context->transform, &batching, sizeof(batch_level));
  if (!level) return false;
  level->size = size;
  ((batch_level *)level)->shares_draws = shares_draws;
  return true;
}

lg_tensor *lg_batch_in(lg_tensor *x, int64_t dim) {
  lg_level *level = lg_innermost_level(&batching);
  if (!level || !lg_resolve_real_dim(x, &dim)) return NULL;
  if (LG_SIZE(x, dim) != level->size)
    return LG_FAIL_NULL("the mapped sizes differ: %" PRId64 ", and %" PRId64 " in shape %s",
                        level->size, LG_SIZE(x, dim), LG_SHAPE_TEXT(x));
  return lg_bring_in(level, lg_move_dim(x, dim, 1), NULL);
}

lg_tensor *lg_batch_out(lg_tensor *x, int64_t dim) {
  lg_level *level = lg_innermost_level(&batching);
  if (!level || !lg_check_tensor(x) || !lg_refresh(x)) return NULL;
  x = x->level == level ? lg_pool_add(lg_hold(x->inner))
                        : lg_row_major_copy(lg_repeat_in_front(x, level->size));
  return lg_move_dim(x, 1, dim);
}
