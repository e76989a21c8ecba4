// Convolution, its vjp by the input (transposed convolution) and its vjp by the weight, with shapes
// in NCHW order. They are the three derivatives of one trilinear form, sum(y * conv(x, w)). So the
// vjp of each is made of the other two, and every order runs on the same three kernels.
#include <inttypes.h>
#include <string.h>

#include "core/error.h"
#include "ops/nn/window.h"

// The form's operands. The op that gives one takes the other two.
typedef enum role { X, WEIGHT, Y, ROLES } role;
static const role TAKES[ROLES][2] = {[X] = {Y, WEIGHT}, [WEIGHT] = {X, Y}, [Y] = {X, WEIGHT}};
static lg_op convolution_ops[ROLES];

// A bias, where there is one, is the third input.
enum { BIAS = 2 };
// A result with no more channels than a picture is handed back row-major: it is likely to be a
// network's last, and channels-last it would fill no vector.
enum { PICTURE_CHANNELS = 4 };

static role result_of(const lg_call *call) { return (role)(call->op - convolution_ops); }

static lg_tensor *give(role result, const void *params, lg_tensor *const *operands) {
  return LG_APPLY(&convolution_ops[result], params, operands[TAKES[result][0]],
                  operands[TAKES[result][1]]);
}

// {first, second, sizes}.
static int shape_of(int64_t *shape, int64_t first, int64_t second, const lg_window *w, role which) {
  const int64_t *sizes = which == X ? w->image : which == Y ? w->grid : w->taps;
  shape[0] = first, shape[1] = second;
  memcpy(shape + 2, sizes + LG_AXES - w->rank, w->rank * sizeof(int64_t));
  return 2 + (int)w->rank;
}

static bool infer(lg_call *call) {
  const lg_convolution_params *p = call->params;
  const lg_tensor *a = call->inputs[0], *b = call->inputs[1];
  if (!lg_check_float(a)) return false;
  for (int i = 1; i < call->input_count; i++)
    if (!lg_check_same_dtype(a, call->inputs[i])) return false;
  role result = result_of(call);
  int64_t shape[LG_MAX_DIMS], channels = result == X ? b->shape[1] * p->groups : b->shape[0];
  int ndim = result == WEIGHT
                 ? shape_of(shape, b->shape[1], a->shape[1] / p->groups, &p->window, result)
                 : shape_of(shape, a->shape[0], channels, &p->window, result);
  return lg_infer(call, 0, a->dtype, shape, ndim);
}

static lg_dims layout_of(role which, const void *params) {
  return which == WEIGHT ? 0 : lg_window_channels(&((const lg_convolution_params *)params)->window);
}

static lg_dims inner_dims(const lg_call *call, int input) {
  return input == BIAS ? 0 : layout_of(TAKES[result_of(call)][input], call->params);
}

static void lay_out(const lg_call *call) {
  lg_set_layout(&call->outputs[0]->array, layout_of(result_of(call), call->params));
}

static lg_tensor *along_channels(lg_tensor *bias, const lg_window *w) {
  return lg_reshape(bias, (int64_t[]){-1, 1, 1, 1}, 1 + (int)w->rank);
}

static void differentiate(role result, const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *operands[ROLES], *g = operands[result] = rule->seeds[0];
  if (rule->wanted[0] && rule->wanted[1])
    operands[result] = g = lg_in_layout(g, layout_of(result, rule->params));
  for (int i = 0; i < 2; i++) operands[TAKES[result][i]] = rule->inputs[i];
  for (int i = 0; i < 2; i++)
    if (rule->wanted[i]) gradients[i] = give(TAKES[result][i], rule->params, operands);
  if (rule->input_count > BIAS && rule->wanted[BIAS])
    gradients[BIAS] = lg_sum(g, (int64_t[]){1, 3, 4, 5}, rule->output_types[0].ndim - 1, false);
}

