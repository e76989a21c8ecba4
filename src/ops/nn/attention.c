// Scaled dot-product attention. The ops take {..., time, heads, columns}, which is the memory order
// of the linear layers around them, so neither pass has anything to copy.
#include "backend/nn_primitives.h"
#include "core/error.h"
#include "ops/nn/masked.h"
#include "random.h"

// The mask, the lengths and dropout's seeds are optional, and come in that order.
enum { Q, K, V, MASK, MAX_INPUTS = MASK + 3 };
// The gradient's inputs start with these, and go on as above.
enum { G, OUT, LOGSUMEXP, SAVED };

static lg_tensor *swap_heads(lg_tensor *x) { return lg_transpose(x, -2, -3); }
static lg_tensor *matrices(lg_tensor *x) { return lg_widen(swap_heads(x)); }

// {..., heads, queries, keys}, with -inf for what is hidden. The mask may also be floats to add.
static lg_tensor *score(const lg_attention_params *p, lg_tensor *const *in, int count) {
  int64_t queries = LG_SIZE(in[Q], -3), keys = LG_SIZE(in[K], -3);
  lg_tensor *q = LG_MAP("a b", "a * b", matrices(in[Q]), lg_number(p->scale));
  lg_tensor *scores = lg_absorbing_matmul(q, lg_transposed(matrices(in[K])));
  if (p->dropout > 0) count--;
  lg_tensor *lengths = p->has_lengths ? swap_heads(in[--count]) : lg_integer(keys);
  if (count > MASK && in[MASK]->dtype != LG_BOOL) {
    scores = LG_MAP("added score", "where(added == -inf, -inf, score + added)", matrices(in[MASK]),
                    scores);
  } else if (count > MASK) {
    scores = LG_MAP("kept score", "where(kept, score, -inf)", swap_heads(in[MASK]), scores);
  }
  if (!p->causal && !p->has_lengths) return scores;
  lg_tensor *query = p->causal ? lg_iota_along(-2, queries, in[Q]->device) : lg_integer(queries);
  lg_tensor *seen =
      LG_MAP("key query length queries", "key <= query + length - queries",
             lg_iota_along(-1, keys, in[Q]->device), query, lengths, lg_integer(queries));
  return LG_MAP("kept score", "where(kept, score, -inf)", seen, scores);
}

// ---- Dropout

static bool infer_kept(lg_call *call) {
  const lg_kept_params *p = call->params;
  lg_array like = call->inputs[0]->array;
  LG_SIZE(&like, -2) = p->queries, LG_SIZE(&like, -1) = p->keys;
  return lg_infer(call, 0, LG_BOOL, like.shape, like.ndim);
}

static lg_op kept_op = {.name = "attention_kept",
                        .params_size = sizeof(lg_kept_params),
                        .infer = infer_kept,
                        .accepts = lg_accepts_row_major};

// Dropout of `x`, which has the scores' shape, if the call has any.
static lg_tensor *drop(const lg_attention_params *p, lg_tensor *seeds, lg_tensor *x) {
  if (!x || p->dropout == 0) return x;
  lg_kept_params params = {LG_SIZE(x, -2), LG_SIZE(x, -1), p->dropout};
  return LG_MAP("kept x factor", "where(kept, x * factor, 0)",
                LG_APPLY(&kept_op, &params, swap_heads(seeds)), x,
                lg_number(lg_dropout_factor(p->dropout)));
}

static bool accepts_row_major_seeds(const lg_call *call, int input) {
  const lg_attention_params *p = call->params;
  return p->dropout == 0 || input < call->input_count - 1 || lg_accepts_row_major(call, input);
}

// ---- The gradient

static bool infer_gradient(lg_call *call) {
  for (int i = Q; i <= V; i++) {
    const lg_tensor *x = call->inputs[SAVED + i];
    if (!lg_infer(call, i, x->dtype, x->shape, x->ndim)) return false;
  }
  return true;
}

