// Attention and its gradient.
#include "cuda/attention.h"

#include "backend/cuda/launch.h"
#include "backend/nn_primitives.h"

enum { FEW_QUERIES = 4, WIDEST_ROW_BYTES = 256, MAX_COLUMNS = 1 << 20 };
// A group of heads may take this share of the second-level cache.
enum { CACHE_SHARE = 6 };

static bool is_packed(const lg_array *a) {
  int64_t pack = 16 / (int64_t)lg_dtype_size(a->dtype);
  bool packed = (uintptr_t)a->data % 16 == 0 && LG_STRIDE(a, -1) == 1 && LG_SIZE(a, -1) % pack == 0;
  for (int d = 0; d < a->ndim - 1; d++) packed &= a->shape[d] == 1 || a->strides[d] % pack == 0;
  return packed;
}

// `inputs` is q, k, v and perhaps the mask and the lengths. Absent operands are walked as q.
static bool describe(lg_attention_args *args, const lg_launch *launch, const lg_array **arrays,
                     const lg_array *const *inputs) {
  const lg_attention_params *params = launch->params;
  const lg_array *walked[3 * LG_WALK_ARRAYS];
  const lg_array *const *end = launch->inputs + launch->input_count;
  if (params->has_lengths) arrays[LG_ATTENTION_LENGTHS] = *--end;
  for (int i = 0; inputs + i < end; i++) arrays[i] = inputs[i];
  for (int i = 0; i < LG_COUNT(walked); i++) {
    const lg_array *a = i < LG_ATTENTION_OPERANDS ? arrays[i] : NULL;
    walked[i] = a ? a : inputs[0];
    if (!a) continue;
    args->operands[i] =
        (lg_attention_operand){a->data,          LG_SIZE(a, -3),      LG_STRIDE(a, -3),
                               LG_STRIDE(a, -1), (int)LG_SIZE(a, -1), is_packed(a)};
  }
  for (int i = 0; i < LG_COUNT(args->heads); i++) {
    lg_cuda_walk(&args->heads[i], walked + i * LG_WALK_ARRAYS, LG_WALK_ARRAYS,
                 lg_dim_bit(-1) | lg_dim_bit(-3));
  }
  int64_t keys = LG_SIZE(inputs[1], -3);
  args->lead = params->causal ? keys - LG_SIZE(inputs[0], -3) : keys;
  args->scale = params->scale;
  int64_t head_bytes = keys * (LG_SIZE(inputs[1], -1) + LG_SIZE(inputs[2], -1)) *
                       (int64_t)lg_dtype_size(inputs[0]->dtype);
  int64_t group =
      lg_ceil_div(lg_cuda_card_of(launch->device)->cache_bytes / CACHE_SHARE + 1, head_bytes + 1);
  args->group = group < args->heads[0].size ? group : args->heads[0].size;
  return (LG_SIZE(inputs[0], -1) <= MAX_COLUMNS && LG_SIZE(inputs[2], -1) <= MAX_COLUMNS) ||
         lg_fail("on CUDA a head is at most %d wide", MAX_COLUMNS);
}

static int widest(const lg_attention_args *args) {
  int keys = args->operands[LG_ATTENTION_K].columns,
      values = args->operands[LG_ATTENTION_V].columns;
  return keys > values ? keys : values;
}

static lg_cuda_build build_of(int part, lg_dtype dtype, int width, int step, bool wide) {
  return (lg_cuda_build){"attention.cu",
                         "attention",
                         "PART DTYPE WIDTH STEP WIDE HALVES",
                         {part, dtype, width, step, wide, lg_dtype_size(dtype) == 2}};
}

// A block owns rows of `result`, and has `own_tiles` of them and four of the other side's.
static bool sweep(const lg_launch *launch, int part, const lg_attention_args *args, int result,
                  int own_tiles) {
  lg_dtype dtype = launch->outputs[0]->dtype;
  int size = (int)lg_dtype_size(dtype), width = WIDEST_ROW_BYTES / size, step, shared;
  for (;; width /= 2) {
    // Registers hold a step's scores beside the results.
    step = size == 2 && width * own_tiles <= 128 && result != LG_ATTENTION_BY_K ? 64 : 32;
    shared = (own_tiles * LG_ATTENTION_ROWS + 4 * step) * (width * size + 16) +
             4 * step * (int)lg_dtype_size(lg_compute_dtype(dtype));
    bool fits = shared <= lg_cuda_card_of(launch->device)->max_shared;
    if (fits && (width <= 32 || width / 2 < widest(args))) break;
  }
  int columns = result == LG_ATTENTION_BY_K ? widest(args) : args->operands[result].columns;
  int64_t blocks = lg_ceil_div(args->operands[result].rows, LG_ATTENTION_ROWS);
  lg_cuda_build build = build_of(part, dtype, width, step, widest(args) > width);
  lg_cuda_grid grid = {args->heads[0].size * blocks, LG_ATTENTION_THREADS,
                       (int)lg_ceil_div(columns, width), shared};
  return lg_cuda_launch(launch->device, &build, grid, args);
}

LG_CUDA_KERNEL(attention) {
  const lg_array *arrays[LG_ATTENTION_OPERANDS] = {
      [LG_ATTENTION_OUT] = launch->outputs[0], [LG_ATTENTION_LOGSUMEXP] = launch->outputs[1]};
  lg_attention_args args = {0};
  if (!describe(&args, launch, arrays, launch->inputs)) return false;
  const lg_attention_operand *out = &args.operands[LG_ATTENTION_OUT];
  if (out->rows > FEW_QUERIES || out->columns > LG_BLOCK) {
    return sweep(launch, LG_ATTENTION_VALUE, &args, LG_ATTENTION_OUT, 1);
  }
  lg_cuda_build build = build_of(LG_ATTENTION_OF_ONE, launch->outputs[0]->dtype, 32, 32, false);
  return lg_cuda_launch(launch->device, &build,
                        (lg_cuda_grid){.blocks = args.heads[0].size * out->rows}, &args);
}

LG_CUDA_KERNEL(attention_gradient) {
  const lg_array *const *in = launch->inputs, *const *out = launch->outputs;
  lg_array levels;
  const lg_array *arrays[LG_ATTENTION_OPERANDS] = {
      [LG_ATTENTION_G] = in[0],         [LG_ATTENTION_OUT] = in[1],
      [LG_ATTENTION_LOGSUMEXP] = in[2], [LG_ATTENTION_LEVEL] = &levels,
      [LG_ATTENTION_BY_Q] = out[0],     [LG_ATTENTION_BY_K] = out[1],
      [LG_ATTENTION_BY_V] = out[2]};
  lg_attention_args args = {0};
  return lg_cuda_scratch_array(&levels, in[2], in[2]->dtype) &&
         describe(&args, launch, arrays, in + 3) &&
         sweep(launch, LG_ATTENTION_BY_QUERIES, &args, LG_ATTENTION_BY_Q, 2) &&
         sweep(launch, LG_ATTENTION_BY_KEYS, &args, LG_ATTENTION_BY_K, 2);
}
