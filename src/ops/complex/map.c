// The elementwise op for complex numbers: a holomorphic formula, whose inputs and result may each
// be conjugated. Its jvp is the formula's partial P, and its vjp is conj(P(conj(g))), so both are
// again one such op.
#include "backend/complex_primitives.h"
#include "ops/complex/complex.h"
#include "ops/formulas/partials.h"

// Above these sizes, a formula runs one step at a time. Each operand may become two.
enum { MAX_FUSED_STEPS = LG_MAX_STEPS / 8, MAX_FUSED_INPUTS = LG_MAX_OPERANDS / 2 - 1 };

typedef struct request {
  lg_map_params map;
  uint32_t conjugates;
  bool is_derivative, is_row_major;
} request;

static lg_tensor *run(request r, lg_operand *const *given);

static const char *label(const void *params) {
  const lg_complex_map_params *p = params;
  return p->map.formula == &lg_identity && p->conjugates ? "conj" : p->map.formula->name;
}

// The real map's rules serve, and call lg_complex_partial.
static bool infer(lg_call *call) { return lg_map_op.infer(call); }
static bool batch(const lg_batch *batch) { return lg_map_op.batch(batch); }
static lg_kept keeps_for(const void *params, int input) {
  return lg_map_op.keeps_for(params, input);
}
static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_map_op.gradient(rule, gradients);
}
static void tangent(const lg_rule *rule, lg_tensor **tangents) {
  lg_map_op.tangent(rule, tangents);
}
static void lay_out(const lg_call *call) {
  if (!((const lg_complex_map_params *)call->params)->is_row_major) lg_map_op.lay_out(call);
}

lg_tensor *lg_complex_partial(const lg_rule *rule, int input, lg_tensor *seed, bool is_tangent) {
  const lg_complex_map_params *p = rule->params;
  const lg_formula *formula = p->map.formula;
  const lg_partial *partial = lg_partial_of(formula, input);
  if (!partial) return NULL;
  if (!partial->formula) return lg_constant(&rule->input_types[input], 0);
  bool of_input = p->conjugates >> input & 1, of_value = p->conjugates >> formula->input_count & 1;
  if (partial->formula == &lg_identity) return of_input == of_value ? seed : lg_conj(seed);
  int count = partial->formula->input_count;
  request r = {
      {is_tangent ? partial->tangent : partial->formula, p->map.device, p->map.dtype, p->map.dtype},
      (uint32_t)(is_tangent ? of_value : !of_input) << count,
      .is_derivative = true};
  lg_tensor *operands[LG_MAX_OPERANDS];
  for (int i = 0; i < count; i++) {
    int source = partial->sources[i];
    if (source < formula->input_count) {
      operands[i] = rule->inputs[source];
      r.conjugates |= (p->conjugates >> source & 1) << i;
    } else if (source == lg_seed_source(formula)) {
      operands[i] = seed;
      r.conjugates |= (uint32_t)(is_tangent ? of_input : !of_value) << i;
    } else {
      operands[i] = rule->outputs[0];
      r.conjugates |= (uint32_t)of_value << i;
    }
  }
  return run(r, operands);
}

// For a graph, each part is a real map of its own, which fuses with its neighbours.
static bool by_real_maps(const lg_call *call) {
  const lg_complex_map_params *p = call->params;
  lg_operand *parts[LG_MAX_OPERANDS], *results[2];
  int count = 0;
  for (int i = 0; i < call->input_count; i++) {
    lg_tensor *x = call->inputs[i];
    bool is_complex = lg_is_complex(x->dtype);
    parts[count++] = is_complex ? lg_real(x) : x;
    if (is_complex) parts[count++] = lg_imag(x);
  }
  for (int i = 0; i < p->lowered->result_count; i++)
    results[i] = lg_map_as(lg_one_result(p->lowered, i), lg_real_dtype(p->map.dtype),
                           lg_real_dtype(p->map.result_dtype), p->map.device, parts, count);
  return (call->outputs[0] =
              lg_is_complex(p->map.result_dtype) ? lg_complex(results[0], results[1]) : results[0]);
}

#define MAP_FIELDS                                                                            \
  .name = "complex_map", .params_size = sizeof(lg_complex_map_params), .takes_complex = true, \
  .label = label, .infer = infer, .gradient = gradient, .keeps_for = keeps_for,               \
  .tangent = tangent, .batch = batch

static lg_op map_op = {MAP_FIELDS, .flags = LG_OP_TAKES_NUMBERS, .lay_out = lay_out};
static lg_op traced_op = {MAP_FIELDS, .flags = LG_OP_TAKES_NUMBERS | LG_OP_OWN_RULES,
                          .composite = by_real_maps};

static lg_tensor *run_step(request r, const lg_step *step, lg_operand *const *values) {
  int count = lg_scalar_ops[step->op].input_count;
  lg_operand *args[LG_MAX_ARITY];
  for (int k = 0; k < count; k++) args[k] = values[step->args[k]];
  lg_dtype dtype = r.map.dtype, real = lg_real_dtype(dtype);
  const lg_formula *formula = lg_scalar_formula(step->op);
  if (!lg_any_complex(args, count) && !lg_leaves_reals(step->op))
    return lg_map_as(formula, real, real, r.map.device, args, count);
  if (!formula) return NULL;
  lg_map_params map = {formula, r.map.device, dtype,
                       formula->kind == LG_KIND_TEST ? LG_BOOL : dtype};
  return run((request){map, .is_derivative = r.is_derivative}, args);
}

