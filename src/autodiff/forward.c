// The forward level, behind jvp. Its tensors are dual numbers: an inner tensor (the primal) and a
// tangent.
#include "autodiff/pass.h"
#include "autodiff/tangent_writes.h"
#include "autodiff/transforms.h"

// A call as the level below sees it, with what its rule needs.
typedef struct primal_call {
  lg_op *op;
  lg_rule rule;
  lg_tensor **tangents;  // of the outputs
} primal_call;

static bool reapply(const primal_call *call, lg_tensor *const *inputs, lg_tensor **outputs) {
  return lg_apply(call->op, call->rule.params, inputs, call->rule.input_count, outputs,
                  call->rule.output_count);
}

static bool by_linearity(const primal_call *call) {
  const lg_rule *rule = &call->rule;
  lg_tensor **inputs = lg_scratch(rule->input_count, sizeof(lg_tensor *));
  for (int i = 0; inputs && i < rule->input_count; i++) {
    lg_tensor *x = rule->inputs[i];
    bool is_term = !lg_is_number(x) && lg_is_inexact(x->dtype);
    inputs[i] = rule->seeds[i] ? rule->seeds[i]
                : is_term      ? lg_constant(&rule->input_types[i], 0)
                               : x;
  }
  return inputs && reapply(call, inputs, call->tangents);
}

static bool by_product_rule(const primal_call *call) {
  const lg_rule *rule = &call->rule;
  lg_tensor **inputs = lg_scratch(rule->input_count + rule->output_count, sizeof(lg_tensor *));
  if (!inputs) return false;
  lg_tensor **terms = inputs + rule->input_count;
  for (int varied = 0; varied < rule->input_count; varied++) {
    if (!rule->seeds[varied]) continue;
    for (int i = 0; i < rule->input_count; i++)
      inputs[i] = i == varied ? rule->seeds[i] : rule->inputs[i];
    if (!reapply(call, inputs, terms)) return false;
    for (int i = 0; i < rule->output_count; i++)
      if (!(call->tangents[i] = lg_accumulate(call->tangents[i], terms[i]))) return false;
  }
  return true;
}

static bool any_requires_grad(lg_tensor *const *tensors, int count) {
  for (int i = 0; i < count; i++)
    if (lg_requires_grad(tensors[i])) return true;
  return false;
}

// A jvp from two vjps: the vjp is linear in its seed, so its own vjp by that seed is the jvp.
static bool transpose_gradient(const primal_call *call, int flags) {
  lg_rule rule = call->rule;
  lg_tensor **seeds =
      lg_scratch(2 * (size_t)(rule.input_count + rule.output_count), sizeof(lg_tensor *));
  if (!seeds) return false;
  lg_tensor **variables = seeds + rule.output_count, **gradients = variables + rule.output_count;
  lg_tensor **directions = gradients + rule.input_count;
  int variable_count = 0, gradient_count = 0;
  for (int i = 0; i < rule.output_count; i++)
    if (lg_is_inexact(rule.output_types[i].dtype) &&
        !(seeds[i] = variables[variable_count++] =
              lg_variable(lg_constant(&rule.output_types[i], 0))))
      return false;
  rule.seeds = seeds;
  call->op->gradient(&rule, gradients);
  for (int i = 0; i < rule.input_count; i++) {
    if (!rule.wanted[i]) continue;
    if (!(gradients[gradient_count] = lg_fit_gradient(gradients[i], &rule.input_types[i])))
      return false;
    if (gradients[gradient_count]->edge.node) directions[gradient_count++] = call->rule.seeds[i];
  }
  lg_pass *pass = lg_pass_new(gradients, gradient_count, directions, gradient_count, variables,
                              variable_count, flags);
  bool done = lg_pass_run(pass) == LG_PASS_DONE;
  for (int i = 0, next = 0; done && i < rule.output_count; i++)
    if (seeds[i]) done = (call->tangents[i] = lg_pool_add(lg_hold(lg_pass_gradient(pass, next++))));
  lg_pass_free(pass);
  return done;
}

static bool find_tangents(const primal_call *call) {
  const lg_rule *rule = &call->rule;
  if (call->op->flags & LG_OP_LINEAR) return by_linearity(call);
  if (call->op->flags & LG_OP_MULTILINEAR) return by_product_rule(call);
  if (call->op->tangent) {
    call->op->tangent(rule, call->tangents);
    return true;
  }
  bool was_recording = lg_swap_recording(true);
  const lg_level *tracer = lg_current_context()->tracer;
  bool keeps_graph = was_recording && ((tracer && tracer->is_general) ||
                                       any_requires_grad(rule->inputs, rule->input_count) ||
                                       any_requires_grad(rule->seeds, rule->input_count));
  bool done = transpose_gradient(call, keeps_graph ? LG_CREATE_GRAPH : 0);
  lg_swap_recording(was_recording);
  return done;
}

