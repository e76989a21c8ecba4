// Attention and its gradient.
#include "cuda/attention.h"

#include "backend/cuda/launch.h"
#include "backend/nn_primitives.h"
#include "random.h"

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
  if (params->dropout > 0) args->seeds = (const lg_u64 *)(*--end)->data;
  args->dropout = (float)params->dropout, args->dropout_factor = lg_dropout_factor(params->dropout);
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

// A block owns `rows` rows, and takes `step` of the other side's at a time, `width` columns wide.
typedef struct tiling {
  int rows, step, width;
} tiling;

// For the parts that have no tiles.
static const tiling UNTILED = {64, 32, 32};

static bool launch_part(const lg_launch *launch, int part, tiling t, bool wide, lg_cuda_grid grid,
                        const lg_attention_args *args) {
  lg_dtype dtype = launch->outputs[0]->dtype;
  lg_cuda_build build = {"attention.cu",
                         part == LG_ATTENTION_JOIN ? "join_splits" : "attention",
                         "PART DTYPE ROWS STEP WIDTH WIDE HALVES SPLIT DROPS",
                         {part, dtype, t.rows, t.step, t.width, wide, lg_dtype_size(dtype) == 2,
                          args->splits > 1, args->seeds != NULL}};
  return lg_cuda_launch(launch->device, &build, grid, args);
}

// Splits the keys, if `grid` would leave processors idle and each part would still be long.
static bool launch_value(const lg_launch *launch, int part, tiling t, bool wide, lg_cuda_grid grid,
                         lg_attention_args *args) {
  enum { SHORTEST_SPLIT = 256, BLOCKS_PER_PROCESSOR = 4 };
  int64_t processors = lg_cuda_card_of(launch->device)->processors;
  int64_t blocks = grid.blocks * (grid.blocks_y ? grid.blocks_y : 1);
  int64_t worth = args->operands[LG_ATTENTION_K].rows / SHORTEST_SPLIT;
  if (blocks == 0 || blocks >= processors || worth < 2)
    return launch_part(launch, part, t, wide, grid, args);
  int64_t room = processors * BLOCKS_PER_PROCESSOR / blocks;
  args->splits = worth < room ? worth : room;
  grid.blocks *= args->splits;
  const lg_attention_operand *out = &args->operands[LG_ATTENTION_OUT];
  int64_t rows = args->heads[0].size * out->rows;
  size_t size = lg_dtype_size(lg_compute_dtype(launch->outputs[0]->dtype));
  args->partials = lg_cuda_scratch(launch->device, rows * args->splits * (out->columns + 2) * size);
  return args->partials && launch_part(launch, part, t, wide, grid, args) &&
         launch_part(launch, LG_ATTENTION_JOIN, UNTILED, false,
                     lg_cuda_grid_for(rows * out->columns * 32), args);
}

// For `own_tiles` of the block's rows, and four of the other side's.
static int shared_bytes(tiling t, int own_tiles, lg_dtype dtype) {
  return (own_tiles * t.rows + 4 * t.step) * (t.width * (int)lg_dtype_size(dtype) + 16) +
         4 * t.step * (int)lg_dtype_size(lg_compute_dtype(dtype));
}

// The first tiling that keeps eight warps on a processor, or failing that the first that fits. The
// cards with 100 KiB of shared memory a processor need the shorter steps, or one taller block.
static tiling choose_tiling(const lg_cuda_card *card, lg_dtype dtype, int columns, int own_tiles) {
  int size = (int)lg_dtype_size(dtype), width = WIDEST_ROW_BYTES / size;
  while (width > 32 && width / 2 >= columns) width /= 2;
  for (;; width /= 2) {
    // Registers hold a step's scores beside the results.
    int step = size == 2 && own_tiles == 1 ? 64 : 32;
    const tiling choices[] = {
        {64, step, width}, {64, 32, width}, {128, 32, width}, {128, 16, width}};
    for (const tiling *t = choices; t < choices + LG_COUNT(choices); t++) {
      int shared = shared_bytes(*t, own_tiles, dtype);
      int resident = card->processor_shared / (shared + card->reserved_shared);
      if (shared <= card->max_shared && resident * t->rows >= 128) return *t;
    }
    for (int i = 0; i < 2; i++) {
      if (shared_bytes(choices[i], own_tiles, dtype) <= card->max_shared) return choices[i];
    }
    if (width <= 32) return (tiling){64, 16, width};
  }
}

