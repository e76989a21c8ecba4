// A whole LSTM layer. The recurrent weight is packed once for all steps, and each thread keeps the
// same units, and so the same part of it in its cache, from one step to the next.
#include "nn.h"

enum { GATES = 4, BLOCK_ROWS = 48 };
// A task's columns, in vectors: one for each gate going forward, and as many of units going back.
enum { VECTORS = GATES };

typedef struct lstm {
  const lg_array *const *inputs, *const *outputs;
  const void *weight;
  void *packed;
  int64_t steps, batch, width, direction, blocks;
  int64_t step;  // the one being worked on
} lstm;

static lstm describe(const lg_launch *launch) {
  const lg_array *gates = launch->inputs[0], *weight = launch->inputs[launch->input_count - 1];
  lstm l = {.inputs = launch->inputs,
            .outputs = launch->outputs,
            .weight = weight->data,
            .steps = gates->shape[0],
            .batch = gates->shape[1],
            .width = weight->shape[1],
            .direction = ((const lg_lstm_params *)launch->params)->reverse ? -1 : 1};
  l.blocks = lg_pieces(l.batch, BLOCK_ROWS);
  return l;
}

static bool is_step(const lstm *l, int64_t step) { return step >= 0 && step < l->steps; }

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/lstm.inc"
#include "each_type.h"

LG_CPU_KERNEL(lstm) { return LG_RUN_IN_FLOATS(run_forward); }
LG_CPU_KERNEL(lstm_gradient) { return LG_RUN_IN_FLOATS(run_backward); }
