// The bottom of `apply`: lays out a call of plain tensors and runs its kernel.
#include <string.h>

#include "core/profile.h"
#include "ops/layout.h"

enum { FEW_OPERANDS = 2 * LG_MAX_OPERANDS };

static bool check_has_data(lg_tensor *const *tensors, int count) {
  for (int i = 0; i < count; i++) {
    const lg_tensor *x = tensors[i];
    if (x->data) continue;
    if (!lg_holds_data(x->device)) return lg_fail("a tensor on meta has no values");
    return lg_fail(
        "a placeholder, or a tensor made while tracing, has no values outside its trace");
  }
  return true;
}

static bool launch(const lg_call *call) {
  lg_kernel kernel = lg_op_kernel(call->op, call->device);
  if (!kernel) return lg_fail("%s has no kernel for %s", call->device->name, call->op->name);
  int count = call->input_count + call->output_count;
  const lg_array *few[FEW_OPERANDS];
  const lg_array **arrays = count <= FEW_OPERANDS ? few : lg_scratch(count, sizeof(lg_array *));
  if (!arrays) return false;
  const lg_array **outputs = arrays + call->input_count;
  for (int i = 0; i < call->input_count; i++) arrays[i] = &call->inputs[i]->array;
  bool has_work = call->output_count == 0;
  for (int i = 0; i < call->output_count; i++) {
    outputs[i] = &call->outputs[i]->array;
    has_work = has_work || lg_array_size(outputs[i]) > 0;
  }
  if (!has_work) return true;
  lg_launch run = {call->device, call->params,      arrays,
                   outputs,      call->input_count, call->output_count};
  lg_profile *profile = lg_current_context()->profile;
  if (!profile) return kernel(&run);
  return lg_profile_kernel(profile, lg_op_label(call->op, call->params), kernel, &run);
}

static bool run_on_device(const lg_call *call) {
  if (call->op->view) return true;
  bool writes = call->op->flags & LG_OP_WRITES;
  if (lg_holds_data(call->device) &&
      !(check_has_data(call->inputs, call->input_count) &&
        check_has_data(call->outputs, writes ? call->output_count : 0)))
    return false;
  for (int i = 0; !writes && i < call->output_count; i++)
    if (!lg_give_storage(call->outputs[i], true)) return false;
  if (!launch(call)) return false;
  for (int i = 0; writes && i < call->output_count; i++)
    call->outputs[i]->storage->version = lg_next_sequence();
  return true;
}

bool lg_dispatch(lg_level *target, lg_call *call) {
  return target ? target->kind->apply(target, call) : run_on_device(call);
}

// Swaps in a copy of each input that the op does not take as it lies.
static bool prepare_inputs(lg_call *call) {
  const lg_op *op = call->op;
  lg_tensor **inputs = NULL;
  for (int i = 0; i < call->input_count; i++) {
    lg_tensor *x = call->inputs[i];
    if (lg_is_number(x)) continue;
    lg_dims inner = op->inner_dims ? op->inner_dims(call, i) : 0;
    if (op->accepts ? op->accepts(call, i) : lg_has_layout(&x->array, inner)) continue;
    if (!inputs) {
      if (!(inputs = lg_scratch(call->input_count, sizeof(lg_tensor *)))) return false;
      call->inputs = memcpy(inputs, call->inputs, call->input_count * sizeof(lg_tensor *));
    }
    // The tape has seen the op itself, and must not see this.
    if (!(inputs[i] = lg_copy_in_layout(lg_alias(x), inner))) return false;
  }
  return true;
}

static void lay_out_outputs(const lg_call *call) {
  const lg_op *op = call->op;
  for (int i = 0; i < call->output_count; i++) lg_set_row_major(&call->outputs[i]->array);
  if (op->lay_out) op->lay_out(call);
  if (!op->view) return;
  op->view(call);
  const lg_tensor *base = call->inputs[0];
  for (int i = 0; i < call->output_count; i++) {
    lg_tensor *view = call->outputs[i];
    // An empty view must not point outside the storage.
    view->offset = base->offset + (lg_numel(view) ? view->offset * lg_part_count(base->dtype) : 0);
    lg_share_storage(view, base->storage);
  }
}

bool lg_execute(lg_call *call) {
  lg_call prepared = *call;
  if ((call->op->accepts || call->op->inner_dims) && !prepare_inputs(&prepared)) return false;
  if (!(call->op->flags & LG_OP_WRITES)) lay_out_outputs(&prepared);
  return lg_dispatch(lg_current_context()->dispatch_target, &prepared);
}
