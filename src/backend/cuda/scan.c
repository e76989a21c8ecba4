// Scans: one pass over memory if there are rows enough to fill the card, and otherwise segments.
#include "cuda/scan.h"

#include <stdlib.h>

#include "backend/cuda/launch.h"

_Static_assert((int)LG_CUMMAX == LG_SCAN_MAXIMUM, "one numbering");

enum { WARP_LOG = 5, WARPS_TO_FILL = 24, MIN_TILES = 8, SEGMENTS_PER_PROCESSOR = 8 };
// An operation of extended.cuh takes about twenty instructions.
enum { SLOW_FLOAT64 = 32 };

typedef struct scan {
  const lg_array *arrays[LG_SCAN_ARRAYS];
  int dim, kind;
  bool reverse, lagged, absorbing;
  const lg_array *partners, *products;  // for "scan_gradient"
} scan;

// Whether every thread's `items`, from any row, are adjacent and aligned to 16 bytes.
static bool packs(const lg_scan_args *args, int array, lg_dtype dtype, int items) {
  int64_t stride = args->strides[array], all_strides = args->length;
  for (int d = 0; d < args->rows.ndim; d++) all_strides |= args->rows.strides[d][array];
  const char *edge = (char *)args->data[array] + (stride < 0 ? lg_dtype_size(dtype) : 0);
  return llabs(stride) == 1 && args->length % items == 0 &&
         lg_cuda_pack_size(edge, dtype, all_strides) * lg_dtype_size(dtype) == 16;
}

static void describe(const scan *s, int items, lg_scan_args *args) {
  int count = s->kind == LG_SCAN_LINEAR ? LG_SCAN_ARRAYS : LG_SCAN_FACTORS;
  lg_cuda_walk(&args->rows, s->arrays, count, lg_dim_bit(s->dim));
  args->length = args->span = LG_SIZE(s->arrays[0], s->dim);
  args->lagged = s->lagged, args->absorbing = s->absorbing;
  for (int i = 0; i < count; i++) {
    const lg_array *a = s->arrays[i];
    int64_t stride = LG_STRIDE(a, s->dim), first = s->reverse ? (args->length - 1) * stride : 0;
    args->strides[i] = s->reverse ? -stride : stride;
    args->data[i] = a->data + first * (int64_t)lg_dtype_size(a->dtype);
    args->packed[i] = packs(args, i, a->dtype, items);
  }
  if (!s->products) return;
  const lg_array *output = s->arrays[LG_SCAN_OUTPUT];
  ptrdiff_t first = (char *)args->data[LG_SCAN_OUTPUT] - output->data;
  args->partners = s->partners->data + first;
  args->products = s->products->data + first;
  args->packed[LG_SCAN_OUTPUT] &=
      ((s->products->data - output->data) | (s->partners->data - output->data)) % 16 == 0;
  if (output == s->products) args->data[LG_SCAN_OUTPUT] = NULL;
}

// Whether floats are carried in a wider type.
static bool needs_range(const scan *s) {
  return s->kind != LG_SCAN_LOG_SUM && s->kind != LG_SCAN_MAXIMUM;
}

static bool run(const scan *s);

