// Writes: a map, or a scatter, whose results go into existing tensors. The vjp of one is that
// of the value that it gives its target; autodiff/writes.c does the rest.
#include "ops/complex/complex.h"

// Where the elements of `x` lie, in bytes. Traced storage has no address, so it counts from 0.
static void byte_range(const lg_tensor *x, int64_t *begin, int64_t *end) {
  int64_t size = (int64_t)lg_dtype_size(x->dtype), base = (int64_t)(intptr_t)x->storage->data;
  lg_array_reach(&x->array, begin, end);
  base += x->offset * lg_part_size(x->dtype);
  *begin = base + *begin * size;
  *end = base + (*end + 1) * size;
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

static void copy_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = rule->seeds[0];
}

lg_op lg_write_op = {.name = "write",
                     .kernel = "map",
                     .params_size = sizeof(lg_map_params),
                     .flags = LG_OP_TAKES_NUMBERS | LG_OP_WRITES,
                     .infer = infer,
                     .accepts = accepts,
                     .gradient = copy_gradient,
                     .batch = batch};

bool lg_is_plain_write(const lg_call *call) {
  return call->op != &lg_write_op || ((const lg_map_params *)call->params)->formula == &lg_identity;
}

// A trace may be differentiated later, by any of its inputs.
static lg_kept find_kept(const lg_call *call) {
  lg_kept kept = 0;
  for (int i = 0; i < call->input_count; i++) {
    const lg_tensor *x = call->inputs[i];
    if (x->edge.node || x->level || (lg_current_context()->tracer && !lg_is_number(x)))
      kept |= lg_op_keeps(&lg_map_op, call->params, i);
  }
  return kept;
}

// What the gradient reads of the target's memory is copied first, as x:mul_(w) needs.
bool lg_write_by_copy(const lg_call *call) {
  if (call->output_count > 1) return lg_fail("a write to several targets cannot be differentiated");
  const lg_map_params *params = call->params;
  lg_tensor *target = call->outputs[0], *inputs[LG_MAX_OPERANDS];
  lg_kept kept = find_kept(call);
  for (int i = 0; i < call->input_count; i++) {
    lg_tensor *x = call->inputs[i];
    bool is_at_risk = lg_innermost(x)->storage == lg_innermost(target)->storage;
    inputs[i] = is_at_risk && kept & LG_INPUT(i) ? lg_clone(x) : x;
  }
  return lg_copy(target, lg_map_as(params->formula, params->dtype, params->result_dtype,
                                   params->device, inputs, call->input_count));
}

// The values are calculated apart, and copied as real numbers.
static bool write_complex(const lg_map_params *params, lg_tensor *target,
                          lg_operand *const *inputs) {
  if (params->formula->result_count != 1)
    return lg_fail("a formula of complex numbers has one result");
  if (params->formula != &lg_identity || lg_is_number(inputs[0]) ||
      inputs[0]->dtype != target->dtype) {
    int count = params->formula->input_count;
    for (int i = 0; i < count; i++)
      if (!lg_refresh(inputs[i])) return false;
    return lg_write_by_copy(
        &(lg_call){&lg_write_op, params, inputs, &target, count, 1, NULL, NULL});
  }
  lg_tensor *values = lg_broadcast_to(inputs[0], target->shape, target->ndim);
  return lg_copy(lg_view_as_real(target), lg_view_as_real(values));
}

static bool write(lg_map_params params, lg_tensor *const *targets, lg_operand *const *inputs) {
  const lg_formula *formula = params.formula;
  params.device = targets[0]->device;
  params.result_dtype = targets[0]->dtype;
  if (lg_is_complex(params.dtype) || lg_any_complex(targets, formula->result_count))
    return write_complex(&params, targets[0], inputs);
  return lg_apply(&lg_write_op, &params, inputs, formula->input_count, (lg_tensor **)targets,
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
                       .accepts = accepts_put,
                       .gradient = lg_scatter_gradient,
                       .keeps = {LG_INPUT(1), 0, LG_INPUT(1)}};

// On a GPU, finding the last write to each position takes up to 64 bytes for each element written.
// So it works in place only when few are written.
bool lg_scatter_into(lg_tensor *target, int64_t first, int64_t last, lg_tensor *index,
                     lg_tensor *source) {
  if (!lg_resolve_real_dim(target, &first) || !lg_resolve_real_dim(target, &last) ||
      !lg_check_tensor(index) || !lg_check_tensor(source))
    return false;
  if (lg_is_complex(target->dtype)) {
    source = lg_clone(source);
    return lg_scatter_into(lg_real(target), first, last, index, lg_real(source)) &&
           lg_scatter_into(lg_imag(target), first, last, index, lg_imag(source));
  }
  bool in_place = target->device->backend->kind == LG_CPU ||
                  lg_numel(index) <= lg_numel(target) / 8 + FEW_ELEMENTS;
  if (!in_place) {
    lg_tensor *whole = lg_scatter(lg_flatten_dims(target, first, last), last, index, source);
    return lg_copy(target, lg_reshape_to(whole, target->shape, target->ndim));
  }
  lg_index_params params = {"index", (int32_t)last, false, (int16_t)(last - first)};
  return lg_apply(&put_op, &params, LG_LIST(target, lg_cast(index, LG_INT64), source), &target, 1);
}
