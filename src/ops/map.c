// The elementwise op: any formula, with broadcasting. Its rules are the formula's partials.
#include "backend/devices.h"
#include "ops/complex/complex.h"
#include "ops/formulas/partials.h"
#include "ops/layout.h"

// A partial has two more inputs than its formula, and several times the steps. Above these sizes, a
// formula that may be differentiated runs one step at a time, so that derivatives of any order fit
// the limits.
enum { MAX_FUSED_STEPS = LG_MAX_STEPS / 8, MAX_FUSED_INPUTS = LG_MAX_OPERANDS - 3 };

static const char *label(const void *params) {
  return ((const lg_map_params *)params)->formula->name;
}

static bool infer(lg_call *call) {
  const lg_map_params *params = call->params;
  lg_array all = {.ndim = 0};
  for (int i = 0; i < call->input_count; i++) {
    const lg_tensor *x = call->inputs[i];
    if (lg_broadcast_into(&all, x->shape, x->ndim)) continue;
    int other = 0;
    for (lg_array pair = x->array;
         lg_broadcast_into(&pair, call->inputs[other]->shape, call->inputs[other]->ndim);)
      other++;
    return lg_fail("shapes %s and %s do not broadcast", LG_SHAPE_TEXT(call->inputs[other]),
                   LG_SHAPE_TEXT(x));
  }
  if (!call->device) call->device = params->device;
  return lg_infer(call, 0, params->result_dtype, all.shape, all.ndim);
}

// A result takes the memory order of its first input that is not broadcast, so transposed inputs
// cost nothing.
static void lay_out(const lg_call *call) {
  lg_tensor *y = call->outputs[0];
  for (int i = 0; y->ndim > 1 && i < call->input_count; i++) {
    const lg_array *x = &call->inputs[i]->array;
    if (!lg_same_shape(x, &y->array) || lg_overlaps_itself(x)) continue;
    if (lg_is_row_major(x)) return;
    int order[LG_MAX_DIMS];
    lg_order_dims(x, order);
    int64_t stride = 1;
    for (int d = y->ndim - 1; d >= 0; d--) {
      y->strides[order[d]] = stride;
      stride *= y->shape[order[d]];
    }
    return;
  }
}

static lg_kept keeps_for(const void *params, int input) {
  const lg_formula *formula = ((const lg_map_params *)params)->formula;
  const lg_partial *partial = lg_partial_of(formula, input);
  // If it could not be made now, the rule tries again and reports why.
  if (!partial) return ~(lg_kept)0;
  lg_kept kept = 0;
  for (int i = 0; partial->formula && i < partial->formula->input_count; i++) {
    int source = partial->sources[i];
    if (source == lg_value_source(formula)) kept |= LG_OUTPUT(0);
    if (source < formula->input_count) kept |= LG_INPUT(source);
  }
  return kept;
}

static lg_tensor *apply_partial(const lg_rule *rule, int input, lg_tensor *seed, bool is_tangent) {
  const lg_map_params *params = rule->params;
  if (lg_is_complex(params->dtype)) return lg_complex_partial(rule, input, seed, is_tangent);
  const lg_formula *formula = params->formula;
  const lg_partial *partial = lg_partial_of(formula, input);
  if (!partial) return NULL;
  if (!partial->formula) return lg_constant(&rule->input_types[input], 0);
  if (partial->formula == &lg_identity) return seed;
  lg_tensor *operands[LG_MAX_OPERANDS];
  for (int i = 0; i < partial->formula->input_count; i++) {
    int source = partial->sources[i];
    if (source < formula->input_count)
      operands[i] = rule->inputs[source];
    else
      operands[i] = source == lg_seed_source(formula) ? seed : rule->outputs[0];
  }
  return lg_map_as(is_tangent ? partial->tangent : partial->formula, params->dtype, params->dtype,
                   params->device, operands, partial->formula->input_count);
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  for (int i = 0; i < rule->input_count; i++)
    if (rule->wanted[i] && !(gradients[i] = apply_partial(rule, i, rule->seeds[0], false))) return;
}

static void tangent(const lg_rule *rule, lg_tensor **tangents) {
  for (int i = 0; i < rule->input_count; i++)
    if (rule->seeds[i] &&
        !(tangents[0] = lg_accumulate(tangents[0], apply_partial(rule, i, rule->seeds[i], true))))
      return;
}

bool lg_align_batch(const lg_batch *batch, int ndim) {
  for (int i = 0; i < batch->example->input_count; i++) {
    lg_tensor **x = &batch->inputs[i];
    while (batch->mapped[i] && *x && (*x)->ndim <= ndim) *x = lg_unsqueeze(*x, 2);
    if (!*x) return false;
  }
  return true;
}

static bool batch(const lg_batch *batch) {
  const lg_call *example = batch->example;
  return lg_align_batch(batch, example->outputs[0]->ndim) &&
         lg_apply(example->op, example->params, batch->inputs, example->input_count, batch->results,
                  1);
}

