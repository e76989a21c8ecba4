// Reductions: a team for each result, and a second pass where that would leave the card idle.
#include <stdlib.h>

#include "backend/cuda/fused.h"

_Static_assert((int)LG_SUM == LG_FUSED_SUM && (int)LG_ARGMIN == LG_FUSED_ARGMIN, "one numbering");

// A thread's running sum loses accuracy past MAX_THREAD_STEPS; under MIN_STEPS a split does not
// pay.
enum { MAX_THREAD_STEPS = 1024, MIN_STEPS = 8, BLOCKS_PER_PROCESSOR = 16, MAX_SPLITS = 1 << 15 };

static int64_t stride_at(const lg_array *a, int dim) {
  return a->ndim + dim < 0 || LG_SIZE(a, dim) == 1 ? 0 : LG_STRIDE(a, dim);
}

// The operand that spans the most memory decides the order of the walk.
static const lg_array *widest(const lg_fused_job *job) {
  const lg_array *best = job->operands[0];
  int64_t most = 0;
  for (int i = 0; i < job->count; i++) {
    int64_t lowest, highest;
    lg_array_reach(job->operands[i], &lowest, &highest);
    if (highest - lowest > most) most = highest - lowest, best = job->operands[i];
  }
  return best;
}

// Whether the elements that lie closest in memory belong to the same result.
static bool reduces_along(const lg_array *a, lg_dims dims) {
  int64_t closest = INT64_MAX;
  bool along = true;
  for (int dim = -1; dim >= -a->ndim; dim--) {
    int64_t stride = llabs(stride_at(a, dim));
    if (stride > 0 && stride < closest) closest = stride, along = dims & lg_dim_bit(dim);
  }
  return along;
}

// Lists the dimensions in `dims`, in logical order, or else as they lie in `sorted_by`.
static int list_dims(int *list, int ndim, lg_dims dims, const lg_array *sorted_by) {
  int count = 0;
  for (int dim = -ndim; dim < 0; dim++) {
    if (!(dims & lg_dim_bit(dim))) continue;
    int at = count++;
    for (; sorted_by && at > 0; at--) {
      if (llabs(stride_at(sorted_by, list[at - 1])) >= llabs(stride_at(sorted_by, dim))) break;
      list[at] = list[at - 1];
    }
    list[at] = dim;
  }
  return count;
}

// Walks the results and then their terms, or the other way round. Gives the number of terms.
static int64_t arrange(lg_fused_job *job, const lg_array *result, lg_dims dims, bool in_order) {
  lg_array whole = *result;
  for (int i = 0; i < job->count; i++) {
    lg_broadcast_into(&whole, job->operands[i]->shape, job->operands[i]->ndim);
  }
  const lg_array *lead = widest(job);
  bool along = reduces_along(lead, dims) || lg_array_size(result) == 1;
  job->head.along = along;
  const lg_array *sorted_by = in_order ? NULL : lead;
  int order[LG_MAX_DIMS];
  int outer = list_dims(order, whole.ndim, along ? ~dims : dims, along ? NULL : sorted_by);
  list_dims(order + outer, whole.ndim, along ? dims : ~dims, along ? sorted_by : NULL);

  lg_array views[LG_MAX_OPERANDS];
  const lg_array *pointers[LG_MAX_OPERANDS];
  for (int i = 0; i < job->count; i++) {
    pointers[i] = &views[i];
    views[i] = whole;
    for (int d = 0; d < whole.ndim; d++) {
      views[i].shape[d] = LG_SIZE(&whole, order[d]);
      views[i].strides[d] = stride_at(job->operands[i], order[d]);
    }
  }
  lg_fused_loop(job, pointers, 0, LG_LOGICAL_ORDER);
  return lg_array_size(&whole) / lg_array_size(result);
}

static int64_t count_splits(const lg_device *device, int64_t blocks, int64_t steps) {
  int64_t to_fill = (int64_t)lg_cuda_card_of(device)->processors * BLOCKS_PER_PROCESSOR / blocks;
  int64_t splits = steps / MIN_STEPS < to_fill ? steps / MIN_STEPS : to_fill;
  // A second launch costs about as much as this many steps.
  if (steps <= 4 * MIN_STEPS || splits < 1) splits = 1;
  if (steps > splits * MAX_THREAD_STEPS) splits = lg_ceil_div(steps, MAX_THREAD_STEPS);
  return splits < MAX_SPLITS ? splits : MAX_SPLITS;
}

static bool run_passes(lg_fused_job *job, lg_dims dims, const lg_array *result) {
  lg_fused_head *head = &job->head;
  bool finds_position = head->reduction >= LG_ARGMAX;
  int64_t length = arrange(job, result, dims, finds_position), results = lg_array_size(result);
  if (!head->divisor) head->divisor = (double)length;
  int pack = lg_fused_pack(job, head->along ? length : results);
  head->rows = head->along ? results : results / pack;
  head->steps = head->along ? length / pack : length;
  head->teams = lg_cuda_teams(job->device, head->rows, head->steps, head->along);
  lg_cuda_grid grid = lg_cuda_grid_of_teams(head->teams, head->rows);
  int64_t team = 1 << head->teams.size_log;
  int64_t splits = count_splits(job->device, grid.blocks, lg_ceil_div(head->steps, team));
  head->span = lg_ceil_div(head->steps, splits * team) * team;
  head->result = result->data;
  head->result_dtype = result->dtype;
  head->positions = NULL;
  if (splits == 1) return lg_fused_launch(job, pack, grid);

  grid.blocks_y = (int)lg_ceil_div(head->steps, head->span);
  lg_array shape = {.device = job->device, .ndim = 2, .shape = {grid.blocks_y, results}};
  lg_array parts, positions = {0};
  lg_dtype type = job->body ? job->body->types[job->count] : job->type;
  bool has_positions = finds_position || (head->reduction <= LG_PROD && lg_is_float(type));
  if (!lg_cuda_scratch_array(&parts, &shape, type) ||
      (has_positions && !lg_cuda_scratch_array(&positions, &shape, LG_INT64))) {
    return false;
  }
  head->result = parts.data;
  head->result_dtype = type;
  head->positions = (lg_i64 *)positions.data;
  if (!lg_fused_launch(job, pack, grid)) return false;

  job->body = NULL;
  job->formula = &lg_identity;
  job->type = type;
  job->operands[0] = &parts;
  job->count = 1;
  head->earlier_positions = head->positions;
  shape.shape[0] = 1;
  shape.data = result->data;
  shape.dtype = result->dtype;
  return run_passes(job, lg_dim_bit(-2), &shape);
}

bool lg_fused_reduce(lg_fused_job *job, const lg_reduce_params *params, const lg_array *result) {
  job->head.reduction = (int)params->reduction;
  return run_passes(job, params->dims, result);
}
