// Layer, RMS, group and batch norm of a row-major x {batch, groups, members, positions}, and their
// vjp. A set is the elements that share one mean and variance (see backend/nn_primitives.h).
//
// The variance comes from the corrected two-pass algorithm (Chan, Golub and LeVeque, 1983). A task
// makes all its passes over one set while that is still in cache.
#include "moments.h"
#include "normalize_nhwc.h"

// Sums run in the element type over a piece, and in float64 beyond.
enum { PIECE = 4096 };
// The weight's gradient is summed over at least this many tasks, whatever the number of threads,
// and over at most PART_ROWS rows in each.
enum { WEIGHT_TASKS = 32, PART_ROWS = 256 };

typedef struct norm {
  const lg_normalize_params *params;
  int64_t groups, members, positions;
  int64_t rows, runs;  // the batch is rows x runs, and a set spans the runs
  int64_t parts;
  int64_t ahead;  // elements to a later piece, which is worth prefetching
  const void *x, *g, *weight, *bias;
  void *result, *sums;
  lg_moments *moments;
} norm;

static norm describe(const lg_launch *launch, const lg_array *x) {
  norm n = {.params = launch->params,
            .groups = x->shape[1],
            .members = x->shape[2],
            .positions = x->shape[3],
            .x = x->data,
            .result = launch->outputs[0]->data};
  n.runs = n.params->across_batch ? x->shape[0] : 1;
  n.rows = n.params->across_batch ? 1 : x->shape[0];
  n.ahead = n.runs > 1 ? lg_ceil_div(PIECE / 4, lg_imax(1, n.positions)) * n.groups * n.positions
                       : PIECE / 4;
  return n;
}

static int64_t set_size(const norm *n) { return n->runs * n->members * n->positions; }

// Adjacent elements of a set. They share one channel's weight, unless each member has only one
// position, in which case they are adjacent channels.
typedef struct piece {
  int64_t run, member, position, offset, channel, length;
} piece;

LG_INLINE bool next_piece(const norm *n, int64_t set, int64_t group, piece *p) {
  bool columns = n->positions == 1;
  *(columns ? &p->member : &p->position) += p->length;
  if (p->position == n->positions) p->position = 0, p->member++;
  if (p->member >= n->members) p->member = 0, p->run++;
  p->offset = ((p->run * n->groups + set) * n->members + p->member) * n->positions + p->position;
  p->channel = group * n->members + p->member;
  p->length = lg_imin(PIECE, columns ? n->members - p->member : n->positions - p->position);
  return p->run < n->runs;
}

#define EACH_PIECE(p, n, set, group) for (piece p = {0}; next_piece(n, set, group, &p);)

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/normalize.inc"
#include "each_type.h"

LG_CPU_KERNEL(normalize) {
  if (!lg_normalizes_nhwc(launch->params, launch->inputs[0])) return LG_RUN_IN_FLOATS(normalize);
  return lg_run_in_floats(launch, lg_normalize_nhwc, lg_normalize_nhwc);
}

LG_CPU_KERNEL(normalize_gradient) {
  if (!lg_normalizes_nhwc(launch->params, launch->inputs[1]))
    return LG_RUN_IN_FLOATS(normalize_gradient);
  return lg_run_in_floats(launch, lg_normalize_gradient_nhwc, lg_normalize_gradient_nhwc);
}
