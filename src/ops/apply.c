// The dispatcher. Every op has its shapes inferred, is recorded by the tape, and is handed down
// through the transforms that its inputs belong to. Each transform applies ops to its inner
// tensors, and those start from the top again, so every level has a tape above it. ops/execute.c
// takes over at the bottom.
#include <stdatomic.h>

#include "backend/devices.h"
#include "core/tracer.h"
#include "ops/complex/complex.h"

// What the tensors of a call have in common.
typedef struct survey {
  lg_level *level;
  lg_history *history;
  bool has_complex;
} survey;

static bool survey_tensors(lg_call *call, lg_tensor *const *tensors, int count, survey *found) {
  for (int i = 0; i < count; i++) {
    lg_tensor *x = tensors[i];
    if (!x || !lg_refresh(x)) return false;
    found->has_complex |= lg_is_complex(x->dtype);
    if (lg_is_number(x)) {
      if (call->op->flags & LG_OP_TAKES_NUMBERS) continue;
      return lg_check_tensor(x);
    }
    if (call->device && x->device != call->device)
      return lg_fail("tensors are on different devices: %s and %s", call->device->name,
                     x->device->name);
    call->device = x->device;
    if (x->edge.node) found->history = x->edge.node;
    if (x->level && !lg_check_level(x->level)) return false;
    if (x->level && (!found->level || x->level->sequence > found->level->sequence))
      found->level = x->level;
  }
  return true;
}

static bool survey_call(lg_call *call, survey *found) {
  if (call->op->flags & LG_OP_WRITES &&
      !survey_tensors(call, call->outputs, call->output_count, found))
    return false;
  if (!survey_tensors(call, call->inputs, call->input_count, found)) return false;
  if (call->op->flags & LG_OP_RANDOM && lg_is_number(call->inputs[0])) {
    lg_level *level = lg_current_context()->transform;
    while (level && !level->kind->is_batching) level = level->below;
    if (level && (!found->level || level->sequence > found->level->sequence)) found->level = level;
  }
  return true;
}

static bool apply_composite(const lg_call *call) {
  if (!call->op->composite(call)) return false;
  for (int i = 0; i < call->output_count; i++)
    if (!call->outputs[i]) return false;
  return true;
}

static bool apply_unrecorded_composite(const lg_call *call) {
  size_t first_record = LG_TELL_TRACER(begin_composite, 0, call);
  bool was_recording = lg_swap_recording(false), done = apply_composite(call);
  lg_swap_recording(was_recording);
  for (int i = 0; done && i < call->output_count; i++) lg_untie_view(call->outputs[i]);
  return done && LG_TELL_TRACER(end_composite, true, call, first_record);
}

bool lg_apply_under_tape(lg_call *call) {
  lg_level *level = call->level;
  if (!level && call->op->flags & LG_OP_OWN_RULES) return apply_unrecorded_composite(call);
  if (!level) return lg_execute(call);
  lg_context *context = lg_current_context();
  lg_level *innermost = context->transform;
  context->transform = level->below;
  bool done = level->kind->apply(level, call);
  context->transform = innermost;
  return done;
}

static bool needs_composite(const lg_call *call) {
  lg_op *op = call->op;
  if (!op->composite || op->flags & LG_OP_OWN_RULES) return false;
  if (!call->level) return !lg_op_kernel(op, call->device);
  return call->level->kind->has_rule && !call->level->kind->has_rule(op);
}

static bool dispatch(lg_call *call);

// Starts again with a proxy for each tensor that belongs to a transform outside the trace.
static bool dispatch_lifted(lg_call *call) {
  lg_tensor **inputs = lg_scratch(call->input_count, sizeof(lg_tensor *));
  for (int i = 0; inputs && i < call->input_count; i++) inputs[i] = lg_lift(call->inputs[i]);
  for (int i = 0; call->op->flags & LG_OP_WRITES && i < call->output_count; i++)
    if (lg_is_lifted(call->outputs[i]->level))
      return lg_fail("a loop or a branch cannot write to a tensor of a transform around it");
  call->inputs = inputs;
  return inputs && dispatch(call);
}

static bool dispatch(lg_call *call) {
  lg_op *op = call->op;
  survey found = {0};
  if (!survey_call(call, &found)) return false;
  if (found.has_complex && !op->view && !op->takes_complex) return lg_apply_to_parts(call);
  if (lg_is_lifted(found.level)) return dispatch_lifted(call);
  call->level = found.level;
  bool writes = op->flags & LG_OP_WRITES;
  for (int i = 0; !writes && i < call->output_count; i++)
    if (!(call->outputs[i] = lg_blank_tensor())) return false;
  if (!op->infer(call)) return false;

  if (needs_composite(call)) return apply_composite(call);
  if (found.history && lg_is_recording() && (op->gradient || op->composite)) {
    if (op->can_record && !op->can_record(call)) return apply_composite(call);
    return found.history->kind->apply(NULL, call);
  }
  return lg_apply_under_tape(call);
}

