// How a fused kernel walks its operands. Generated code vectorises only along adjacent elements, so
// an operand that lies otherwise passes through a buffer, a tile at a time.
#include "backend/cpu/fused.h"
#include "cpu/map_layout.h"
#include "cpu/tile.h"

enum {
  VECTOR = 16,     // elements: a shorter row would run as scalar code
  TILE = 4096,     // elements
  SMALL = 1024,    // elements; up to here a launch costs more than slow code
  PART = 1 << 14,  // elements; fewer do not repay a copy of the totals
  MAX_PARTS = 16
};

// ---- What is worth fusing

// These are quick, but rare arguments take them into the maths library, and that would make all of
// a generated loop scalar.
static bool stays_scalar(int op, lg_dtype dtype) {
  bool is_circular = op == LG_SCALAR_sin || op == LG_SCALAR_cos || op == LG_SCALAR_tan;
  bool has_remainder =
      op == LG_SCALAR_remainder || op == LG_SCALAR_fmod || op == LG_SCALAR_floor_divide;
  return has_remainder || (is_circular && dtype == LG_FLOAT64);
}

bool lg_cpu_fuses_map(const lg_map_params *map, const lg_array *space) {
  for (int i = 0; i < map->formula->step_count; i++) {
    int op = map->formula->steps[i].op;
    if (op >= 0 && stays_scalar(op, map->dtype)) return lg_array_size(space) <= SMALL / 4;
  }
  return true;
}

bool lg_cpu_fuses_reduction(const lg_reduce_params *reduce, const lg_array *space) {
  bool adds = reduce->reduction == LG_SUM || reduce->reduction == LG_MEAN;
  if (!adds || !lg_is_native_float(space->dtype)) return false;
  // A partial sum may overflow where the answer fits, and only the eager kernel can go over the
  // terms again.
  if (space->dtype == LG_FLOAT64 && !reduce->has_one_sign) return false;
  // The innermost dimensions that are all reduced, or all kept, make a row.
  int order[LG_MAX_DIMS];
  lg_order_dims(space, order);
  int64_t row = 1;
  bool row_is_reduced = false;
  for (int i = space->ndim - 1; i >= 0; i--) {
    bool is_reduced = reduce->dims & lg_dim_bit(order[i] - space->ndim);
    if (row > 1 && space->shape[order[i]] > 1 && is_reduced != row_is_reduced) break;
    if (row == 1) row_is_reduced = is_reduced;
    row *= space->shape[order[i]];
  }
  return row >= VECTOR || lg_array_size(space) <= SMALL;
}

// ---- Loops

// The array whose order in memory the loops follow: a stored output, or else a dense input.
static int choose_leader(const lg_launch *launch, bool reduces) {
  if (launch->output_count > reduces) return launch->input_count;
  int leader = 0;
  for (int i = launch->input_count - 1; i >= 0; i--) {
    const lg_array *input = launch->inputs[i];
    bool is_dense = input->device && !lg_overlaps_itself(input);
    if (is_dense || (input->device && !launch->inputs[leader]->device)) leader = i;
  }
  return leader;
}

// With two dimensions or more, and the strides of the operands in their own order.
static void find_loop(lg_loop *loop, const lg_launch *launch, bool reduces) {
  int count = launch->input_count + launch->output_count, leader = choose_leader(launch, reduces);
  const lg_array *arrays[LG_MAX_OPERANDS];
  for (int i = 0; i < count; i++)
    arrays[i] = lg_operand_of(launch, i == 0 ? leader : i == leader ? 0 : i);
  lg_loop_init(loop, arrays, count, 0, LG_MEMORY_ORDER);
  for (int d = 0; d < loop->ndim; d++) {
    int64_t stride = loop->strides[0][d];
    loop->strides[0][d] = loop->strides[leader][d];
    loop->strides[leader][d] = stride;
  }
  if (loop->ndim > 1) return;
  loop->ndim = 2;
  loop->shape[1] = loop->shape[0];
  loop->shape[0] = 1;
  for (int i = 0; i < count; i++) {
    loop->strides[i][1] = loop->strides[i][0];
    loop->strides[i][0] = 0;
  }
}

static bool is_uniform(const lg_fused_operand *x) { return !x->row_stride && !x->column_stride; }
static bool is_packed(const lg_cpu_fusion *f, const lg_fused_operand *x) {
  return x->column_stride == 1 && x->row_stride == f->columns;
}

static bool can_flatten(const lg_cpu_fusion *f, const lg_fused_params *params) {
  const lg_fused_operand *last = &f->operands[f->count - 1];
  return f->rows > 1 && (!params->reduces || is_uniform(last) || is_packed(f, last));
}

static bool has_short_rows(const lg_cpu_fusion *f, const lg_fused_params *params) {
  // The tail of a row, after its whole vectors, runs as scalar code. That may cost more than a
  // copy.
  int64_t scalar_work = f->columns % (VECTOR / 2) * params->body->cost;
  return f->columns < VECTOR || (f->columns < 8 * (int64_t)VECTOR && scalar_work > f->columns);
}

// Marks the operands that need buffers, and gives their bytes for each element of a tile.
static int64_t choose_buffers(lg_cpu_fusion *f, const lg_fused_params *params) {
  int64_t bytes = 0;
  for (int i = 0; i < f->count - params->reduces; i++) {
    lg_fused_operand *x = &f->operands[i];
    bool lies_well = f->is_flat ? is_uniform(x) || is_packed(f, x)
                                : x->column_stride == 0 || x->column_stride == 1;
    bool decides = params->deciding >> i & 1 && x->column_stride == 0;
    if (x->dtype == LG_FLOAT16) x->seen_as = LG_FLOAT32;
    if (lies_well && !decides && x->seen_as == x->dtype) continue;
    x->buffer = 0;
    bytes += (int64_t)lg_dtype_size(x->seen_as);
  }
  return bytes;
}

