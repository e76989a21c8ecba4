// Writes: a map, or a scatter, whose results go into existing tensors.
#include "ops/ops.h"

// Where the elements of `x` lie, in bytes. Traced storage has no address, so it counts from 0.
static void byte_range(const lg_tensor *x, int64_t *begin, int64_t *end) {
  int64_t size = (int64_t)lg_dtype_size(x->dtype), base = (int64_t)(intptr_t)x->storage->data;
  lg_array_reach(&x->array, begin, end);
  *begin = base + (x->offset + *begin) * size;
  *end = base + (x->offset + *end + 1) * size;
}

static bool may_overlap(const lg_tensor *a, const lg_tensor *b) {
  if (!a->storage || !b->storage || !lg_numel(a) || !lg_numel(b)) return false;
  bool comparable = a->data && b->data && (a->storage->borrowed || b->storage->borrowed);
  if (a->storage != b->storage && !comparable) return false;
  int64_t a_begin, a_end, b_begin, b_end;
  byte_range(a, &a_begin, &a_end);
  byte_range(b, &b_begin, &b_end);
  return a_begin < b_end && b_begin < a_end;
}

static bool same_elements(const lg_tensor *a, const lg_tensor *b) {
  return a->storage == b->storage && a->offset == b->offset &&
         lg_same_shape(&a->array, &b->array) && lg_same_strides(&a->array, &b->array);
}

static bool check_writable(const lg_tensor *target) {
  if (target->storage && target->storage->is_mapped_range)
    return lg_fail(
        "under vmap, a range with a mapped start is a copy: write with x[positions] = value");
  return !lg_overlaps_itself(&target->array) ||
         lg_fail("cannot write through an expanded view, whose elements share memory; clone it");
}

static bool infer(lg_call *call) {
  const lg_array *shape = &call->outputs[0]->array;
  for (int i = 0; i < call->output_count; i++) {
    const lg_tensor *target = call->outputs[i];
    if (!lg_same_shape(&target->array, shape))
      return lg_fail("the targets' shapes differ: %s and %s", LG_SHAPE_TEXT(shape),
                     LG_SHAPE_TEXT(target));
    if (!check_writable(target)) return false;
    for (int k = 0; k < i; k++)
      if (may_overlap(target, call->outputs[k])) return lg_fail("two targets share memory");
  }
  for (int i = 0; i < call->input_count; i++) {
    const lg_tensor *x = call->inputs[i];
    lg_array both = *shape;
    if (!lg_broadcast_into(&both, x->shape, x->ndim) || !lg_same_shape(&both, shape))
      return lg_fail("cannot write shape %s into shape %s", LG_SHAPE_TEXT(x), LG_SHAPE_TEXT(shape));
  }
  return true;
}

static bool accepts(const lg_call *call, int input) {
  const lg_tensor *x = call->inputs[input];
  for (int i = 0; i < call->output_count; i++)
    if (may_overlap(x, call->outputs[i]) && !same_elements(x, call->outputs[i])) return false;
  return true;
}

static bool batch(const lg_batch *batch) {
  const lg_call *example = batch->example;
  return lg_align_batch(batch, example->outputs[0]->ndim) &&
         lg_apply(example->op, example->params, batch->inputs, example->input_count, batch->results,
                  example->output_count);
}

lg_op lg_write_op = {.name = "write",
                     .kernel = "map",
                     .params_size = sizeof(lg_map_params),
                     .flags = LG_OP_TAKES_NUMBERS | LG_OP_WRITES,
                     .infer = infer,
                     .accepts = accepts,
                     .batch = batch};