// An op that could not view its input has viewed a copy.
static void tie_views(const lg_call *call) {
  lg_tensor *x = call->inputs[0];
  lg_storage *storage = lg_innermost(x)->storage;
  if (lg_innermost(call->outputs[0])->storage != storage) return;
  storage->has_aliases |= !call->op->gradient;
  for (int i = 0; call->op->gradient && i < call->output_count; i++)
    lg_tie_view(call->outputs[i], x);
}

bool lg_apply(lg_op *op, const void *params, lg_tensor *const *inputs, int input_count,
              lg_tensor **outputs, int output_count) {
  size_t mark = lg_pool_mark();
  lg_call call = {op, params, inputs, outputs, input_count, output_count, NULL, NULL};
  bool done = dispatch(&call);
  if (done && op->view) tie_views(&call);
  bool makes = !(op->flags & LG_OP_WRITES);
  if (done && makes) done = lg_pool_keep(mark, outputs, output_count);
  if (done && makes) return true;
  lg_pool_drain(mark);
  for (int i = 0; makes && i < output_count; i++) outputs[i] = NULL;
  return done;
}

lg_tensor *lg_apply_one(lg_op *op, const void *params, lg_tensor *const *inputs, int input_count) {
  lg_tensor *output;
  lg_apply(op, params, inputs, input_count, &output, 1);
  return output;
}

bool lg_infer(const lg_call *call, int output, lg_dtype dtype, const int64_t *shape, int ndim) {
  if (!lg_check_shape(shape, ndim)) return false;
  lg_tensor *y = call->outputs[output];
  y->dtype = dtype;
  y->device = call->device;
  lg_set_shape(&y->array, shape, ndim);
  return true;
}

bool lg_infer_like_input(lg_call *call) {
  const lg_tensor *x = call->inputs[0];
  return lg_infer(call, 0, x->dtype, x->shape, x->ndim);
}

bool lg_accepts_row_major(const lg_call *call, int input) {
  return lg_is_contiguous(call->inputs[input]);
}

bool lg_batch_in_front(const lg_batch *batch) {
  const lg_call *example = batch->example;
  for (int i = 0; i < example->input_count; i++) {
    lg_tensor *x = batch->inputs[i];
    if (batch->mapped[i] || lg_is_number(x)) continue;
    batch->inputs[i] = lg_repeat_in_front(x, batch->size);
  }
  return lg_apply(example->op, example->params, batch->inputs, example->input_count, batch->results,
                  example->output_count);
}

lg_tensor *lg_seed(const lg_rule *rule, int output) {
  return rule->seeds[output] ? rule->seeds[output] : lg_constant(&rule->output_types[output], 0);
}

const char *lg_op_label(const lg_op *op, const void *params) {
  return op->label ? op->label(params) : op->name;
}

lg_kept lg_op_keeps(const lg_op *op, const void *params, int input) {
  if (op->keeps_for) return op->keeps_for(params, input);
  if (!op->gradient) return LG_OUTPUT(0) - 1;  // its composite reads every input
  return input < LG_KEEPING_INPUTS ? op->keeps[input] : 0;
}

bool lg_gradient_reads(const lg_op *op, const void *params, int input, int slot, int input_count) {
  return op->saves ? op->saves(params, slot)
                   : lg_is_kept(lg_op_keeps(op, params, input), slot, input_count);
}

bool lg_is_kept(lg_kept kept, int slot, int input_count) {
  int place = slot < input_count ? slot : slot - input_count;
  if (place >= 32) return kept == ~(lg_kept)0;
  return kept & (slot < input_count ? LG_INPUT(place) : LG_OUTPUT(place));
}

lg_kernel lg_op_kernel(lg_op *op, const lg_device *device) {
  if (op->run && lg_holds_data(device)) return op->run;
  _Atomic(lg_kernel) *found = &op->found_kernels[device->backend->kind];
  lg_kernel kernel = atomic_load_explicit(found, memory_order_relaxed);
  if (!kernel) {
    kernel = lg_find_kernel(device, lg_op_kernel_name(op));
    atomic_store_explicit(found, kernel, memory_order_relaxed);
  }
  return kernel;
}