static void choose_tile(lg_cpu_fusion *f, int64_t buffered_bytes, bool is_transposed) {
  // Rounding down to whole cache lines of any dtype keeps the buffers aligned.
  int64_t room = buffered_bytes ? LG_FUSED_SCRATCH_BYTES / buffered_bytes / 64 * 64 : TILE;
  room = lg_imin(room, TILE);
  int64_t least_rows = is_transposed && !f->is_flat ? lg_imin(f->rows, VECTOR) : 1;
  f->tile_columns = lg_imin(f->columns, lg_imax(VECTOR, room / least_rows / VECTOR * VECTOR));
  f->tile_rows = lg_imin(f->rows, room / f->tile_columns);
  if (f->tile_rows > VECTOR && f->tile_rows < f->rows) f->tile_rows -= f->tile_rows % VECTOR;
  int64_t offset = 0;
  for (lg_fused_operand *x = f->operands; x < f->operands + f->count; x++) {
    if (x->buffer < 0) continue;
    x->buffer = offset;
    offset += room * (int64_t)lg_dtype_size(x->seen_as);
  }
}

static void describe_dims(lg_cpu_fusion *f, const lg_loop *loop) {
  f->tiles = 1;
  for (int d = 0; d < f->ndim; d++) {
    int64_t extent = d == f->row_dim ? f->tile_rows : d == f->column_dim ? f->tile_columns : 1;
    f->tiles *= f->dims[d].size = lg_ceil_div(loop->shape[d], extent);
    for (int i = 0; i < f->count; i++) {
      int64_t size = (int64_t)lg_dtype_size(f->operands[i].dtype);
      f->dims[d].steps[i] = extent * loop->strides[i][d] * size;
    }
  }
  for (int i = 0; i < f->count; i++) {
    const lg_fused_operand *x = &f->operands[i];
    int64_t stride = x->buffer < 0                 ? x->row_stride
                     : x->row_stride || f->is_flat ? f->tile_columns
                                                   : 0;
    f->row_bytes[i] = stride * (int64_t)lg_dtype_size(x->seen_as);
  }
}

static void make_slowest(lg_cpu_fusion *f, int dim) {
  lg_fused_dim slowest = f->dims[dim];
  memmove(f->dims + 1, f->dims, dim * sizeof slowest);
  f->dims[0] = slowest;
  f->row_dim = f->row_dim == dim ? 0 : f->row_dim + (f->row_dim < dim);
  f->column_dim = f->column_dim == dim ? 0 : f->column_dim + (f->column_dim < dim);
}

// The runs depend on the shape alone, so a sum is the same for any number of threads.
static void share_totals(lg_cpu_fusion *f, int64_t size) {
  f->parts = 1;
  for (int d = 0; d < f->ndim; d++) {
    if (!f->dims[d].steps[f->count - 1] || f->dims[d].size < MAX_PARTS) continue;
    make_slowest(f, d);
    f->run_length = f->tiles / f->dims[0].size;
    return;
  }
  int64_t wanted = lg_imax(1, lg_imin(MAX_PARTS, size / (PART + 4 * f->totals)));
  f->run_length = lg_ceil_div(f->tiles, wanted);
  f->parts = lg_ceil_div(f->tiles, f->run_length);
}

lg_cpu_fusion *lg_cpu_plan_fusion(const lg_launch *launch, bool other_length) {
  const lg_fused_params *params = launch->params;
  lg_loop loop;
  find_loop(&loop, launch, params->reduces);
  lg_cpu_fusion *f = lg_calloc(1, sizeof *f + loop.ndim * sizeof(lg_fused_dim));
  if (!f) return NULL;
  int transposed_dim = find_transposed_dim(&loop);
  f->count = loop.count, f->ndim = loop.ndim, f->run_length = f->divisor = 1;
  f->row_dim = choose_row_dim(&loop, transposed_dim), f->column_dim = loop.ndim - 1;
  f->rows = loop.shape[f->row_dim], f->columns = loop.shape[f->column_dim];
  for (int i = 0; i < f->count; i++) {
    lg_dtype dtype = lg_operand_of(launch, i)->dtype;
    const int64_t *strides = loop.strides[i];
    f->operands[i] =
        (lg_fused_operand){dtype, dtype, strides[f->row_dim], strides[f->column_dim], -1};
  }
  f->is_flat = can_flatten(f, params) && has_short_rows(f, params) != other_length;
  int64_t buffered_bytes = choose_buffers(f, params);
  f->has_buffers = buffered_bytes > 0;
  choose_tile(f, buffered_bytes, f->row_dim == transposed_dim);
  f->tile_cost = f->tile_rows * f->tile_columns * (f->count + params->body->cost);
  if (params->reduces) {
    lg_fused_operand *result = &f->operands[f->count - 1];
    int64_t totals = lg_array_size(lg_operand_of(launch, f->count - 1)), terms = loop.size / totals;
    f->row_bytes[f->count] = result->column_stride;
    if (params->reduce.reduction == LG_MEAN) f->divisor = terms;
    bool rows_are_sums = !result->column_stride && terms == f->tile_columns && terms == f->columns;
    if (!rows_are_sums) f->totals = totals, result->dtype = result->seen_as = LG_FLOAT64;
  }
  describe_dims(f, &loop);
  if (f->totals) share_totals(f, loop.size);
  return f;
}
