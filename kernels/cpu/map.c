// The "map" (elementwise) kernel: a vectorised interpreter. It runs each step of a formula over one
// tile of the operands, which stays in the L1 cache.
#include "cpu/map_job.h"

typedef struct tile {
  int64_t rows, columns;
  char *data[LG_MAX_OPERANDS];
} tile;

// One thread's working memory.
typedef struct registers {
  lg_lane_input *values;  // of each step
  char *scratch;
  const char *held[LG_MAX_OPERANDS];  // see `load`
} registers;

static lg_tile tile_of(const map_operand *operand, const char *data) {
  return (lg_tile){(void *)data, operand->dtype, operand->row_stride, operand->column_stride};
}

// Whether the operand's part of the tile is laid out as a register would be.
static bool is_packed(const map_job *job, const tile *part, const map_operand *operand) {
  bool same_type =
      operand->dtype == job->dtype || (operand->dtype == LG_BOOL && job->dtype == LG_UINT8);
  return same_type && operand->column_stride == 1 &&
         (part->rows == 1 || operand->row_stride == part->columns);
}

static bool is_result(const lg_formula *formula, int step) {
  for (int i = 0; i < formula->result_count; i++) {
    if (formula->results[i] == step) return true;
  }
  return false;
}

// `held` is the source of the buffer's contents, so that a broadcast tile is copied only once.
static lg_lane_input load(const map_job *job, const tile *part, int input, char *buffer,
                          const char **held) {
  const lg_formula *formula = job->formula;
  const map_operand *operand = input_of(job, input);
  const char *data = part->data[formula->result_count + input];
  // An input that is also a result must outlast the stores to the other outputs.
  if (is_packed(job, part, operand) && (formula->result_count == 1 || !is_result(formula, input))) {
    return (lg_lane_input){data, LG_LANE_BYTES};
  }
  if (operand->column_stride == 0 && (part->rows == 1 || operand->row_stride == 0)) {
    *held = NULL;
    return repeat(buffer, job->dtype, data, operand->dtype);
  }
  if (*held != data || part->columns != job->tile_columns) {
    lg_tile packed = {buffer, job->dtype, part->columns, 1};
    lg_copy_tile(packed, tile_of(operand, data), part->rows, part->columns);
    *held = part->rows == job->tile_rows && part->columns == job->tile_columns ? data : NULL;
  }
  return (lg_lane_input){buffer, LG_LANE_BYTES};
}

static void evaluate(const map_job *job, const tile *part, registers *r) {
  const lg_formula *formula = job->formula;
  const map_operand *outputs = job->layout.operands;
  lg_lane_input *values = r->values;
  int64_t count = part->rows * part->columns;
  for (int k = 0; k < job->varying_count; k++) {
    int i = job->varying[k];
    const lg_step *step = &formula->steps[i];
    char *buffer = r->scratch + job->buffer_of[k] * job->slot_bytes;
    if (step->op == LG_STEP_INPUT) {
      values[i] = load(job, part, i, buffer, &r->held[i]);
      continue;
    }
    int target = (int)job->target[i];
    if (target >= 0 && is_packed(job, part, &outputs[target])) buffer = part->data[target];
    const lg_chain *chain = chain_at(job, i);
    if (chain) {
      chain->loop(buffer, values, chain->args, count);
    } else {
      lg_choose_loop(job->dtype, step, values, count)(buffer, values, step->args, count);
    }
    values[i] = (lg_lane_input){buffer, LG_LANE_BYTES};
  }
  for (int i = 0; i < formula->result_count; i++) {
    lg_lane_input result = values[formula->results[i]];
    if (result.data == part->data[i]) continue;
    int64_t stride = result.advance != 0;
    lg_tile packed = {(void *)result.data, job->dtype, stride * part->columns, stride};
    lg_copy_tile(tile_of(&outputs[i], part->data[i]), packed, part->rows, part->columns);
  }
}

// Where a tile is in the walk, and where its matrix starts in each operand.
typedef struct position {
  int64_t matrix, row, column, offsets[LG_MAX_OPERANDS];
} position;

LG_INLINE void seek(const map_job *job, int64_t index, position *at) {
  const map_layout *layout = &job->layout;
  at->matrix = at->row = at->column = 0;
  for (int i = 0; i < operand_count(job); i++) at->offsets[i] = 0;
  if (index == 0) return;
  int64_t across = lg_ceil_div(layout->columns, job->tile_columns);
  int64_t down = lg_ceil_div(layout->rows, job->tile_rows);
  at->column = index % across * job->tile_columns;
  at->row = index / across % down * job->tile_rows;
  at->matrix = index / across / down;
  if (at->matrix > 0) lg_loop_offsets(&layout->batch, at->matrix, at->offsets);
}

// Describes the tile at a position, and moves on to the next.
LG_INLINE void take_tile(const map_job *job, position *at, tile *part) {
  const map_layout *layout = &job->layout;
  part->rows = lg_imin(job->tile_rows, layout->rows - at->row);
  part->columns = lg_imin(job->tile_columns, layout->columns - at->column);
  for (int i = 0; i < operand_count(job); i++) {
    const map_operand *operand = &layout->operands[i];
    int64_t offset =
        at->offsets[i] + at->row * operand->row_stride + at->column * operand->column_stride;
    part->data[i] = operand->data + offset * size_of(operand->dtype);
  }
  at->column += part->columns;
  if (at->column == layout->columns) at->column = 0, at->row += part->rows;
  if (at->row < layout->rows) return;
  at->row = 0;
  if (++at->matrix < layout->matrices) lg_loop_offsets(&layout->batch, at->matrix, at->offsets);
}