static bool run_in_segments(const scan *s, const lg_cuda_build *build, lg_cuda_grid grid,
                            lg_scan_args *args) {
  const lg_array *output = s->arrays[LG_SCAN_OUTPUT];
  lg_device *device = output->device;
  bool is_linear = s->kind == LG_SCAN_LINEAR, widens = lg_is_float(output->dtype) && needs_range(s);
  bool checks = widens && s->kind != LG_SCAN_SUM;
  lg_dtype wide = widens ? lg_accumulation_dtype(output->dtype) : lg_compute_dtype(output->dtype);
  lg_array shape = {.device = device, .ndim = 2, .shape = {args->rows.size, grid.blocks_y}};
  lg_array states, terms, factors = {0};
  size_t mark_bytes = args->rows.size * sizeof *args->marks;
  if (!lg_cuda_scratch_array(&states, &shape, wide) ||
      !lg_cuda_scratch_array(&terms, &shape, wide) ||
      (is_linear && !lg_cuda_scratch_array(&factors, &shape, wide)) ||
      (checks && !((args->marks = lg_cuda_scratch(device, mark_bytes)) &&
                   lg_cuda_zero(device, args->marks, mark_bytes)))) {
    return false;
  }
  args->states = states.data;
  args->total_terms = terms.data;
  args->total_factors = factors.data;

  args->pass = LG_SCAN_TOTALS;
  scan of_totals = {{&states, &terms, &factors}, -1, s->kind, .absorbing = s->absorbing};
  if (!lg_cuda_launch(device, build, grid, args) || !run(&of_totals)) return false;
  args->pass = LG_SCAN_SEGMENTS;
  if (!lg_cuda_launch(device, build, grid, args)) return false;
  args->pass = LG_SCAN_MARKED;
  args->span = args->length;
  grid.blocks_y = 1;
  return !checks || lg_cuda_launch(device, build, grid, args);
}

static bool run(const scan *s) {
  const lg_array *output = s->arrays[LG_SCAN_OUTPUT];
  lg_device *device = output->device;
  int64_t processors = lg_cuda_card_of(device)->processors;
  int size = (int)lg_dtype_size(output->dtype);
  bool extends = lg_cuda_card_of(device)->float64_cost >= SLOW_FLOAT64 &&
                 lg_compute_dtype(output->dtype) == LG_FLOAT32 && needs_range(s);
  // Across rows few threads are at work, so each keeps more loads in flight.
  bool along = LG_STRIDE(output, s->dim) == 1;
  int items = along                                               ? (size == 8 ? 4 : 8)
              : size == 8 || s->kind == LG_SCAN_LINEAR || extends ? 8
                                                                  : 16;
  lg_scan_args args = {0};
  describe(s, items, &args);

  int64_t rows = args.rows.size;
  args.teams = lg_cuda_teams(device, rows, lg_ceil_div(args.length, items), along);
  // A warp needs no barriers.
  if (along && rows >= processors * WARPS_TO_FILL && args.teams.size_log > WARP_LOG) {
    args.teams.size_log = WARP_LOG;
  }
  lg_cuda_grid grid = lg_cuda_grid_of_teams(args.teams, rows);
  lg_cuda_build build = {"scan.cu",
                         "scan",
                         "DTYPE KIND ALONG ITEMS GRADIENT EXTENDED",
                         {output->dtype, s->kind, along, items, s->products != NULL, extends}};
  int64_t tile = (int64_t)items << args.teams.size_log, tiles = lg_ceil_div(args.length, tile);
  if (grid.blocks >= processors || tiles < MIN_TILES) {
    return lg_cuda_launch(device, &build, grid, &args);
  }
  args.span = lg_ceil_div(tiles, processors * SEGMENTS_PER_PROCESSOR / grid.blocks) * tile;
  grid.blocks_y = (int)lg_ceil_div(args.length, args.span);
  return run_in_segments(s, &build, grid, &args);
}

LG_CUDA_KERNEL(scan) {
  const lg_scan_params *params = launch->params;
  return run(&(scan){{launch->outputs[0], launch->inputs[0]},
                     (int)params->dim,
                     params->kind,
                     .reverse = params->reverse});
}

LG_CUDA_KERNEL(linear_scan) {
  const lg_linear_scan_params *params = launch->params;
  return run(&(scan){{launch->outputs[0], launch->inputs[1], launch->inputs[0]},
                     (int)params->dim,
                     LG_SCAN_LINEAR,
                     .reverse = params->reverse,
                     .lagged = params->lagged,
                     .absorbing = params->absorbing});
}

LG_CUDA_KERNEL(scan_gradient) {
  const lg_linear_scan_params *params = launch->params;
  return run(
      &(scan){{launch->outputs[launch->output_count - 1], launch->inputs[1], launch->inputs[0]},
              (int)params->dim,
              LG_SCAN_LINEAR,
              .reverse = !params->reverse,
              .lagged = true,
              .absorbing = true,
              .partners = launch->inputs[2],
              .products = launch->outputs[0]});
}