static bool add_tangents(lg_level *level, lg_call *call, lg_tensor **primals, lg_tensor **results) {
  int inputs = call->input_count, outputs = call->output_count;
  lg_type *types =
      lg_scratch(inputs + outputs, sizeof(lg_type) + sizeof(lg_tensor *) + sizeof(bool));
  if (!types) return false;
  lg_tensor **seeds = (lg_tensor **)(types + inputs + outputs), **tangents = seeds + inputs;
  bool *wanted = (bool *)(tangents + outputs);
  for (int i = 0; i < inputs; i++) {
    types[i] = lg_type_of(primals[i]);
    if ((wanted[i] = call->inputs[i]->level == level)) seeds[i] = call->inputs[i]->tangent;
  }
  for (int i = 0; i < outputs; i++) types[inputs + i] = lg_type_of(results[i]);
  lg_rule rule = {call->params, primals, results, types,  types + inputs,
                  seeds,        wanted,  inputs,  outputs};
  if (!find_tangents(&(primal_call){call->op, rule, tangents})) return false;
  for (int i = 0; i < outputs; i++) {
    lg_tensor *y = results[i];
    if (!lg_is_inexact(y->dtype)) continue;
    lg_tensor *tangent = lg_broadcast_to(lg_cast(tangents[i], y->dtype), y->shape, y->ndim);
    // A rule may pass on its input's tangent, which further writes would change.
    if (tangent && lg_innermost(tangent)->storage->version &&
        lg_innermost(y)->storage != lg_innermost(primals[0])->storage)
      tangent = lg_clone(tangent);
    if (!tangent) return false;
    lg_wrap(call->outputs[i], level, y, tangent);
  }
  return true;
}

static bool apply(lg_level *level, lg_call *call) {
  if (call->op->flags & LG_OP_WRITES) return lg_write_with_tangent(level, call);
  lg_tensor **primals = lg_unwrap_all(level, call->inputs, call->input_count);
  lg_tensor **results = lg_scratch(call->output_count, sizeof(lg_tensor *));
  if (!primals || !results ||
      !lg_apply(call->op, call->params, primals, call->input_count, results, call->output_count))
    return false;
  bool varies = false;
  for (int i = 0; i < call->output_count; i++) {
    if (call->op->gradient && lg_is_inexact(results[i]->dtype))
      varies = true;
    else
      call->outputs[i] = results[i];
  }
  return !varies || add_tangents(level, call, primals, results);
}

static bool has_rule(const lg_op *op) {
  return op->gradient && (op->tangent || op->flags & (LG_OP_LINEAR | LG_OP_MULTILINEAR));
}

static const lg_level_kind forward = {"jvp", apply, has_rule, .refresh = lg_refresh_tangent};

bool lg_context_begin_forward(lg_context *context) {
  return lg_begin_level(context, &context->transform, &forward, sizeof(lg_level));
}

lg_tensor *lg_dual(lg_tensor *primal, lg_tensor *tangent) {
  lg_level *level = lg_innermost_level(&forward);
  if (!level || !lg_check_inexact(primal) || !lg_check_tensor(tangent)) return NULL;
  if (!lg_same_shape(&primal->array, &tangent->array))
    return LG_FAIL_NULL("a tangent of shape %s does not fit a tensor of shape %s",
                        LG_SHAPE_TEXT(tangent), LG_SHAPE_TEXT(primal));
  if (primal->device != tangent->device)
    return LG_FAIL_NULL("the tangent is on %s and its tensor on %s", tangent->device->name,
                        primal->device->name);
  tangent = lg_cast(tangent, primal->dtype);
  return tangent ? lg_bring_in(level, primal, tangent) : NULL;
}

lg_tensor *lg_primal(lg_tensor *x) {
  lg_level *level = lg_innermost_level(&forward);
  if (!level || !lg_check_tensor(x) || !lg_refresh(x)) return NULL;
  return x->level == level ? lg_pool_add(lg_hold(x->inner)) : x;
}

lg_tensor *lg_tangent(lg_tensor *x) {
  lg_level *level = lg_innermost_level(&forward);
  if (!level || !lg_check_tensor(x) || !lg_refresh(x)) return NULL;
  if (x->level != level) return lg_full(x->shape, x->ndim, lg_number(0), x->dtype, x->device);
  // Sums and views pass on the caller's own tangent, which a write to the result must not change.
  return lg_pool_add(lg_hold(lg_unshared(x->tangent)));
}