static void push_forward(role result, const lg_rule *rule, lg_tensor **tangents) {
  const lg_convolution_params *p = rule->params;
  lg_tensor *terms[3];
  int count = 0;
  if (rule->seeds[0])
    terms[count++] = LG_APPLY(&convolution_ops[result], p, rule->seeds[0], rule->inputs[1]);
  if (rule->seeds[1])
    terms[count++] = LG_APPLY(&convolution_ops[result], p, rule->inputs[0], rule->seeds[1]);
  if (rule->input_count > BIAS && rule->seeds[BIAS])
    terms[count++] = lg_broadcast_to(along_channels(rule->seeds[BIAS], &p->window),
                                     rule->output_types[0].shape, rule->output_types[0].ndim);
  for (int i = 0; i < count; i++) tangents[0] = i ? lg_plus(tangents[0], terms[i]) : terms[0];
}

// Joins dimension `dim`, counted from 0, with the next.
static lg_tensor *join_at(lg_tensor *x, int dim) {
  if (!x) return NULL;
  int64_t shape[LG_MAX_DIMS];
  for (int i = 0; i < x->ndim - 1; i++) shape[i] = x->shape[i + (i > dim)];
  shape[dim] *= x->shape[dim + 1];
  return lg_reshape(x, shape, x->ndim - 1);
}

// Under vmap, examples that share a weight join the batch dimension. Otherwise each example becomes
// further groups.
static bool batch(const lg_batch *call) {
  const lg_call *example = call->example;
  lg_convolution_params params = *(const lg_convolution_params *)example->params;
  role result = result_of(example);
  bool shared =
      result != WEIGHT && !call->mapped[1] && !(example->input_count > BIAS && call->mapped[BIAS]);
  const lg_tensor *like = example->outputs[0];
  int64_t shape[LG_MAX_DIMS] = {call->size};
  memcpy(shape + 1, like->shape, like->ndim * sizeof(int64_t));
  if (call->size == 0) {
    call->results[0] = lg_full(shape, like->ndim + 1, lg_number(0), like->dtype, like->device);
    return call->results[0];
  }
  for (int i = 0; i < (shared ? 1 : example->input_count); i++) {
    lg_tensor *x = call->inputs[i];
    if (!call->mapped[i]) x = lg_repeat_in_front(x, call->size);
    bool by_channel = !shared && i < BIAS && TAKES[result][i] != WEIGHT;
    call->inputs[i] = by_channel ? join_at(lg_transpose(x, 1, 2), 1) : join_at(x, 0);
  }
  if (!shared) params.groups *= call->size;
  lg_tensor *joined = lg_apply_one(example->op, &params, call->inputs, example->input_count);
  bool by_channel = !shared && result != WEIGHT;
  if (by_channel) shape[0] = shape[1], shape[1] = call->size;
  joined = lg_reshape(joined, shape, like->ndim + 1);
  call->results[0] = by_channel ? lg_transpose(joined, 1, 2) : joined;
  return call->results[0];
}

#define RULES(result)                                                         \
  static void gradient_##result(const lg_rule *rule, lg_tensor **gradients) { \
    differentiate(result, rule, gradients);                                   \
  }                                                                           \
  static void tangent_##result(const lg_rule *rule, lg_tensor **tangents) {   \
    push_forward(result, rule, tangents);                                     \
  }
RULES(X)
RULES(WEIGHT)
RULES(Y)

#define CONVOLUTION_OP(result, name_)                       \
  [result] = {.name = name_,                                \
              .params_size = sizeof(lg_convolution_params), \
              .infer = infer,                               \
              .inner_dims = inner_dims,                     \
              .lay_out = lay_out,                           \
              .gradient = gradient_##result,                \
              .keeps = {LG_INPUT(1), LG_INPUT(0)},          \
              .tangent = tangent_##result,                  \
              .batch = batch}
static lg_op convolution_ops[ROLES] = {CONVOLUTION_OP(X, "convolution_transpose"),
                                       CONVOLUTION_OP(WEIGHT, "convolution_weight"),
                                       CONVOLUTION_OP(Y, "convolution")};

// ---- Public

