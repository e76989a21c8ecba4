// One LSTM layer (Hochreiter and Schmidhuber, 1997), and its vjp by backpropagation through time.
//   input to the gates {time, batch, 4 * width}, recurrent weight {4 * width, width}
//   h and c {time, batch, width}
// The recurrent weight is packed once for all steps, in panels of hidden units.
#include "nn.h"

enum { GATES = 4, BLOCK_ROWS = 48 };
// A task's columns, in vectors: one for each gate in the forward pass, and four of hidden units in
// the backward pass.
enum { VECTORS = GATES };

// Splitting the batch among threads needs no barrier between steps, but each thread then reads the
// whole weight at every step. That pays for a weight up to this size, with this many rows for each
// thread.
enum { CACHED_WEIGHT_BYTES = 1 << 20, MIN_ROWS = 6 };

// One panel of units, for up to BLOCK_ROWS of the batch, at one step.
typedef struct cells {
  int64_t step, panel, first, rows;
} cells;

typedef struct lstm {
  const lg_array *const *inputs, *const *outputs;
  const void *weight;
  void *packed;
  int64_t steps, batch, width, direction;
  // The work: `turns` steps from `step`, `stride` apart, each over all panels and rows.
  void (*update)(const struct lstm *l, cells at);
  int64_t step, stride, turns, panels;
} lstm;

static lstm describe(const lg_launch *launch) {
  const lg_array *gates = launch->inputs[0], *weight = launch->inputs[launch->input_count - 1];
  return (lstm){.inputs = launch->inputs,
                .outputs = launch->outputs,
                .weight = weight->data,
                .steps = gates->shape[0],
                .batch = gates->shape[1],
                .width = weight->shape[1],
                .direction = ((const lg_lstm_params *)launch->params)->reverse ? -1 : 1};
}

static bool is_step(const lstm *l, int64_t step) { return step >= 0 && step < l->steps; }

static void update_block(const lstm *l, int64_t step, int64_t first_panel, int64_t end_panel,
                         int64_t first_row, int64_t end_row) {
  for (int64_t panel = first_panel; panel < end_panel; panel++) {
    for (int64_t row = first_row; row < end_row; row += BLOCK_ROWS) {
      l->update(l, (cells){step, panel, row, lg_imin(BLOCK_ROWS, end_row - row)});
    }
  }
}

static void update_rows(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const lstm *l = state;
  for (int64_t turn = 0; turn < l->turns; turn++) {
    update_block(l, l->step + turn * l->stride, 0, l->panels, begin, end);
  }
}

static void update_panels(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const lstm *l = state;
  update_block(l, l->step, begin, end, 0, l->batch);
}

static void sweep(lstm *l, int64_t element_size) {
  int64_t weights = GATES * l->width * l->width, row_cost = weights / 8 + 64 * l->width;
  bool cached = weights * element_size <= CACHED_WEIGHT_BYTES;
  if ((cached && l->batch >= MIN_ROWS * lg_threads()) || l->panels < lg_threads() / 2) {
    lg_parallel_for(l->batch, l->turns * row_cost, update_rows, l);
    return;
  }
  // Each thread keeps the same panels in its cache from one step to the next.
  for (; l->turns > 0; l->turns--, l->step += l->stride) {
    lg_parallel_for(l->panels, (l->batch + 2) * row_cost / l->panels, update_panels, l);
  }
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/lstm.inc"
#include "each_type.h"

LG_CPU_KERNEL(lstm) { return LG_RUN_IN_FLOATS(run_forward); }
LG_CPU_KERNEL(lstm_gradient) { return LG_RUN_IN_FLOATS(run_backward); }