// A block owns rows of `result`.
static bool sweep(const lg_launch *launch, int part, lg_attention_args *args, int result,
                  int own_tiles) {
  lg_dtype dtype = launch->outputs[0]->dtype;
  tiling t = choose_tiling(lg_cuda_card_of(launch->device), dtype, widest(args), own_tiles);
  int columns = result == LG_ATTENTION_BY_K ? widest(args) : args->operands[result].columns;
  lg_cuda_grid grid = {args->heads[0].size * lg_ceil_div(args->operands[result].rows, t.rows),
                       2 * t.rows, (int)lg_ceil_div(columns, t.width),
                       shared_bytes(t, own_tiles, dtype)};
  bool wide = widest(args) > t.width;
  return part == LG_ATTENTION_VALUE ? launch_value(launch, part, t, wide, grid, args)
                                    : launch_part(launch, part, t, wide, grid, args);
}

LG_CUDA_KERNEL(attention) {
  const lg_array *arrays[LG_ATTENTION_OPERANDS] = {
      [LG_ATTENTION_OUT] = launch->outputs[0], [LG_ATTENTION_LOGSUMEXP] = launch->outputs[1]};
  lg_attention_args args = {0};
  if (!describe(&args, launch, arrays, launch->inputs)) return false;
  const lg_attention_operand *out = &args.operands[LG_ATTENTION_OUT];
  if (out->rows > FEW_QUERIES || out->columns > LG_BLOCK || args.seeds) {
    return sweep(launch, LG_ATTENTION_VALUE, &args, LG_ATTENTION_OUT, 1);
  }
  return launch_value(launch, LG_ATTENTION_OF_ONE, UNTILED, false,
                      (lg_cuda_grid){.blocks = args.heads[0].size * out->rows}, &args);
}

LG_CUDA_KERNEL(attention_gradient) {
  const lg_array *const *in = launch->inputs, *const *out = launch->outputs;
  lg_array deltas;
  const lg_array *arrays[LG_ATTENTION_OPERANDS] = {
      [LG_ATTENTION_G] = in[0],         [LG_ATTENTION_OUT] = in[1],
      [LG_ATTENTION_LOGSUMEXP] = in[2], [LG_ATTENTION_DELTA] = &deltas,
      [LG_ATTENTION_BY_Q] = out[0],     [LG_ATTENTION_BY_K] = out[1],
      [LG_ATTENTION_BY_V] = out[2]};
  lg_attention_args args = {0};
  return lg_cuda_scratch_array(&deltas, in[2], in[2]->dtype) &&
         describe(&args, launch, arrays, in + 3) &&
         sweep(launch, LG_ATTENTION_BY_QUERIES, &args, LG_ATTENTION_BY_Q, 2) &&
         sweep(launch, LG_ATTENTION_BY_KEYS, &args, LG_ATTENTION_BY_K, 2);
}

LG_CUDA_KERNEL(attention_kept) {
  const lg_kept_params *p = launch->params;
  lg_attention_kept_args args = {(const lg_u64 *)launch->inputs[0]->data,
                                 (lg_u8 *)launch->outputs[0]->data,
                                 lg_array_size(launch->outputs[0]),
                                 lg_cuda_extent(p->queries),
                                 lg_cuda_extent(p->keys),
                                 (float)p->dropout};
  return lg_cuda_launch(launch->device,
                        &(lg_cuda_build){"attention_kept.cu", "attention_kept", "", {0}},
                        lg_cuda_grid_for(args.count), &args);
}