// For a formula that is too large, or that has abs, which is not holomorphic.
static lg_tensor *run_by_steps(request r, lg_operand *const *inputs) {
  const lg_formula *formula = r.map.formula;
  lg_array all = {.ndim = 0};
  lg_operand **values = lg_scratch(formula->step_count, sizeof(lg_operand *));
  if (!values) return NULL;
  for (int i = 0; i < formula->step_count; i++) {
    const lg_step *step = &formula->steps[i];
    if (step->op == LG_STEP_INPUT)
      values[i] =
          r.conjugates >> i & 1 && !lg_is_number(inputs[i]) ? lg_conj(inputs[i]) : inputs[i];
    else
      values[i] = step->op < 0 ? lg_number(step->constant) : run_step(r, step, values);
    if (!values[i]) return NULL;
    lg_broadcast_into(&all, values[i]->shape, values[i]->ndim);
  }
  r.map.formula = &lg_identity;
  r.conjugates = (r.conjugates >> formula->input_count & 1) << 1;
  lg_tensor *y = run(r, &values[formula->results[0]]);
  return lg_contiguous(lg_broadcast_to(y, all.shape, all.ndim));
}

static bool is_function(const lg_formula *formula, lg_scalar_op_id op) {
  return formula->steps[formula->results[0]].op == (int)op && formula == lg_scalar_formula(op);
}

// A graph has no complex numbers, only tensors.
static lg_operand *as_tensor_if_complex(lg_operand *z, lg_device *device) {
  if (!z || !lg_is_number(z) || !lg_is_complex(z->dtype)) return z;
  return lg_complex(lg_full(NULL, 0, lg_number(z->number.parts[0]), LG_FLOAT64, device),
                    lg_number(z->number.parts[1]));
}

static lg_tensor *run(request r, lg_operand *const *given) {
  const lg_formula *formula = r.map.formula;
  int count = formula->input_count;
  lg_operand *inputs[LG_MAX_OPERANDS];
  uint32_t complex = (uint32_t)lg_is_complex(r.map.result_dtype) << count;
  for (int i = 0; i < count; i++) {
    if (!(inputs[i] = as_tensor_if_complex(given[i], r.map.device))) return NULL;
    complex |= (uint32_t)lg_is_complex(inputs[i]->dtype) << i;
  }
  if (count == 1 && is_function(formula, LG_SCALAR_abs)) {
    lg_tensor *parts[2];
    if (!lg_unbind(lg_view_as_real(lg_cast(inputs[0], r.map.dtype)), -1, parts, 2)) return NULL;
    return lg_map(lg_scalar_formula(LG_SCALAR_hypot), parts, 2);
  }
  bool fits = formula->step_count <= MAX_FUSED_STEPS && count <= MAX_FUSED_INPUTS;
  lg_complex_map_params params = {
      r.map, fits ? lg_lower_formula(formula, complex, r.conjugates, r.is_derivative) : NULL,
      r.conjugates, .is_row_major = r.is_row_major};
  if (!params.lowered) {
    if (formula->has_given_partials)
      return LG_FAIL_NULL("%s is not defined for complex numbers", formula->name);
    bool is_one_step = fits && formula->step_count <= count + 1;
    return is_one_step ? NULL : run_by_steps(r, inputs);
  }
  params.keeps_apart = !r.conjugates && complex == (2U << count) - 1 &&
                       (formula == &lg_identity || is_function(formula, LG_SCALAR_add) ||
                        is_function(formula, LG_SCALAR_sub) || is_function(formula, LG_SCALAR_neg));
  // A copy has nothing to fuse, and must keep its layout.
  bool is_copy = formula == &lg_identity && params.keeps_apart;
  return lg_apply_one(lg_current_context()->tracer && !is_copy ? &traced_op : &map_op, &params,
                      inputs, count);
}

lg_tensor *lg_complex_map(const lg_map_params *params, lg_operand *const *inputs) {
  request r = {.map = *params};
  if (!lg_is_complex(params->result_dtype) && params->result_dtype != LG_BOOL)
    return LG_FAIL_NULL("%s cannot hold a complex number; take real, imag or abs",
                        lg_dtype_name(params->result_dtype));
  if (!lg_is_complex(params->dtype))
    r.map.dtype = lg_promote(lg_promote(params->dtype, params->result_dtype), LG_COMPLEX64);
  return run(r, inputs);
}

lg_tensor *lg_complex_copy(lg_tensor *z) {
  return run((request){{&lg_identity, z->device, z->dtype, z->dtype}, .is_row_major = true}, &z);
}

lg_tensor *lg_conj(lg_tensor *z) {
  if (!lg_check_tensor(z)) return NULL;
  if (!lg_is_complex(z->dtype)) return z;
  return run((request){{&lg_identity, z->device, z->dtype, z->dtype}, .conjugates = 1}, &z);
}
