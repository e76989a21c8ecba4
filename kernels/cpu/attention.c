// Attention by FlashAttention-style tiling with an online softmax (Dao et al., 2022), for each
// head's q {queries, width}, k {keys, width} and v {keys, value width}. A tile of scores has a row
// for each key and a lane for each query, so the softmax needs no sum across lanes, and keys and
// values are never copied. A hidden pair has the weight 0, which times an infinity or a NaN spoils
// a sum. So a task whose result is not finite runs again, carefully: it leaves out each term that
// has a factor of 0.
#include "gemm.h"
#include "nn.h"
#include "random.h"

enum { QUERIES = 64, KEYS = 64 };
// With this few queries most lanes would be idle, so attention_few.inc takes over.
enum { FEW_QUERIES = 8, CHUNK = 128 };
// With fewer heads than this, the gradient cuts each into parts, whatever the number of threads.
enum { GRADIENT_TASKS = 4 };

enum { OUT, LOGSUMEXP, Q, K, V, MASK, LENGTHS, G, BY_Q, BY_K, BY_V, OPERANDS };

typedef struct attention {
  const lg_attention_params *params;
  const lg_array *arrays[OPERANDS];
  lg_loop heads;
  int64_t queries, width, value_width;
  int64_t keys;  // the most that any head has, and then those of the head at hand
  int64_t parts, buffer_size, sums_size;
  void *buffers, *sums;
  const lg_u64 *seeds;  // for dropout, or NULL
  lg_u64 seed;          // of the head at hand
} attention;

// `inputs` is q, k, v and perhaps the mask and the lengths. Absent operands stand as q.
static void describe(attention *a, const lg_launch *launch, const lg_array *const *inputs) {
  const lg_array *walked[OPERANDS];
  a->params = launch->params;
  const lg_array *const *end = launch->inputs + launch->input_count;
  if (a->params->dropout > 0) a->seeds = (const lg_u64 *)(*--end)->data;
  if (a->params->has_lengths) a->arrays[LENGTHS] = *--end;
  for (int i = 0; inputs + i < end; i++) a->arrays[Q + i] = inputs[i];
  for (int i = 0; i < OPERANDS; i++) walked[i] = a->arrays[i] ? a->arrays[i] : inputs[0];
  lg_loop_init(&a->heads, walked, OPERANDS, lg_dim_bit(-1) | lg_dim_bit(-3), LG_LOGICAL_ORDER);
  a->queries = LG_SIZE(a->arrays[Q], -3), a->keys = LG_SIZE(a->arrays[K], -3);
  a->width = LG_SIZE(a->arrays[Q], -1), a->value_width = LG_SIZE(a->arrays[V], -1);
}

// Finds each operand's matrix for one head, and sets `keys`.
static void find_head(attention *a, int64_t head, lg_tile *tiles) {
  int64_t offsets[LG_MAX_OPERANDS];
  lg_loop_offsets(&a->heads, head, offsets);
  for (int i = 0; i < OPERANDS; i++) {
    const lg_array *x = a->arrays[i];
    tiles[i] = (lg_tile){0};
    if (!x) continue;
    tiles[i] = (lg_tile){lg_element(x->data, x->dtype, offsets[i]), x->dtype, LG_STRIDE(x, -3),
                         LG_STRIDE(x, -1)};
  }
  if (a->seeds) a->seed = a->seeds[head];
  const int64_t *length = tiles[LENGTHS].data;
  if (length) a->keys = lg_imax(0, lg_imin(*length, LG_SIZE(a->arrays[K], -3)));
}

// How many keys are seen by any of the first `queries`.
static int64_t keys_seen(const attention *a, int64_t queries) {
  return a->params->causal ? lg_imax(0, queries + a->keys - a->queries) : a->keys;
}

// An even number, if that leaves them long enough, so that two threads share any number of heads.
static int64_t count_chunks(int64_t keys) {
  return keys < CHUNK / 4 ? keys > 0 : 2 * lg_ceil_div(keys, 2 * (int64_t)CHUNK);
}

// Under a causal mask later blocks see more keys, so this order takes them from both ends in turn.
static int64_t balanced_block(int64_t turn, int64_t blocks) {
  return turn % 2 ? blocks - 1 - turn / 2 : turn / 2;
}

// One tile: `queries` from `query`, in `lanes` lanes, against `keys` from `key`.
typedef struct block {
  int64_t query, queries, lanes, key, keys;
  bool careful;
} block;

#define EACH_KEY_BLOCK(a, b)                                                            \
  for ((b).key = 0;                                                                     \
       ((b).keys = lg_imin(KEYS, keys_seen(a, (b).query + (b).queries) - (b).key)) > 0; \
       (b).key += KEYS)

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/attention.inc"
#include "each_type.h"
#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/attention_few.inc"
#include "each_type.h"

