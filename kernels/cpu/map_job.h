// How the map kernel plans one launch: its dtype, the steps that run for each tile, and the tiles.
#pragma once

#include "cpu/chains.h"
#include "cpu/map_layout.h"
#include "cpu/stream.h"
#include "cpu/tile.h"
#include "cpu/vector_loops.h"

enum { SCRATCH_BYTES = 24 << 10, COPY_TILE = 8192, TRANSPOSED_ROWS = 16 };
enum { MIN_CHAINED_ELEMENTS = 1024 };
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

static const int arities[LG_SCALAR_OP_COUNT] = {
#define LG_SCALAR_OP(name, inputs, ...) inputs,
#include "elementwise.def"
#undef LG_SCALAR_OP
};

static inline int64_t size_of(lg_dtype dtype) { return lg_dtypes[dtype].size; }

static inline const map_operand *input_of(const map_job *job, int input) {
  return &job->layout.operands[job->formula->result_count + input];
}

static inline const lg_chain *chain_at(const map_job *job, int step) {
  return job->chains && job->chains[step].loop ? &job->chains[step] : NULL;
}

static inline lg_lane_input repeat(char *buffer, lg_dtype dtype, const void *value,
                                   lg_dtype value_dtype) {
  if (dtype == LG_FLOAT32 && (value_dtype == dtype || value_dtype == LG_FLOAT64)) {
    float single = value_dtype == dtype ? *(const float *)value : (float)*(const double *)value;
    for (size_t i = 0; i < LG_LANE_BYTES / sizeof single; i++) ((float *)buffer)[i] = single;
  } else {
    lg_convert(buffer, dtype, 1, value, value_dtype, 0, LG_LANE_BYTES / size_of(dtype));
  }
  return (lg_lane_input){buffer, 0};
}

static inline int operand_count(const map_job *job) {
  return job->formula->result_count + job->formula->input_count;
}

static inline bool fits(const lg_array *input, lg_dtype dtype) {
  if (input->dtype == dtype || input->dtype == LG_BOOL) return true;
  if (input->ndim != 0 || input->dtype != LG_INT64 || dtype == LG_BOOL) return false;
  int64_t value = *(const int64_t *)input->data;
  int digits = lg_dtypes[dtype].digits;
  bool is_signed = digits < 8 * size_of(dtype);
  int64_t limit = (int64_t)1 << digits;
  return value >= (is_signed ? -limit : 0) && value < limit;
}

// One step over narrow integers gives the same answer without widening them to int64.
static inline lg_dtype choose_dtype(const lg_launch *launch) {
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
static inline bool is_conversion(const map_job *job) {
  const lg_formula *formula = job->formula;
  if (formula->step_count != 1 || formula->input_count != 1 || formula->result_count != 1) {
    return false;
  }
  lg_dtype to = job->layout.operands[0].dtype, from = job->layout.operands[1].dtype;
  return job->dtype == lg_compute_dtype(from) ||
         (job->dtype == lg_compute_dtype(to) && to != LG_BOOL);
}

// Calculates once the steps that are the same everywhere. Returns the others' cost for one element.
static inline int64_t fold_uniform_steps(map_job *job, lanes *storage) {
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

static inline bool is_worth_chaining(const map_job *job) {
  const map_layout *layout = &job->layout;
  return layout->matrices * layout->rows * layout->columns >= MIN_CHAINED_ELEMENTS &&
         job->formula->step_count > job->formula->input_count + 1 &&
         job->formula->step_count <= LG_MAX_CHAINED_STEPS;
}

// Only the steps that vary need a buffer, so tiles can be longer. A chain reads its inputs later
// than the formula's slots allow for, so then each step has a buffer of its own.
static inline void list_varying_steps(map_job *job) {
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

static inline bool is_read_after(const map_job *job, int input, int after) {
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
static inline void choose_targets(map_job *job) {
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

static inline void choose_tile(map_job *job) {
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
static inline bool may_stream(const map_job *job, int64_t cost) {
  const map_layout *layout = &job->layout;
  const map_operand *result = &layout->operands[0];
  for (int i = 1; i < operand_count(job); i++) {
    if (layout->operands[i].data == result->data) return false;
  }
  return job->formula->result_count == 1 && cost <= MAX_STREAMED_COST && !layout->transposed &&
         result->column_stride == 1 &&
         layout->columns * size_of(result->dtype) >= LG_MIN_STREAM_RUN;
}