static bool gradient_composite(const lg_call *call) {
  const lg_attention_params *p = call->params;
  lg_tensor *const *in = call->inputs + SAVED, *g = matrices(call->inputs[G]);
  lg_tensor *weights = lg_masked_softmax(score(p, in, call->input_count - SAVED));
  lg_tensor *seeds = call->inputs[call->input_count - 1];
  lg_tensor *by_weights = drop(p, seeds, lg_absorbing_matmul(g, lg_transposed(matrices(in[V]))));
  lg_tensor *by_scores =
      LG_MAP("a b", "a * b", lg_masked_softmax_gradient(by_weights, weights), lg_number(p->scale));
  lg_tensor *results[] = {lg_absorbing_matmul(by_scores, matrices(in[K])),
                          lg_absorbing_matmul(lg_transposed(by_scores), matrices(in[Q])),
                          lg_absorbing_matmul(lg_transposed(drop(p, seeds, weights)), g)};
  for (int i = Q; i <= V; i++) call->outputs[i] = lg_cast(swap_heads(results[i]), in[i]->dtype);
  return true;
}

static lg_op gradient_op = {.name = "attention_gradient",
                            .params_size = sizeof(lg_attention_params),
                            .infer = infer_gradient,
                            .accepts = accepts_row_major_seeds,
                            .batch = lg_batch_in_front,
                            .composite = gradient_composite};

// ---- The value

static bool infer(lg_call *call) {
  lg_array like = call->inputs[Q]->array;
  LG_SIZE(&like, -1) = LG_SIZE(call->inputs[V], -1);
  if (!lg_infer(call, 0, like.dtype, like.shape, like.ndim)) return false;
  LG_SIZE(&like, -1) = 1;
  return lg_infer(call, 1, lg_compute_dtype(like.dtype), like.shape, like.ndim);
}

static void gradient(const lg_rule *rule, lg_tensor **gradients) {
  lg_tensor *inputs[SAVED + MAX_INPUTS] = {lg_seed(rule, 0), lg_detach(rule->outputs[0]),
                                           lg_detach(rule->outputs[1])};
  for (int i = 0; i < rule->input_count; i++) inputs[SAVED + i] = rule->inputs[i];
  lg_tensor *all[3];
  lg_apply(&gradient_op, rule->params, inputs, SAVED + rule->input_count, all, 3);
  for (int i = Q; i <= V; i++)
    if (rule->wanted[i]) gradients[i] = all[i];
}

static lg_tensor *mix(lg_tensor *weights, lg_tensor *v) {
  return lg_cast(swap_heads(lg_absorbing_matmul(weights, matrices(v))), v->dtype);
}

static bool composite(const lg_call *call) {
  lg_tensor *scores = score(call->params, call->inputs, call->input_count);
  lg_tensor *weights = lg_masked_softmax(scores);
  call->outputs[0] =
      mix(drop(call->params, call->inputs[call->input_count - 1], weights), call->inputs[V]);
  // The highest score has the weight exp(score - logsumexp).
  call->outputs[1] =
      swap_heads(LG_MAP("score weight", "where(weight == 0, inf, score - log(weight))",
                        lg_reduce(lg_detach(scores), lg_dim_bit(-1), LG_MAX),
                        lg_reduce(lg_detach(weights), lg_dim_bit(-1), LG_MAX)));
  return true;
}

#define KEPT ((LG_INPUT(MAX_INPUTS) - 1) | LG_OUTPUT(0) | LG_OUTPUT(1))
static lg_op attention_op = {.name = "attention",
                             .params_size = sizeof(lg_attention_params),
                             .infer = infer,
                             .accepts = accepts_row_major_seeds,
                             .gradient = gradient,
                             .keeps = {KEPT, KEPT, KEPT},
                             .batch = lg_batch_in_front,
                             .composite = composite};

// The same with a mask of floats, for inference. The gradient's kernel could not serve it: beside a
// mask of -3.4e38, a logsumexp has no digits left for the sum.
static lg_op additive_op = {.name = "additive_attention",
                            .params_size = sizeof(lg_attention_params),
                            .infer = infer,
                            .accepts = accepts_row_major_seeds,
                            .batch = lg_batch_in_front,
                            .composite = composite};