static int64_t longest(const lg_array *lengths) {
  lg_loop loop;
  lg_loop_init(&loop, &lengths, 1, 0, LG_LOGICAL_ORDER);
  int64_t found = 1, offset;
  for (int64_t i = 0; i < loop.size; i++) {
    lg_loop_offsets(&loop, i, &offset);
    found = lg_imax(found, ((const int64_t *)lengths->data)[offset]);
  }
  return found;
}

// Cuts off the keys that no head has, so that they are neither widened nor given working memory.
// The inputs from `first` on are q, k, v and so on.
static bool run(const lg_launch *launch, int first, lg_kernel kernel) {
  const lg_attention_params *params = launch->params;
  if (!params->has_lengths) return kernel(launch);
  int last = launch->input_count - 1 - (params->dropout > 0);
  int64_t keys = lg_imin(longest(launch->inputs[last]), LG_SIZE(launch->inputs[first + 1], -3));
  const lg_array *inputs[OPERANDS];
  lg_array narrowed[OPERANDS];
  memcpy(inputs, launch->inputs, launch->input_count * sizeof *inputs);
  for (int i = first + 1; i < last; i++) {
    narrowed[i] = *inputs[i];
    LG_SIZE(&narrowed[i], i - first == MASK - Q ? -1 : -3) = keys;
    inputs[i] = &narrowed[i];
  }
  lg_launch shorter = *launch;
  shorter.inputs = inputs;
  return kernel(&shorter);
}

static bool attend(const lg_launch *launch) {
  const lg_array *const *in = launch->inputs;
  lg_dtype dtype = in[0]->dtype, compute = lg_compute_dtype(dtype);
  bool few =
      LG_SIZE(in[0], -3) <= FEW_QUERIES && LG_STRIDE(in[1], -1) == 1 && LG_STRIDE(in[2], -1) == 1;
  if (!few || ((const lg_attention_params *)launch->params)->dropout > 0)
    return LG_RUN_IN_FLOATS(attend);
  if (dtype != compute && !lg_is_half(dtype)) return LG_RUN_IN_FLOATS(attend_few);
  return (compute == LG_FLOAT32 ? attend_few_f32 : attend_few_f64)(launch);
}

// Heads that have one query each and share their keys, as a group's do in generation, become the
// queries of one head. The keys and values are then read once.
static bool attend_by_groups(const lg_launch *launch) {
  lg_attention_params params = *(const lg_attention_params *)launch->params;
  int inputs = launch->input_count, count = inputs + launch->output_count;
  if (LG_SIZE(launch->inputs[0], -3) != 1 || params.dropout > 0) return attend(launch);
  lg_array regrouped[OPERANDS];
  const lg_array *operands[OPERANDS];
  for (int i = 0; i < count; i++) {
    lg_array *x = &regrouped[i];
    *x = i < inputs ? *launch->inputs[i] : *launch->outputs[i - inputs];
    if (i == K - Q || i == V - Q || (params.has_lengths && i == inputs - 1)) {
      if (LG_STRIDE(x, -2) != 0) return attend(launch);
    } else {
      LG_SIZE(x, -3) = LG_SIZE(x, -2), LG_STRIDE(x, -3) = LG_STRIDE(x, -2);
    }
    LG_SIZE(x, -2) = 1;
    operands[i] = x;
  }
  params.causal = false;  // a lone query sees every key
  return attend(
      &(lg_launch){launch->device, &params, operands, operands + inputs, inputs, count - inputs});
}

static bool differentiate(const lg_launch *launch) { return LG_RUN_IN_FLOATS(differentiate); }

LG_CPU_KERNEL(attention) { return run(launch, 0, attend_by_groups); }
LG_CPU_KERNEL(additive_attention) { return run(launch, 0, attend_by_groups); }
LG_CPU_KERNEL(attention_gradient) { return run(launch, 3, differentiate); }

static void list_kept(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const lg_launch *launch = state;
  const lg_kept_params p = *(const lg_kept_params *)launch->params;
  const lg_u64 *seeds = (const lg_u64 *)launch->inputs[0]->data;
  for (int64_t i = begin; i < end; i++) {
    lg_u32 row = lg_dropout_row(seeds[i / p.queries], (lg_u32)(i % p.queries));
    lg_u8 *kept = (lg_u8 *)launch->outputs[0]->data + i * p.keys;
    for (int64_t key = 0; key < p.keys; key++)
      kept[key] = lg_dropout_keeps(row, (lg_u32)key, (float)p.dropout);
  }
}

LG_CPU_KERNEL(attention_kept) {
  const lg_kept_params *p = launch->params;
  lg_parallel_for(lg_array_size(launch->inputs[0]) * p->queries, 4 * p->keys, list_kept,
                  (void *)launch);
  return true;
}
