// Runs generated code over the tiles that backend/cpu/fused_loops.c chose.
#include "backend/cpu/fused.h"

#include "tile.h"

enum { STACK_TOTALS = 1024 };

typedef struct task {
  const lg_cpu_fusion *fusion;
  int input_count;
  char *data[LG_MAX_OPERANDS];
} task;

static void run_tile(const lg_cpu_fusion *f, char *const *data, int64_t rows, int64_t columns) {
  f->run(f->is_flat ? 1 : rows, f->is_flat ? rows * columns : columns, data, f->row_bytes,
         f->totals ? 0 : (double)f->divisor);
}

typedef struct buffers {
  _Alignas(64) char scratch[LG_FUSED_SCRATCH_BYTES];
  // The source of each buffer's last whole tile, so that a broadcast tile is copied only once.
  const char *held[LG_MAX_OPERANDS];
} buffers;

static void run_buffered(const task *t, buffers *b, char *const *data, int64_t rows,
                         int64_t columns) {
  const lg_cpu_fusion *f = t->fusion;
  char *seen[LG_MAX_OPERANDS];
  for (int i = 0; i < f->count; i++) {
    seen[i] = f->operands[i].buffer < 0 ? data[i] : b->scratch + f->operands[i].buffer;
  }
  for (int i = 0; i < f->count; i++) {
    if (i == t->input_count) run_tile(f, seen, rows, columns);
    const lg_fused_operand *x = &f->operands[i];
    if (x->buffer < 0 || b->held[i] == data[i]) continue;
    lg_tile outer = {data[i], x->dtype, x->row_stride, x->column_stride};
    lg_tile inner = {seen[i], x->seen_as, f->tile_columns, 1};
    if (i < t->input_count) {
      lg_copy_tile(inner, outer, f->row_bytes[i] ? rows : 1, columns);
      b->held[i] = rows == f->tile_rows && columns == f->tile_columns ? data[i] : NULL;
    } else {
      lg_copy_tile(outer, inner, rows, columns);
    }
  }
}

static void run_tiles(const task *t, int64_t begin, int64_t end) {
  const lg_cpu_fusion *f = t->fusion;
  buffers b;
  char *data[LG_MAX_OPERANDS];
  int64_t position[LG_MAX_DIMS], rest = begin;
  for (int i = 0; i < f->count; i++) data[i] = t->data[i], b.held[i] = NULL;
  for (int d = f->ndim - 1; d >= 0; d--) {
    position[d] = rest ? rest % f->dims[d].size : 0;
    if (!rest) continue;
    rest /= f->dims[d].size;
    for (int i = 0; i < f->count; i++) data[i] += position[d] * f->dims[d].steps[i];
  }
  for (int64_t index = begin;;) {
    int64_t rows = lg_imin(f->tile_rows, f->rows - position[f->row_dim] * f->tile_rows);
    int64_t columns =
        lg_imin(f->tile_columns, f->columns - position[f->column_dim] * f->tile_columns);
    if (f->has_buffers) {
      run_buffered(t, &b, data, rows, columns);
    } else {
      run_tile(f, data, rows, columns);
    }
    if (++index == end) return;
    for (int d = f->ndim - 1;; d--) {
      const lg_fused_dim *dim = &f->dims[d];
      int64_t move = position[d] + 1 < dim->size ? 1 : -position[d];
      position[d] += move;
      for (int i = 0; i < f->count; i++) data[i] += move * dim->steps[i];
      if (move == 1) break;
    }
  }
}

static void run_runs(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const task *whole = state;
  const lg_cpu_fusion *f = whole->fusion;
  if (f->parts <= 1) {
    run_tiles(whole, begin * f->run_length, end * f->run_length);
    return;
  }
  for (int64_t part = begin; part < end; part++) {
    task own = *whole;
    own.data[f->count - 1] += part * f->totals * sizeof(double);
    run_tiles(&own, part * f->run_length, lg_imin((part + 1) * f->run_length, f->tiles));
  }
}

static void run_all(task *t) {
  const lg_cpu_fusion *f = t->fusion;
  if (f->tiles == 1 && !f->has_buffers) {
    run_tile(f, t->data, f->rows, f->columns);
  } else {
    lg_parallel_for(lg_ceil_div(f->tiles, f->run_length), f->run_length * f->tile_cost, run_runs,
                    t);
  }
}

static bool run_with_totals(const lg_launch *launch, task *t) {
  const lg_cpu_fusion *f = t->fusion;
  const lg_array *result = lg_operand_of(launch, f->count - 1);
  double on_stack[STACK_TOTALS];
  size_t bytes = f->parts * f->totals * sizeof(double);
  double *totals = bytes <= sizeof on_stack ? on_stack : lg_allocate(launch->device, bytes);
  if (!totals) return false;
  t->data[f->count - 1] = memset(totals, 0, bytes);
  run_all(t);
  for (int64_t part = 1; part < f->parts; part++) {
    LG_SIMD for (int64_t i = 0; i < f->totals; i++) totals[i] += totals[part * f->totals + i];
  }
  for (int64_t i = 0; f->divisor != 1 && i < f->totals; i++) totals[i] /= (double)f->divisor;
  lg_convert(result->data, result->dtype, 1, totals, LG_FLOAT64, 1, f->totals);
  if (totals != on_stack) lg_deallocate(launch->device, totals, bytes);
  return true;
}

LG_CPU_KERNEL(fused) {
  task t;
  t.fusion = launch->params;
  t.input_count = launch->input_count;
  for (int i = 0; i < t.fusion->count; i++) t.data[i] = lg_operand_of(launch, i)->data;
  if (t.fusion->totals) return run_with_totals(launch, &t);
  run_all(&t);
  return true;
}