static bool can_add_in_kernel(lg_tensor *const *in) {
  for (int i = Q; i <= MASK && lg_is_recording(); i++)
    if (lg_requires_grad(in[i])) return false;
  return lg_op_kernel(&additive_op, in[Q]->device);
}

// ---- Public

// How many heads of q share each head of `x`, which is k or v, unless the heads just broadcast.
static int64_t group_size(const lg_tensor *q, const lg_tensor *x) {
  if (q->ndim < 3 || x->ndim < 3) return 1;
  int64_t heads = LG_SIZE(q, -3), own = LG_SIZE(x, -3);
  return own > 1 && heads > own && heads % own == 0 ? heads / own : 1;
}

// Gives the shape of the scores, with at least one dimension for the heads.
static bool check_operands(lg_array *scores, lg_tensor *const *in) {
  for (int i = Q; i <= V; i++)
    if (!lg_check_float(in[i]) || !lg_check_same_dtype(in[Q], in[i])) return false;
  *scores = (lg_array){.ndim = 1, .shape = {1}};
  bool fits = true;
  int64_t group = group_size(in[Q], in[K]);
  for (int i = Q; i <= V; i++) {
    lg_array x = in[i]->array;
    if (i != Q && group > 1) fits = fits && group_size(in[Q], in[i]) == group;
    if (i != Q && group > 1 && fits) LG_SIZE(&x, -3) *= group;
    fits = fits && x.ndim >= 2 && lg_broadcast_into(scores, x.shape, x.ndim - 2);
  }
  if (!fits || LG_SIZE(in[Q], -1) != LG_SIZE(in[K], -1) || LG_SIZE(in[K], -2) != LG_SIZE(in[V], -2))
    return lg_fail(
        "q %s, k %s and v %s do not fit: each is batch x heads x time x width, with one "
        "width for q and k, one time for k and v, and heads that divide those of q",
        LG_SHAPE_TEXT(in[Q]), LG_SHAPE_TEXT(in[K]), LG_SHAPE_TEXT(in[V]));
  scores->ndim += 2;
  LG_SIZE(scores, -2) = LG_SIZE(in[Q], -2), LG_SIZE(scores, -1) = LG_SIZE(in[K], -2);
  const lg_operand *mask = in[MASK];
  if (!mask) return false;
  if (lg_is_number(mask))
    return lg_number_value(mask) == 1 || lg_fail("a mask is a tensor, or true");
  if (lg_is_integer(mask->dtype))
    return lg_fail("the mask is %s; it must be bool, or floats to add to the scores",
                   lg_dtype_name(mask->dtype));
  lg_array widened = *scores;
  return (lg_broadcast_into(&widened, mask->shape, mask->ndim) &&
          lg_same_shape(&widened, scores)) ||
         lg_fail("a mask of shape %s does not broadcast to the scores' shape, %s",
                 LG_SHAPE_TEXT(mask), LG_SHAPE_TEXT(scores));
}

// One for each head, as {..., heads, 1, 1}.
static lg_tensor *spread_lengths(lg_tensor *lengths, const lg_array *scores, lg_device *device) {
  if (!lg_is_integer(lengths->dtype))
    return LG_FAIL_NULL("key_lengths must be integers, not %s", lg_dtype_name(lengths->dtype));
  lg_array heads = *scores, own = *scores;
  bool fits = lengths->ndim <= scores->ndim - 2;
  for (int d = 0; d < own.ndim; d++) {
    own.shape[d] = d < lengths->ndim ? lengths->shape[d] : 1;
    fits &= own.shape[d] == 1 || own.shape[d] == scores->shape[d];
  }
  if (!fits)
    return LG_FAIL_NULL(
        "key_lengths of shape %s do not fit the first sizes of the scores' shape, %s",
        LG_SHAPE_TEXT(lengths), LG_SHAPE_TEXT(scores));
  lengths = lg_transfer(lg_cast(lengths, LG_INT64), device);
  lg_tensor *faults = LG_MAP("length keys", "where(length < 0, 1, length - keys) > 0", lengths,
                             lg_integer(LG_SIZE(scores, -1)));
  if (!lg_check_none(faults, "attention", "key_lengths must be from 0 to the number of keys"))
    return NULL;
  LG_SIZE(&heads, -2) = LG_SIZE(&heads, -1) = 1;
  return lg_broadcast_to(lg_reshape_to(lengths, own.shape, own.ndim), heads.shape, heads.ndim);
}

