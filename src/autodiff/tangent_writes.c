#include "autodiff/tangent_writes.h"

#include "autodiff/tape.h"
#include "autodiff/transforms.h"
#include "ops/strided.h"

// Tensors share tangents freely, so a base copies its own before the first write, and again if the
// tape has saved it. A trace cannot know what a later tape will save, and elides the copies.
static bool own_tangent(lg_level *level, lg_tensor *base) {
  if (!lg_can_rewrap(level, base))
    return lg_fail(
        "under jvp, a value that has a tangent cannot be written into a tensor from outside the "
        "function: write to a clone");
  bool is_dual = base->level == level;
  if (is_dual && base->owns_tangent && !lg_current_context()->tracer && lg_refresh(base->tangent) &&
      !lg_innermost(base->tangent)->storage->was_saved)
    return true;
  lg_geometry geometry;
  if (!lg_geometry_of(base, base, &geometry)) return false;
  lg_type type = lg_type_of(base);
  bool was_recording = lg_swap_recording(true);
  lg_tensor *tangent =
      lg_copy_in_memory_order(is_dual ? base->tangent : lg_constant(&type, 0), &geometry);
  lg_swap_recording(was_recording);
  lg_tensor *primal = is_dual ? base->inner : lg_alias_with_edge(base, base->edge);
  if (!tangent || !primal) return false;
  lg_rewrap(base, level, primal, tangent);
  return (base->owns_tangent = true);
}

bool lg_refresh_tangent(lg_tensor *view) {
  lg_tensor *base = view->base, *primal = view->inner;
  lg_geometry geometry;
  if (!lg_geometry_of(view, base, &geometry)) return false;
  if (view->level != base->level) {
    if (!(primal = lg_bare_alias(view))) return false;
    primal->base = lg_hold(base->inner);
    primal->generation = base->inner->generation - 1;
    primal->is_cut = view->is_cut;
  }
  bool was_recording = lg_swap_recording(!view->is_cut);
  lg_tensor *tangent = lg_view_by_geometry(base->tangent, &geometry);
  lg_swap_recording(was_recording);
  if (tangent) lg_rewrap(view, base->level, primal, tangent);
  return tangent;
}

static bool write_primals(const lg_level *level, const lg_call *call) {
  lg_tensor **inputs = lg_unwrap_all(level, call->inputs, call->input_count);
  lg_tensor **targets = lg_unwrap_all(level, call->outputs, 1);
  return inputs && targets &&
         lg_apply(call->op, call->params, inputs, call->input_count, targets, 1);
}

bool lg_write_with_tangent(lg_level *level, lg_call *call) {
  lg_tensor *target = call->outputs[0], *base = lg_base_of(target);
  if (call->output_count == 1 && !lg_is_float(target->dtype)) return write_primals(level, call);
  if (!lg_is_plain_write(call)) return lg_write_by_copy(call);
  if (!own_tangent(level, base)) return false;
  base->generation++;
  lg_tensor **tangents = lg_scratch(call->input_count, sizeof(lg_tensor *));
  if (!tangents || !lg_refresh_call(call)) return false;
  for (int i = 0; i < call->input_count; i++) {
    lg_tensor *x = call->inputs[i];
    lg_type type = {x->shape, target->device, x->ndim, x->dtype};
    bool is_value = i == call->input_count - 1;
    if (!(tangents[i] = x->level == level ? x->tangent : is_value ? lg_constant(&type, 0) : x))
      return false;
  }
  if (!write_primals(level, call)) return false;
  if (lg_apply(call->op, call->params, tangents, call->input_count, &target->tangent, 1))
    return true;
  // The caller retries after running out of memory, and a retry here would write twice.
  return lg_error_status() == LG_OUT_OF_MEMORY &&
         lg_fail("out of memory, after a value was written and before its tangent was");
}