static void run_tile(const map_job *job, const tile *part, registers *r) {
  if (!job->copies) {
    evaluate(job, part, r);
    return;
  }
  const map_operand *operands = job->layout.operands;
  lg_copy_tile(tile_of(&operands[0], part->data[0]), tile_of(&operands[1], part->data[1]),
               part->rows, part->columns);
}

// Makes the one result in a buffer, a piece of a row at a time, and streams it from there. A plain
// copy needs no buffer, and a fill needs only its first piece.
static void stream_tile(const map_job *job, const tile *whole, registers *r) {
  _Alignas(LG_LANE_BYTES) char buffer[PIECE_BYTES];
  const map_operand *operands = job->layout.operands, *source = &operands[1];
  bool fills = job->copies && source->uniform;
  bool moves = job->copies && source->dtype == operands[0].dtype && source->column_stride == 1;
  int64_t size = size_of(operands[0].dtype), length = moves ? whole->columns : PIECE_BYTES / size;
  tile piece;
  piece.rows = 1, piece.data[0] = buffer;
  for (int64_t row = 0; row < whole->rows; row++) {
    for (int64_t column = 0; column < whole->columns; column += length) {
      piece.columns = lg_imin(length, whole->columns - column);
      for (int i = 1; i < operand_count(job); i++) {
        piece.data[i] = lg_tile_at(tile_of(&operands[i], whole->data[i]), row, column).data;
      }
      if (!moves && !(fills && row + column > 0)) run_tile(job, &piece, r);
      lg_stream(lg_tile_at(tile_of(&operands[0], whole->data[0]), row, column).data,
                moves ? piece.data[1] : buffer, piece.columns * size);
    }
  }
}

static char *result_at(const map_job *job, int64_t index) {
  position at;
  tile part;
  seek(job, index, &at);
  take_tile(job, &at, &part);
  return part.data[0];
}

static bool should_stream(const map_job *job, int64_t begin, int64_t end) {
  if (!job->may_stream) return false;
  int64_t elements = (end - begin) * job->tile_rows * job->tile_columns;
  return elements * size_of(job->layout.operands[0].dtype) >= LG_MIN_STREAM_BYTES &&
         lg_is_cold(result_at(job, begin), result_at(job, end - 1));
}

static void run_tiles(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const map_job *job = state;
  lanes scratch[job->buffer_count * job->slot_bytes / LG_LANE_BYTES + 1];
  lg_lane_input values[job->formula->step_count];
  memcpy(values, job->uniform, sizeof values);
  registers r;
  r.values = values, r.scratch = scratch->bytes;
  for (int i = 0; i < operand_count(job); i++) r.held[i] = NULL;
  bool streams = should_stream(job, begin, end);
  position at;
  seek(job, begin, &at);
  for (int64_t index = begin; index < end; index++) {
    tile part;
    take_tile(job, &at, &part);
    (streams ? stream_tile : run_tile)(job, &part, &r);
  }
  if (streams) lg_end_streams();
}

LG_CPU_KERNEL(map) {
  const lg_formula *formula = ((const lg_map_params *)launch->params)->formula;
  const lg_array *arrays[LG_MAX_OPERANDS];
  int count = 0;
  for (int i = 0; i < launch->output_count; i++) arrays[count++] = launch->outputs[i];
  for (int i = 0; i < launch->input_count; i++) arrays[count++] = launch->inputs[i];

  lanes storage[formula->step_count];
  lg_lane_input uniform[formula->step_count];
  signed char target[formula->step_count];
  int16_t varying[formula->step_count], buffer_of[formula->step_count];
  lg_chain chains[LG_MAX_CHAINED_STEPS];
  map_job job;
  job.varying = varying, job.buffer_of = buffer_of, job.chains = NULL;
  job.varying_count = job.buffer_count = 0;
  job.formula = formula, job.uniform = uniform, job.target = target;
  job.dtype = choose_dtype(launch);
  job.element_size = size_of(job.dtype);
  lay_out(&job.layout, arrays, count);
  job.copies = is_conversion(&job);
  int64_t cost = 2;
  if (!job.copies) {
    cost = fold_uniform_steps(&job, storage);
    if (is_worth_chaining(&job) && lg_find_chains(formula, job.dtype, uniform, chains))
      job.chains = chains;
    list_varying_steps(&job);
    choose_targets(&job);
  }
  choose_tile(&job);

  int64_t tiles = job.layout.matrices * lg_ceil_div(job.layout.rows, job.tile_rows) *
                  lg_ceil_div(job.layout.columns, job.tile_columns);
  job.may_stream = tiles > 1 && may_stream(&job, cost);
  if (tiles == 1) {
    run_tiles(&job, 0, 1, 0);
  } else {
    lg_parallel_for(tiles, cost * job.tile_rows * job.tile_columns, run_tiles, &job);
  }
  return true;
}