// From {..., heads, time, columns} to the ops' order. For grouped-query attention (Ainslie et al.,
// 2023) that is {..., groups, time, members, columns}, and members share k and v by a stride of 0.
static lg_tensor *in_groups(lg_tensor *x, int64_t groups, int64_t members) {
  if (!x || members == 1) return swap_heads(x);
  int64_t last[] = {groups, LG_SIZE(x, -3) / groups, LG_SIZE(x, -2), LG_SIZE(x, -1)};
  if (!(x = lg_reshape_last(x, 3, last, 4))) return NULL;
  lg_array like = x->array;
  LG_SIZE(&like, -3) = members;
  return swap_heads(lg_broadcast_to(x, like.shape, like.ndim));
}

lg_tensor *lg_attention_within(lg_tensor *q, lg_tensor *k, lg_tensor *v, lg_operand *mask,
                               lg_operand *lengths, double scale, bool causal, double dropout) {
  lg_tensor *in[MAX_INPUTS] = {q, k, v, mask};
  lg_array like;
  if (!(dropout >= 0 && dropout <= 1)) return LG_FAIL_NULL("dropout must be from 0 to 1");
  if (!lengths || !check_operands(&like, in)) return NULL;
  bool has_lengths = !lg_is_number(lengths);
  if (has_lengths && !(lengths = spread_lengths(lengths, &like, q->device))) return NULL;
  int count = lg_is_number(mask) ? MASK : MASK + 1;
  bool adds = count > MASK && mask->dtype != LG_BOOL;
  if (adds) in[MASK] = lg_cast(mask, lg_compute_dtype(q->dtype));
  int64_t group = group_size(q, k), heads = LG_SIZE(&like, -3);
  for (int i = count - 1; i >= Q; i--) {
    if (i != MASK) LG_SIZE(&like, -2) = LG_SIZE(in[i], -2), LG_SIZE(&like, -1) = LG_SIZE(in[i], -1);
    LG_SIZE(&like, -3) = i == K || i == V ? heads / group : heads;
    in[i] = in_groups(lg_broadcast_to(in[i], like.shape, like.ndim), heads / group, group);
    if (!in[i]) return NULL;
  }
  if (has_lengths && !(in[count++] = in_groups(lengths, heads / group, group))) return NULL;
  if (dropout > 0) {
    like = in[Q]->array, LG_SIZE(&like, -3) = LG_SIZE(&like, -1) = 1;
    in[count] = lg_randint(INT64_MIN, INT64_MAX, like.shape, like.ndim, q->device);
    if (!in[count++]) return NULL;
  }
  lg_attention_params params = {scale, causal, has_lengths, dropout};
  lg_tensor *results[2];
  if ((adds && !can_add_in_kernel(in)) || lg_numel(q) == 0 || lg_numel(v) == 0) {
    results[0] =
        mix(drop(&params, in[count - 1], lg_masked_softmax(score(&params, in, count))), in[V]);
  } else {
    lg_apply(adds ? &additive_op : &attention_op, &params, in, count, results, 2);
  }
  if (group > 1) results[0] = lg_flatten_dims(lg_transpose(results[0], -3, -4), -3, -2);
  lg_tensor *out = swap_heads(results[0]);
  return q->ndim == 2 && k->ndim == 2 && v->ndim == 2 ? lg_squeeze(out, -3) : out;
}

lg_tensor *lg_attention(lg_tensor *q, lg_tensor *k, lg_tensor *v, lg_operand *mask, double scale,
                        bool causal) {
  return lg_attention_within(q, k, v, mask, lg_boolean(true), scale, causal, 0);
}