#define MAP_FIELDS                                                               \
  .kernel = "map", .flags = LG_OP_TAKES_NUMBERS, .label = label, .infer = infer, \
  .gradient = gradient, .keeps_for = keeps_for, .tangent = tangent, .batch = batch

typedef struct copy_params {
  lg_map_params map;
  lg_dims inner;
} copy_params;

static void lay_out_copy(const lg_call *call) {
  lg_set_layout(&call->outputs[0]->array, ((const copy_params *)call->params)->inner);
}

lg_op lg_map_op = {
    .name = "map", .params_size = sizeof(lg_map_params), .lay_out = lay_out, MAP_FIELDS};
lg_op lg_contiguous_op = {
    .name = "contiguous", .params_size = sizeof(copy_params), .lay_out = lay_out_copy, MAP_FIELDS};

static lg_tensor *map_by_steps(const lg_map_params *params, lg_operand *const *inputs) {
  const lg_formula *formula = params->formula;
  lg_dtype dtype = lg_compute_dtype(params->dtype);
  lg_array all = {.ndim = 0};
  lg_operand **values = lg_scratch(formula->step_count, sizeof(lg_operand *));
  for (int i = 0; values && i < formula->step_count; i++) {
    const lg_step *step = &formula->steps[i];
    if (step->op < 0) {
      values[i] = step->op == LG_STEP_INPUT ? inputs[i] : lg_number(step->constant);
    } else {
      int count = lg_scalar_ops[step->op].input_count;
      lg_operand *args[LG_MAX_ARITY];
      for (int k = 0; k < count; k++) args[k] = values[step->args[k]];
      values[i] = lg_map_as(lg_scalar_formula(step->op), dtype, dtype, params->device, args, count);
    }
    if (!values[i]) return NULL;
    lg_broadcast_into(&all, values[i]->shape, values[i]->ndim);
  }
  if (!values) return NULL;
  lg_tensor *y = lg_map_as(&lg_identity, dtype, params->result_dtype, params->device,
                           &values[formula->results[0]], 1);
  return lg_contiguous(lg_broadcast_to(y, all.shape, all.ndim));
}

static bool is_too_large_to_differentiate(const lg_formula *formula, lg_operand *const *inputs) {
  if (formula->has_given_partials ||
      (formula->step_count <= MAX_FUSED_STEPS && formula->input_count <= MAX_FUSED_INPUTS))
    return false;
  for (int i = 0; i < formula->input_count; i++)
    if (inputs[i] && (inputs[i]->level || (inputs[i]->edge.node && lg_is_recording()))) return true;
  return false;
}

lg_tensor *lg_map_as(const lg_formula *formula, lg_dtype dtype, lg_dtype result_dtype,
                     lg_device *device, lg_operand *const *inputs, int count) {
  if (!formula) return NULL;
  lg_map_params params = {formula, device, dtype, result_dtype};
  if (lg_is_complex(dtype) || lg_is_complex(result_dtype)) return lg_complex_map(&params, inputs);
  if (is_too_large_to_differentiate(formula, inputs)) return map_by_steps(&params, inputs);
  return lg_apply_one(&lg_map_op, &params, inputs, count);
}

lg_tensor *lg_plus(lg_operand *a, lg_operand *b) {
  return lg_map2(lg_scalar_formula(LG_SCALAR_add), a, b);
}

lg_tensor *lg_accumulate(lg_tensor *sum, lg_tensor *term) {
  return sum ? lg_plus(sum, term) : term;
}

lg_tensor *lg_cast(lg_tensor *x, lg_dtype dtype) {
  if (!lg_check_tensor(x) || !lg_check_dtype(dtype)) return NULL;
  return x->dtype == dtype ? x : lg_map_as(&lg_identity, x->dtype, dtype, x->device, &x, 1);
}

lg_tensor *lg_widen(lg_tensor *x) {
  return x && lg_is_float(x->dtype) ? lg_cast(x, lg_compute_dtype(x->dtype)) : x;
}

lg_tensor *lg_clone(lg_tensor *x) {
  return lg_check_tensor(x) ? lg_map_as(&lg_identity, x->dtype, x->dtype, x->device, &x, 1) : NULL;
}

lg_tensor *lg_copy_in_layout(lg_tensor *x, lg_dims inner) {
  if (!lg_check_tensor(x)) return NULL;
  if (lg_is_complex(x->dtype)) return lg_complex_copy(x);
  copy_params params = {{&lg_identity, x->device, x->dtype, x->dtype}, inner};
  return LG_APPLY(&lg_contiguous_op, &params, x);
}

lg_tensor *lg_row_major_copy(lg_tensor *x) { return lg_copy_in_layout(x, 0); }

lg_tensor *lg_contiguous(lg_tensor *x) {
  return lg_check_tensor(x) && lg_is_contiguous(x) ? x : lg_row_major_copy(x);
}
