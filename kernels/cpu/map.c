// The "map" (elementwise) kernel: a vectorised interpreter. It runs each step of a formula over one
// tile of the operands, which stays in the L1 cache.
#include "cpu/chains.h"
#include "cpu/map_layout.h"
#include "cpu/stream.h"
#include "cpu/tile.h"
#include "cpu/vector_loops.h"

enum { SCRATCH_BYTES = 24 << 10, COPY_TILE = 8192, TRANSPOSED_ROWS = 16 };
enum { MIN_CHAINED_ELEMENTS = 4096 };
// A streamed result is made in pieces so small that the stores of one overlap the loads of the
// next. A formula that costs more for each element hides the wait for cold memory by itself.
enum { PIECE_BYTES = 2048, MAX_STREAMED_COST = 6 };

typedef struct lanes {
  _Alignas(LG_LANE_BYTES) char bytes[LG_LANE_BYTES];
} lanes;

typedef struct map_job {
  const lg_formula *formula;
  lg_dtype dtype;  // of every step
  bool copies;     // the formula is only a conversion
  bool may_stream;
  int64_t element_size, slot_bytes, tile_rows, tile_columns;
  // For each step: its value, if that is the same for all elements, and the output that it may
  // write directly, if any.
  lg_lane_input *uniform;
  signed char *target;
  const lg_chain *chains;  // for each step, or NULL
  // The steps that run for each tile, in order, and the buffer of each.
  int16_t *varying, *buffer_of;
  int varying_count, buffer_count;
  map_layout layout;
} map_job;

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

static const int arities[LG_SCALAR_OP_COUNT] = {
#define LG_SCALAR_OP(name, inputs, ...) inputs,
#include "elementwise.def"
#undef LG_SCALAR_OP
};

static int64_t size_of(lg_dtype dtype) { return lg_dtypes[dtype].size; }

static const map_operand *input_of(const map_job *job, int input) {
  return &job->layout.operands[job->formula->result_count + input];
}

static const lg_chain *chain_at(const map_job *job, int step) {
  return job->chains && job->chains[step].loop ? &job->chains[step] : NULL;
}

static lg_lane_input repeat(char *buffer, lg_dtype dtype, const void *value, lg_dtype value_dtype) {
  if (dtype == LG_FLOAT32 && (value_dtype == dtype || value_dtype == LG_FLOAT64)) {
    float single = value_dtype == dtype ? *(const float *)value : (float)*(const double *)value;
    for (size_t i = 0; i < LG_LANE_BYTES / sizeof single; i++) ((float *)buffer)[i] = single;
  } else {
    lg_convert(buffer, dtype, 1, value, value_dtype, 0, LG_LANE_BYTES / size_of(dtype));
  }
  return (lg_lane_input){buffer, 0};
}

// ---- Running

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

static int operand_count(const map_job *job) {
  return job->formula->result_count + job->formula->input_count;
}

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

// ---- Planning

static bool fits(const lg_array *input, lg_dtype dtype) {
  if (input->dtype == dtype || input->dtype == LG_BOOL) return true;
  if (input->ndim != 0 || input->dtype != LG_INT64 || dtype == LG_BOOL) return false;
  int64_t value = *(const int64_t *)input->data;
  int digits = lg_dtypes[dtype].digits;
  bool is_signed = digits < 8 * size_of(dtype);
  int64_t limit = (int64_t)1 << digits;
  return value >= (is_signed ? -limit : 0) && value < limit;
}

// One step over narrow integers gives the same answer without widening them to int64.
static lg_dtype choose_dtype(const lg_launch *launch) {
  const lg_map_params *params = launch->params;
  const lg_formula *formula = params->formula;
  lg_dtype dtype = params->dtype, wide = lg_compute_dtype(dtype);
  if (dtype == wide || lg_is_float(dtype)) return wide;
  int last = formula->input_count;
  if (formula->step_count != last + 1 || formula->result_count != 1) return wide;
  if (formula->results[0] != last || formula->steps[last].op < 0) return wide;
  bool tests = lg_scalar_ops[formula->steps[last].op].kind == LG_KIND_TEST;
  if (!tests && launch->outputs[0]->dtype != dtype) return wide;
  // Sums of bools must be brought back to 0 and 1.
  if (dtype == LG_BOOL && !tests) return wide;
  for (int i = 0; i < formula->input_count; i++) {
    if (!fits(launch->inputs[i], dtype)) return wide;
  }
  return dtype == LG_BOOL ? LG_UINT8 : lg_has_loops(dtype) ? dtype : wide;
}

// Whether going straight from input to output equals going through the compute type.
static bool is_conversion(const map_job *job) {
  const lg_formula *formula = job->formula;
  if (formula->step_count != 1 || formula->input_count != 1 || formula->result_count != 1) {
    return false;
  }
  lg_dtype to = job->layout.operands[0].dtype, from = job->layout.operands[1].dtype;
  return job->dtype == lg_compute_dtype(from) ||
         (job->dtype == lg_compute_dtype(to) && to != LG_BOOL);
}

