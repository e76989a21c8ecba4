// Between a complex tensor and its parts. The gradient of z = x + iy is dL/dx + i dL/dy, which is
// PyTorch's convention, so each of the two views is the other's vjp.
#include <string.h>

#include "ops/complex/complex.h"

static bool infer_pairs(lg_call *call) {
  const lg_tensor *z = call->inputs[0];
  if (!lg_is_complex(z->dtype))
    return lg_fail("expected a complex tensor, got %s", lg_dtype_name(z->dtype));
  int64_t shape[LG_MAX_DIMS + 1];
  memcpy(shape, z->shape, z->ndim * sizeof *shape);
  shape[z->ndim] = 2;
  return lg_infer(call, 0, lg_real_dtype(z->dtype), shape, z->ndim + 1);
}

static void view_pairs(const lg_call *call) {
  const lg_tensor *z = call->inputs[0];
  for (int d = 0; d < z->ndim; d++) call->outputs[0]->strides[d] = 2 * z->strides[d];
}

static void pairs_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = lg_view_as_complex(rule->seeds[0]);
}

lg_op lg_view_as_real_op = {.name = "view_as_real",
                            .flags = LG_OP_LINEAR,
                            .infer = infer_pairs,
                            .view = view_pairs,
                            .gradient = pairs_gradient};

lg_tensor *lg_view_as_real(lg_tensor *z) { return LG_APPLY(&lg_view_as_real_op, NULL, z); }

static bool infer_joined(lg_call *call) {
  const lg_tensor *x = call->inputs[0];
  if (!lg_is_native_float(x->dtype))
    return lg_fail("expected float32 or float64, got %s", lg_dtype_name(x->dtype));
  if (!x->ndim || LG_SIZE(x, -1) != 2)
    return lg_fail("the last dimension must have size 2, but the shape is %s", LG_SHAPE_TEXT(x));
  return lg_infer(call, 0, lg_promote(x->dtype, LG_COMPLEX64), x->shape, x->ndim - 1);
}

static bool lies_in_pairs(const lg_call *call, int input) {
  const lg_tensor *x = call->inputs[input];
  for (int d = 0; d < x->ndim - 1; d++)
    if (x->shape[d] > 1 && x->strides[d] % 2) return false;
  return LG_STRIDE(x, -1) == 1;
}

static void view_joined(const lg_call *call) {
  lg_tensor *z = call->outputs[0];
  for (int d = 0; d < z->ndim; d++) z->strides[d] = call->inputs[0]->strides[d] / 2;
}

static void joined_gradient(const lg_rule *rule, lg_tensor **gradients) {
  gradients[0] = lg_view_as_real(rule->seeds[0]);
}

lg_op lg_view_as_complex_op = {.name = "view_as_complex",
                               .flags = LG_OP_LINEAR,
                               .infer = infer_joined,
                               .accepts = lies_in_pairs,
                               .view = view_joined,
                               .gradient = joined_gradient};

lg_tensor *lg_view_as_complex(lg_tensor *x) { return LG_APPLY(&lg_view_as_complex_op, NULL, x); }

lg_tensor *lg_real(lg_tensor *z) {
  if (!lg_check_tensor(z)) return NULL;
  return lg_is_complex(z->dtype) ? lg_select(lg_view_as_real(z), -1, 1) : z;
}

lg_tensor *lg_imag(lg_tensor *z) { return lg_select(lg_view_as_real(z), -1, 2); }

bool lg_any_complex(lg_operand *const *operands, int count) {
  for (int i = 0; i < count; i++)
    if (operands[i] && lg_is_complex(operands[i]->dtype)) return true;
  return false;
}

lg_tensor *lg_complex(lg_operand *real, lg_operand *imag) {
  lg_operand *parts[] = {real, imag};
  lg_map_params plan;
  if (!lg_plan_map(lg_scalar_formula(LG_SCALAR_hypot), parts, 2, &plan)) return NULL;
  if (lg_is_complex(plan.dtype)) return LG_FAIL_NULL("the parts must be real, not complex");
  lg_array both = real->array;
  if (!lg_broadcast_into(&both, imag->shape, imag->ndim))
    return LG_FAIL_NULL("shapes %s and %s do not broadcast", LG_SHAPE_TEXT(real),
                        LG_SHAPE_TEXT(imag));
  lg_dtype dtype = lg_compute_dtype(plan.dtype);
  for (int i = 0; i < 2; i++) {
    lg_tensor *x = lg_is_number(parts[i]) ? lg_full(NULL, 0, parts[i], dtype, plan.device)
                                          : lg_cast(parts[i], dtype);
    parts[i] = lg_unsqueeze(lg_broadcast_to(x, both.shape, both.ndim), -1);
  }
  return lg_view_as_complex(lg_cat(parts, 2, -1));
}

// ---- Linear ops

// `parts` has the real part of each input, and then the imaginary part of each.
static bool split_inputs(const lg_call *call, lg_tensor **parts) {
  for (int i = 0; i < call->input_count; i++) {
    lg_tensor *x = call->inputs[i], *pair[] = {x, x};
    if (lg_is_complex(x->dtype)) {
      if (!lg_unbind(lg_view_as_real(x), -1, pair, 2)) return false;
    } else if (!lg_is_number(x) && lg_is_float(x->dtype)) {
      lg_type type = lg_type_of(x);
      pair[1] = lg_constant(&type, 0);
    }
    parts[i] = pair[0], parts[call->input_count + i] = pair[1];
  }
  return true;
}

// f(x + iy) = f(x) + i f(y)
static bool apply_linear(lg_call *call, lg_tensor **parts) {
  int inputs = call->input_count, outputs = call->output_count;
  lg_tensor **imags = lg_scratch(outputs, sizeof(lg_tensor *));
  if (!imags || !lg_apply(call->op, call->params, parts, inputs, call->outputs, outputs) ||
      !lg_apply(call->op, call->params, parts + inputs, inputs, imags, outputs))
    return false;
  for (lg_tensor **y = call->outputs; y < call->outputs + outputs; y++)
    if (lg_is_float((*y)->dtype) && !(*y = lg_complex(*y, imags[y - call->outputs]))) return false;
  return true;
}

// f(a + ib, c + id) = f(a, c) - f(b, d) + i (f(a, d) + f(b, c))
static bool apply_bilinear(lg_call *call, lg_tensor **parts) {
  // Each part is used twice, and a product would copy it each time.
  lg_tensor *a = lg_clone(parts[0]), *c = lg_clone(parts[1]);
  lg_tensor *b = lg_clone(parts[2]), *d = lg_clone(parts[3]);
  lg_op *f = call->op;
  const void *params = call->params;
  lg_tensor *real = LG_MAP("p q", "p - q", LG_APPLY(f, params, a, c), LG_APPLY(f, params, b, d));
  lg_tensor *imag = lg_plus(LG_APPLY(f, params, a, d), LG_APPLY(f, params, b, c));
  return (call->outputs[0] = lg_complex(real, imag));
}

bool lg_apply_to_parts(lg_call *call) {
  const lg_op *op = call->op;
  bool is_bilinear =
      op->flags & LG_OP_MULTILINEAR && call->input_count == 2 && call->output_count == 1;
  if (op->flags & LG_OP_WRITES || !(is_bilinear || op->flags & LG_OP_LINEAR))
    return lg_fail("%s is not defined for complex numbers", lg_op_label(op, call->params));
  lg_tensor **parts = lg_scratch(2 * (size_t)call->input_count, sizeof(lg_tensor *));
  return parts && split_inputs(call, parts) &&
         (is_bilinear ? apply_bilinear : apply_linear)(call, parts);
}
