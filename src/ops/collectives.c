// Ops between the ranks of a job. Each is an effect, so a graph keeps them all, and in order.
#include "backend/devices.h"
#include "backend/world.h"
#include "ops/ops.h"

static const char *label(const void *params) {
  return lg_collective_name(((const lg_collective_params *)params)->kind);
}

static bool infer_each(const lg_call *call, bool by_rank) {
  for (int i = 0; i < call->input_count; i++) {
    const lg_tensor *x = call->inputs[i];
    int64_t shape[LG_MAX_DIMS + 1] = {lg_world_size()};
    for (int d = 0; d < x->ndim; d++) shape[d + by_rank] = x->shape[d];
    if (!lg_check_same_dtype(call->inputs[0], x) ||
        (i < call->output_count && !lg_infer(call, i, x->dtype, shape, x->ndim + by_rank)))
      return false;
  }
  return true;
}

static bool infer_collective(lg_call *call) {
  if (!call->device) call->device = lg_cpu_device();
  return infer_each(call, ((const lg_collective_params *)call->params)->kind == LG_ALL_GATHER);
}

static bool apply_linear(lg_collective_params params, lg_tensor *const *tensors, int count,
                         lg_tensor **results);

// Every rank's result depends on this rank's input, so the vjp sums their seeds. All seeds are
// sent, wanted or not, since the ranks must agree.
static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_collective_params *params = rule->params;
  int count = rule->input_count;
  lg_tensor **seeds = lg_scratch(count, sizeof(lg_tensor *));
  if (!seeds) return;
  for (int i = 0; i < count; i++) seeds[i] = lg_seed(rule, i);
  lg_collective_params sum = {
      .kind = LG_ALL_REDUCE, .signature = ~params->signature, .origin = params->number};
  if (!apply_linear(sum, seeds, count, gradients)) return;
  for (int i = 0; params->kind == LG_ALL_GATHER && i < count; i++)
    gradients[i] = lg_select(gradients[i], 1, lg_world_rank());
}

static bool batch(const lg_batch *batch) {
  if (!lg_batch_in_front(batch)) return false;
  const lg_collective_params *params = batch->example->params;
  for (int i = 0; params->kind == LG_ALL_GATHER && i < batch->example->output_count; i++)
    batch->results[i] = lg_transpose(batch->results[i], 1, 2);
  return true;
}

#define COLLECTIVE                                                                   \
  .name = "collective", .params_size = sizeof(lg_collective_params), .label = label, \
  .infer = infer_collective, .accepts = lg_accepts_row_major, .batch = batch
static lg_op constant_op = {COLLECTIVE, .flags = LG_OP_EFFECT};
static lg_op linear_op = {COLLECTIVE, .flags = LG_OP_EFFECT | LG_OP_LINEAR, .gradient = gradient};

static bool check_some(int count) { return count > 0 || lg_fail("expected at least one tensor"); }

static bool apply(lg_op *op, lg_collective_params params, lg_tensor *const *tensors, int count,
                  lg_tensor **results) {
  if (!check_some(count) || !lg_apply(op, &params, tensors, count, results, count)) return false;
  for (int i = 0; i < count; i++)
    if (lg_numel(results[i])) return true;
  // No kernel has run, but another rank's tensors may not be empty.
  return lg_world_barrier(params.signature);
}

static bool apply_linear(lg_collective_params params, lg_tensor *const *tensors, int count,
                         lg_tensor **results) {
  static _Thread_local uint64_t trace;
  static _Thread_local int64_t traced;
  const lg_level *tracer = lg_current_context()->tracer;
  if (tracer) {
    traced = trace == tracer->sequence ? traced + 1 : 1;
    trace = tracer->sequence;
    params.number = -traced;
    if (params.origin > 0) params.origin = 0;
  } else {
    params.number = lg_this_world.collectives_done + 1;
  }
  return apply(&linear_op, params, tensors, count, results);
}

bool lg_world_barrier(int64_t signature) {
  lg_collective_params params = {.kind = LG_BARRIER, .signature = signature};
  lg_tensor *none = NULL;
  return lg_apply(&constant_op, &params, &none, 0, &none, 0);
}

bool lg_world_all_reduce(lg_tensor *const *tensors, int count, int64_t signature,
                         lg_tensor **results) {
  lg_collective_params params = {.kind = LG_ALL_REDUCE, .signature = signature};
  return apply_linear(params, tensors, count, results);
}

bool lg_world_all_gather(lg_tensor *const *tensors, int count, int64_t signature,
                         lg_tensor **results) {
  lg_collective_params params = {.kind = LG_ALL_GATHER, .signature = signature};
  return apply_linear(params, tensors, count, results);
}

bool lg_world_broadcast(lg_tensor *const *tensors, int count, int64_t signature, int64_t root,
                        lg_tensor **results) {
  if (root < 1 || root > lg_world_size()) return lg_fail_position("rank", root, lg_world_size());
  lg_collective_params params = {
      .kind = LG_BROADCAST, .root = (int32_t)root - 1, .signature = signature};
  return apply(&constant_op, params, tensors, count, results);
}

// ---- Averages of gradients

static bool infer_average(lg_call *call) {
  return lg_check_float(call->inputs[0]) && infer_each(call, false);
}

static lg_op begin_op = {.name = "begin_average",
                         .params_size = sizeof(lg_average_params),
                         .flags = LG_OP_EFFECT,
                         .infer = infer_average,
                         .accepts = lg_accepts_row_major};
static lg_op finish_op = {.name = "finish_average",
                          .params_size = sizeof(lg_average_params),
                          .flags = LG_OP_EFFECT,
                          .infer = infer_average};

bool lg_world_begin_average(int64_t bucket, lg_tensor *const *tensors, int count,
                            int64_t signature) {
  lg_average_params params = {bucket, signature, NULL};
  lg_tensor *none = NULL;
  return check_some(count) && lg_apply(&begin_op, &params, tensors, count, &none, 0);
}

bool lg_world_finish_average(int64_t bucket, lg_tensor *const *like, int count,
                             lg_tensor **results) {
  lg_average_params params = {bucket, 0, lg_scalar_formula(LG_SCALAR_div)};
  return check_some(count) && lg_apply(&finish_op, &params, like, count, results, count);
}