// Calculates once the steps that are the same everywhere. Returns the others' cost for one element.
static int64_t fold_uniform_steps(map_job *job, lanes *storage) {
  const lg_formula *formula = job->formula;
  lg_lane_input *uniform = job->uniform;
  int64_t cost = formula->result_count;
  for (int i = 0; i < formula->step_count; i++) {
    const lg_step *step = &formula->steps[i];
    char *buffer = storage[i].bytes;
    uniform[i].data = NULL;
    job->target[i] = -1;
    if (step->op == LG_STEP_CONSTANT) {
      uniform[i] = repeat(buffer, job->dtype, &step->constant, LG_FLOAT64);
    } else if (step->op == LG_STEP_INPUT) {
      const map_operand *input = input_of(job, i);
      if (input->uniform) uniform[i] = repeat(buffer, job->dtype, input->data, input->dtype);
      cost += !input->uniform;
    } else {
      bool varies = false;
      for (int j = 0; j < arities[step->op]; j++) varies |= !uniform[step->args[j]].data;
      if (varies) {
        cost += lg_scalar_ops[step->op].kind == LG_KIND_FLOAT ? 6 : 1;
      } else {
        lg_choose_loop(job->dtype, step, uniform, 1)(buffer, uniform, step->args, 1);
        uniform[i] = repeat(buffer, job->dtype, buffer, job->dtype);
      }
    }
  }
  return cost;
}

static bool is_worth_chaining(const map_job *job) {
  const map_layout *layout = &job->layout;
  return layout->matrices * layout->rows * layout->columns >= MIN_CHAINED_ELEMENTS &&
         job->formula->step_count <= LG_MAX_CHAINED_STEPS;
}

// Only the steps that vary need a buffer, so tiles can be longer. A chain reads its inputs later
// than the formula's slots allow for, so then each step has a buffer of its own.
static void list_varying_steps(map_job *job) {
  const lg_formula *formula = job->formula;
  int16_t buffers[formula->step_count];
  for (int i = 0; i < formula->step_count; i++) buffers[i] = -1;
  for (int i = 0; i < formula->step_count; i++) {
    if (job->uniform[i].data || (job->chains && job->chains[i].is_inner)) continue;
    int16_t *buffer = &buffers[job->chains ? i : formula->steps[i].slot];
    if (*buffer < 0) *buffer = (int16_t)job->buffer_count++;
    job->buffer_of[job->varying_count] = *buffer;
    job->varying[job->varying_count++] = (int16_t)i;
  }
}

static bool is_read_after(const map_job *job, int input, int after) {
  for (int i = after + 1; i < job->formula->step_count; i++) {
    const lg_step *step = &job->formula->steps[i];
    const lg_chain *chain = chain_at(job, i);
    int count = chain ? chain->input_count : step->op < 0 ? 0 : arities[step->op];
    for (int j = 0; j < count; j++) {
      if ((chain ? chain->args : step->args)[j] == input) return true;
    }
  }
  return false;
}

// A step writes straight to its output, unless that would overwrite an input that is still needed.
static void choose_targets(map_job *job) {
  const lg_formula *formula = job->formula;
  for (int output = 0; output < formula->result_count; output++) {
    int step = formula->results[output];
    bool safe = true;
    for (int input = 0; safe && input < formula->input_count; input++) {
      safe = input_of(job, input)->data != job->layout.operands[output].data ||
             !is_read_after(job, input, step);
    }
    if (safe) job->target[step] = (signed char)output;
  }
}

static void choose_tile(map_job *job) {
  const map_layout *layout = &job->layout;
  int slots = job->buffer_count ? job->buffer_count : 1;
  int shift = __builtin_ctzll((uint64_t)job->element_size);
  int lines = SCRATCH_BYTES / LG_LANE_BYTES / slots;
  job->slot_bytes = job->copies ? 0 : (int64_t)(lines > 0 ? lines : 1) * LG_LANE_BYTES;
  int64_t capacity = job->copies ? COPY_TILE : job->slot_bytes >> shift;
  job->tile_rows = 1;
  job->tile_columns = lg_imin(layout->columns, capacity);
  if (layout->rows == 1) return;
  if (layout->transposed && capacity >= (int64_t)TRANSPOSED_ROWS * TRANSPOSED_ROWS) {
    int64_t columns = capacity / lg_imin(layout->rows, TRANSPOSED_ROWS);
    job->tile_columns = lg_imin(layout->columns, columns - columns % TRANSPOSED_ROWS);
  } else if (layout->columns >= 256 && !job->copies) {
    return;  // long rows are used in place, one at a time
  }
  job->tile_rows = lg_imin(layout->rows, capacity / job->tile_columns);
}

// A result that overwrites an input is read anyway.
static bool may_stream(const map_job *job, int64_t cost) {
  const map_layout *layout = &job->layout;
  const map_operand *result = &layout->operands[0];
  for (int i = 1; i < operand_count(job); i++) {
    if (layout->operands[i].data == result->data) return false;
  }
  return job->formula->result_count == 1 && cost <= MAX_STREAMED_COST && !layout->transposed &&
         result->column_stride == 1 &&
         layout->columns * size_of(result->dtype) >= LG_MIN_STREAM_RUN;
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