// A write inside no_grad hides from the backward pass, so that is advised only for a parameter.
bool lg_check_write(lg_tensor *const *targets, int target_count, lg_operand *const *inputs,
                    int count) {
  static const char REFUSAL[] =
      "requires a gradient, and writes are not differentiated: make a new tensor instead, as with "
      "x = x + y, scatter, where or stack";
  if (!lg_is_recording()) return true;
  for (int i = 0; i < count; i++) {
    bool is_target = false;
    for (int k = 0; k < target_count; k++) is_target |= inputs[i] == targets[k];
    if (!is_target && lg_requires_grad(inputs[i])) return lg_fail("the value %s", REFUSAL);
  }
  for (int i = 0; i < target_count; i++) {
    if (!lg_requires_grad(targets[i])) continue;
    bool is_leaf = targets[i]->edge.node && targets[i]->edge.node->leaf == targets[i];
    return lg_fail("the target %s%s", REFUSAL,
                   is_leaf ? ". Only a parameter's update between steps belongs in no_grad" : "");
  }
  return true;
}

static bool write(lg_map_params params, lg_tensor *const *targets, lg_operand *const *inputs) {
  const lg_formula *formula = params.formula;
  params.device = targets[0]->device;
  params.result_dtype = targets[0]->dtype;
  return lg_check_write(targets, formula->result_count, inputs, formula->input_count) &&
         lg_apply(&lg_write_op, &params, inputs, formula->input_count, (lg_tensor **)targets,
                  formula->result_count);
}

bool lg_map_into(const lg_formula *formula, lg_tensor *const *targets, int target_count,
                 lg_operand *const *inputs, int count) {
  lg_map_params params;
  if (!lg_plan_map(formula, inputs, count, &params)) return false;
  if (target_count != formula->result_count)
    return lg_fail("expected %d targets, got %d", formula->result_count, target_count);
  for (int i = 0; i < target_count; i++) {
    if (!lg_check_tensor(targets[i])) return false;
    if (target_count == 1 && lg_category(params.result_dtype) > lg_category(targets[i]->dtype))
      return lg_fail("a result of %s cannot be written into %s", lg_dtype_name(params.result_dtype),
                     lg_dtype_name(targets[i]->dtype));
  }
  return write(params, targets, inputs);
}

bool lg_copy(lg_tensor *target, lg_operand *source) {
  if (!lg_check_tensor(target) || !source) return false;
  if (!lg_is_number(source) && !(source = lg_transfer(source, target->device))) return false;
  return write((lg_map_params){.formula = &lg_identity, .dtype = source->dtype}, &target, &source);
}

// ---- Writing at positions

enum { FEW_ELEMENTS = 4096 };

// With no positions at all, the kernel would have no work and so could not object.
static bool infer_put(lg_call *call) {
  const lg_tensor *target = call->outputs[0];
  return check_writable(target) &&
         (lg_numel(target) > 0 || lg_numel(call->inputs[1]) == 0 ||
          lg_fail("every index is out of range for shape %s", LG_SHAPE_TEXT(target)));
}

static bool accepts_put(const lg_call *call, int input) {
  return input == 0 || !may_overlap(call->inputs[input], call->outputs[0]);
}

static lg_op put_op = {.name = "put",
                       .kernel = "scatter",
                       .params_size = sizeof(lg_index_params),
                       .flags = LG_OP_WRITES,
                       .infer = infer_put,
                       .accepts = accepts_put};

// On a GPU, finding the last write to each position takes up to 64 bytes for each element written.
// So it works in place only when few are written.
bool lg_scatter_into(lg_tensor *target, int64_t first, int64_t last, lg_tensor *index,
                     lg_tensor *source) {
  if (!lg_resolve_real_dim(target, &first) || !lg_resolve_real_dim(target, &last) ||
      !lg_check_tensor(index) || !lg_check_tensor(source))
    return false;
  bool in_place = target->device->backend->kind == LG_CPU ||
                  lg_numel(index) <= lg_numel(target) / 8 + FEW_ELEMENTS;
  if (!in_place) {
    lg_tensor *whole = lg_scatter(lg_flatten_dims(target, first, last), last, index, source);
    return lg_copy(target, lg_reshape_to(whole, target->shape, target->ndim));
  }
  if (!lg_check_write(&target, 1, &source, 1)) return false;
  lg_index_params params = {"index", (int32_t)last, false, (int16_t)(last - first)};
  return lg_apply(&put_op, &params, LG_LIST(target, lg_cast(index, LG_INT64), source), &target, 1);
}
