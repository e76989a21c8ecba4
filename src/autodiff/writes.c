// Writes on the tape, like PyTorch's CopySlices. The memory is written in place, and the base gets
// the history that it would have if "as_strided_scatter" had made it anew. A view of it then gets
// the history of "as_strided". Those ops are recorded, and never run.
#include "autodiff/tape.h"
#include "core/tracer.h"
#include "ops/complex/complex.h"
#include "ops/strided.h"

// The result has a shape and an edge, and no memory.
static lg_tensor *record_only(lg_op *op, const void *params, lg_tensor *const *inputs, int count) {
  lg_tensor *y = inputs[0] ? lg_blank_tensor() : NULL;
  lg_call call = {op, params, inputs, &y, count, 1, y ? inputs[0]->device : NULL, NULL};
  return y && op->infer(&call) && lg_record(&call, op->params_size) ? y : NULL;
}

// A base as the real numbers that a geometry counts, and the way back.
static lg_tensor *record_opening(lg_tensor *x, const lg_geometry *geometry) {
  if (geometry->is_permuted) x = record_only(&lg_permute_op, &geometry->order, &x, 1);
  return geometry->is_of_complex ? record_only(&lg_view_as_real_op, NULL, &x, 1) : x;
}

static lg_tensor *record_closing(lg_tensor *x, const lg_geometry *geometry) {
  if (geometry->is_of_complex) x = record_only(&lg_view_as_complex_op, NULL, &x, 1);
  return geometry->is_permuted ? record_only(&lg_permute_op, &geometry->inverse, &x, 1) : x;
}

static void take_edge(lg_tensor *x, const lg_tensor *from) {
  lg_drop_edge(x);
  x->edge = (lg_edge){lg_hold(from->edge.node), from->edge.output};
}

bool lg_record_view_again(lg_tensor *view) {
  lg_geometry geometry;
  if (!lg_geometry_of(view, view->base, &geometry)) return false;
  lg_tensor *whole = record_opening(view->base, &geometry);
  lg_tensor *again = record_only(&lg_as_strided_op, &geometry.strided, &whole, 1);
  if (geometry.is_complex) again = record_only(&lg_view_as_complex_op, NULL, &again, 1);
  if (again) take_edge(view, again);
  return again;
}

// A write inside no_grad hides from the backward pass, so that is advised only for a parameter.
static bool check_target(const lg_tensor *target, const lg_tensor *base) {
  const lg_node *node = lg_node_of(base);
  if (node && (!node->op || node->op == &lg_variable_op))
    return lg_fail(
        "the target is %s%s, which cannot be written to: write to a clone of it. Only a "
        "parameter's update between steps belongs in no_grad",
        target == base ? "" : "a view of ",
        node->op ? "an argument of grad, or a value that a backward hook watches"
                 : "a leaf that requires a gradient");
  return !target->is_cut ||
         lg_fail("the target is a view that was taken inside no_grad; take it again outside");
}

// Whether the op that made `x` passes a gradient to `base` itself.
static bool is_made_from(const lg_tensor *x, const lg_tensor *base) {
  const lg_node *node = lg_node_of(x);
  for (int i = 0; node && i < node->input_count; i++)
    if (node->edges[i].node == base->edge.node) return true;
  return false;
}

// The base as the write leaves it.
static lg_tensor *record_result(const lg_call *call, lg_tensor *base) {
  lg_tensor *target = call->outputs[0], *written = lg_blank_tensor();
  if (!written) return NULL;
  written->array = target->array;
  lg_call alone = *call;
  alone.outputs = &written;
  if (!lg_record(&alone, call->op->params_size)) return NULL;
  // Otherwise the base's old history still gets a gradient, of zeros.
  bool reaches_old =
      !base->edge.node || is_made_from(written, base) || is_made_from(call->inputs[0], base);
  if (target == base && reaches_old) return written;
  lg_geometry geometry;
  if (!lg_geometry_of(target, base, &geometry)) return NULL;
  lg_tensor *whole = record_only(&lg_as_strided_scatter_op, &geometry.strided,
                                 LG_LIST(record_opening(base, &geometry), written));
  return record_closing(whole, &geometry);
}

// All that can fail comes before the write, which a caller that runs out of memory repeats.
bool lg_record_write(lg_call *call) {
  lg_tensor *target = call->outputs[0], *base = lg_base_of(target);
  if (call->output_count == 1 && !lg_is_float(target->dtype)) return lg_apply_under_tape(call);
  if (!lg_is_plain_write(call)) return lg_write_by_copy(call);
  if (!LG_TELL_TRACER(follows_write, true, base)) return lg_apply_under_tape(call);
  const lg_tensor *result = check_target(target, base) ? record_result(call, base) : NULL;
  if (!result || !lg_apply_under_tape(call)) return false;
  take_edge(base, result);
  base->generation++;
  return true;
}
