// Views that reorder dimensions.
#include "ops/ops.h"

static lg_permute_params unchanged(void) {
  lg_permute_params params;
  for (int i = 0; i < LG_MAX_DIMS; i++) params.sources[i] = (int8_t)(-1 - i);
  return params;
}

static bool infer(lg_call *call) {
  const lg_permute_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  int64_t shape[LG_MAX_DIMS];
  for (int i = 0; i < x->ndim; i++) shape[x->ndim - 1 - i] = LG_SIZE(x, params->sources[i]);
  return lg_infer(call, 0, x->dtype, shape, x->ndim);
}

static void view(const lg_call *call) {
  const lg_permute_params *params = call->params;
  const lg_tensor *x = call->inputs[0];
  for (int i = 0; i < x->ndim; i++)
    LG_STRIDE(call->outputs[0], -1 - i) = LG_STRIDE(x, params->sources[i]);
}

static void gradient(const lg_rule *rule, lg_tensor **gradients);

lg_op lg_permute_op = {.name = "permute",
                       .params_size = sizeof(lg_permute_params),
                       .flags = LG_OP_LINEAR,
                       .infer = infer,
                       .view = view,
                       .gradient = gradient};

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  const lg_permute_params *params = rule->params;
  lg_permute_params inverse;
  for (int i = 0; i < LG_MAX_DIMS; i++) inverse.sources[-1 - params->sources[i]] = (int8_t)(-1 - i);
  gradients[0] = LG_APPLY(&lg_permute_op, &inverse, rule->seeds[0]);
}

lg_tensor *lg_permute(lg_tensor *x, const int64_t *dims, int count) {
  if (!lg_check_tensor(x)) return NULL;
  if (count != x->ndim)
    return LG_FAIL_NULL("expected %d dimensions for shape %s, got %d", x->ndim, LG_SHAPE_TEXT(x),
                        count);
  lg_permute_params params = unchanged();
  lg_dims seen;
  if (!lg_resolve_dims(x, dims, count, &seen)) return NULL;
  for (int i = 0; i < count; i++)
    params.sources[count - 1 - i] = (int8_t)(dims[i] > 0 ? dims[i] - count - 1 : dims[i]);
  return LG_APPLY(&lg_permute_op, &params, x);
}

lg_tensor *lg_transpose(lg_tensor *x, int64_t dim, int64_t other_dim) {
  if (!lg_resolve_dim(x, &dim) || !lg_resolve_dim(x, &other_dim)) return NULL;
  lg_permute_params params = unchanged();
  params.sources[-1 - dim] = (int8_t)other_dim;
  params.sources[-1 - other_dim] = (int8_t)dim;
  return LG_APPLY(&lg_permute_op, &params, x);
}

lg_tensor *lg_move_dim(lg_tensor *x, int64_t dim, int64_t to) {
  if (!lg_resolve_dim(x, &dim) || !lg_resolve_dim(x, &to)) return NULL;
  if (dim == to) return x;
  lg_permute_params params = unchanged();
  int64_t step = to > dim ? 1 : -1;
  for (int64_t d = dim; d != to; d += step) params.sources[-1 - d] = (int8_t)(d + step);
  params.sources[-1 - to] = (int8_t)dim;
  return LG_APPLY(&lg_permute_op, &params, x);
}