static bool check_operands(role result, const lg_tensor *x, const lg_tensor *weight,
                           const lg_operand *bias, int64_t groups) {
  if (!lg_check_tensor(x) || !lg_check_tensor(weight) || !bias) return false;
  if (weight->ndim < 3 || weight->ndim > 2 + LG_AXES || lg_numel(weight) == 0)
    return lg_fail("a weight has 3 to 5 dimensions and some elements, unlike %s",
                   LG_SHAPE_TEXT(weight));
  if (x->ndim != weight->ndim && x->ndim != weight->ndim - 1)
    return lg_fail(
        "a weight of shape %s takes an input of %d dimensions, or %d with no batch, not %s",
        LG_SHAPE_TEXT(weight), weight->ndim, weight->ndim - 1, LG_SHAPE_TEXT(x));
  if (groups < 1 || weight->shape[0] % groups)
    return lg_fail("a weight of shape %s cannot form %" PRId64 " groups", LG_SHAPE_TEXT(weight),
                   groups);
  int64_t sides[ROLES] = {[X] = weight->shape[1] * groups, [Y] = weight->shape[0]};
  int64_t given = LG_SIZE(x, 1 - weight->ndim), taken = sides[TAKES[result][0]];
  if (given != taken)
    return lg_fail("an input of shape %s has %" PRId64
                   " channels, but a weight of shape %s takes "
                   "%" PRId64,
                   LG_SHAPE_TEXT(x), given, LG_SHAPE_TEXT(weight), taken);
  return lg_check_bias(bias, sides[result]);
}

static lg_tensor *convolve(role result, const lg_convolution_params *params, lg_tensor *x,
                           lg_tensor *weight, lg_operand *bias) {
  if (!x) return NULL;
  bool single = x->ndim < weight->ndim;
  lg_tensor *inputs[] = {single ? lg_unsqueeze(x, 1) : x, weight, bias};
  lg_tensor *y = lg_apply_one(&convolution_ops[result], params, inputs, lg_is_number(bias) ? 2 : 3);
  if (y && y->shape[1] <= PICTURE_CHANNELS) y = lg_contiguous(y);
  return single ? lg_squeeze(y, -weight->ndim) : y;
}

lg_tensor *lg_conv(lg_tensor *x, lg_tensor *weight, lg_operand *bias, const int64_t stride[3],
                   const int64_t padding[3], const int64_t dilation[3], int64_t groups) {
  lg_convolution_params p = {.groups = groups};
  if (!check_operands(Y, x, weight, bias, groups) ||
      !lg_describe_window(&p.window, weight->ndim - 2, weight->shape + 2, stride, padding,
                          dilation) ||
      !lg_slide_window(&p.window, x, false))
    return NULL;
  return convolve(Y, &p, x, weight, bias);
}

lg_tensor *lg_conv_transpose(lg_tensor *x, lg_tensor *weight, lg_operand *bias,
                             const int64_t stride[3], const int64_t padding[3],
                             const int64_t dilation[3], int64_t groups,
                             const int64_t output_padding[3]) {
  lg_convolution_params p = {.groups = groups};
  lg_window *w = &p.window;
  if (!check_operands(X, x, weight, bias, groups) ||
      !lg_describe_window(w, weight->ndim - 2, weight->shape + 2, stride, padding, dilation))
    return NULL;
  for (int i = 0, axis = LG_AXES - (int)w->rank; axis < LG_AXES && x; i++, axis++) {
    int64_t extra = output_padding[i], size = LG_SIZE(x, axis - LG_AXES);
    if (extra < 0 || (extra >= stride[i] && extra >= dilation[i]))
      return LG_FAIL_NULL("output_padding must be from 0 to less than the stride or the dilation");
    w->image[axis] = size > INT32_MAX ? size
                                      : (size - 1) * stride[i] + lg_window_span(w, axis) + extra -
                                            2 * padding[i];
    if (size == 0 || w->image[axis] < 1)
      return LG_FAIL_NULL("an input of shape %s leaves no output", LG_SHAPE_TEXT(x));
    if (!lg_check_window_size(w)) return NULL;
    // Kernels expect every window that fits, and a wide output_padding makes room for more.
    w->grid[axis] = size + extra / stride[i];
    if (w->grid[axis] > size) x = lg_unslice(x, axis - LG_AXES, w->grid[axis], 0, 1);
  }
  return convolve(X, &p, x, weight, bias);
}
