// "reduce" and "sum_of_powers": x to the same shape with size 1 in `dims`.
//
// Floats are accumulated in float64. The elements of each result are cut into chunks, whose partial
// results are combined pairwise. The chunks' size depends on the shape alone, so the bits are the
// same for any number of threads.
#include "backend/devices.h"
#include "determinant.h"
#include "lanes.h"

enum {
  WIDTH = 512,     // results side by side
  RUN_LANES = 32,  // partial results of one run
  BUFFER = 4096,   // converted elements
  PIECE = 1024,    // of a run, searched for its extreme's position
  RUN_CHUNK = 16384,
  ROW_CHUNK = 256,
};

typedef struct reduction {
  lg_reduction kind;
  int power;        // if not 0, the magnitudes are raised to it first
  int64_t repeats;  // of each element, left out of `folded`
  const lg_array *x, *out;
  lg_lanes kept;  // x, out
  lg_loop folded;
  int64_t run, stride;  // the innermost dimension of `folded`
  bool side_by_side;    // vectors hold several results, not several parts of one
  int64_t chunk, chunks;
  // With several chunks: a row of kept.width for each chunk of each group.
  void *values;
  int64_t *positions;
} reduction;

static inline bool wants_position(lg_reduction kind) { return kind >= LG_ARGMAX; }

// The offset of reduced element `index`, and how many elements of its run remain before `end`.
static inline int64_t find_run(const reduction *r, int64_t index, int64_t end, int64_t *offset) {
  if (r->folded.ndim == 1) {
    *offset = index * r->stride;
    return end - index;
  }
  lg_loop_offsets(&r->folded, index, offset);
  return lg_imin(end - index, r->run - index % r->run);
}

#define LG_TEMPLATE "cpu/reduce.inc"
#include "each_type.h"

static void plan_reduction(reduction *r, lg_dims dims) {
  lg_lanes_init(&r->kept, (const lg_array *[]){r->x, r->out}, 2, dims, LG_MEMORY_ORDER);
  lg_loop_init(&r->folded, &r->x, 1, ~dims,
               wants_position(r->kind) ? LG_LOGICAL_ORDER : LG_MEMORY_ORDER);
  r->run = r->folded.shape[r->folded.ndim - 1];
  r->stride = r->folded.strides[0][r->folded.ndim - 1];
  bool kept_is_inner = lg_magnitude(r->kept.strides[0]) < lg_magnitude(r->stride);
  r->side_by_side = r->kept.size >= 8 ? kept_is_inner || r->run < 96 : r->run < r->kept.size;
  lg_lanes_cut(&r->kept, r->side_by_side && !kept_is_inner ? WIDTH / 8 : WIDTH);
  r->chunk = r->side_by_side ? ROW_CHUNK : RUN_CHUNK;
  if (r->side_by_side && r->kept.width < 64) r->chunk *= 4;
  if (!r->side_by_side)
    lg_lanes_cut(&r->kept, lg_imax(1, lg_imin(16, RUN_CHUNK / (r->folded.size + 1))));
  r->chunks = lg_imax(1, lg_ceil_div(r->folded.size, r->chunk));
}

static bool run_reduction(reduction *r, lg_device *device) {
  lg_dtype dtype = lg_compute_dtype(r->x->dtype);
  lg_range_task fold = LG_OF_TYPE(dtype, fold_chunks), merge = LG_OF_TYPE(dtype, merge_chunks);
  int64_t items = r->kept.groups * r->chunks;
  int64_t cost = r->kept.width * (lg_imin(r->chunk, r->folded.size) + 4);
  if (r->chunks == 1) {
    lg_parallel_for(items, cost, fold, r);
    return true;
  }
  int64_t partials = items * r->kept.width;
  size_t bytes = 2 * sizeof(int64_t) * partials;
  r->positions = lg_allocate(device, bytes);
  if (!r->positions) return false;
  r->values = r->positions + partials;
  lg_parallel_for(items, cost, fold, r);
  lg_parallel_for(r->kept.groups, r->kept.width * r->chunks, merge, r);
  lg_deallocate(device, r->positions, bytes);
  return true;
}

// Along a broadcast dimension, the input is read only once.
static bool reduce(const lg_launch *launch, lg_dims dims, lg_reduction kind, int power) {
  lg_array x = *launch->inputs[0], out = *launch->outputs[0];
  bool spreads = lg_cut_repeats(&x, &out, ~dims) > 1;
  reduction r;
  r.kind = kind, r.power = power, r.x = &x, r.out = &out;
  r.repeats = wants_position(kind) ? 1 : lg_cut_repeats(&x, NULL, dims);
  plan_reduction(&r, dims);
  return run_reduction(&r, launch->device) && (!spreads || lg_copy_array(launch->outputs[0], &out));
}

LG_CPU_KERNEL(reduce) {
  const lg_reduce_params *params = launch->params;
  return reduce(launch, params->dims, (lg_reduction)params->reduction, 0);
}

LG_CPU_KERNEL(sum_of_powers) {
  const lg_powers_params *params = launch->params;
  return reduce(launch, params->dims, LG_SUM, (int)params->power);
}
