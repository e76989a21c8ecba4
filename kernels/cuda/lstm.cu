// The fused LSTM cell of DTYPE (Appleyard et al., 2016): all of a step but its matrix product.
// A thread takes one unit of one row, so four gates {batch, 4, width} and one h and c {batch,
// width}.
#include "cuda/lstm.h"

typedef lg_computed<DTYPE> T;
enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
LG_OVERLOAD(lg_sigmoid)
LG_OVERLOAD(lg_tanh)

LG_ENTRY(lstm_cell, lg_lstm_args, LG_BLOCK, 2) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    const lg_i64 width = args.width.size,
                 first = i + lg_divide(i, args.width) * (GATES - 1) * width;
    T gates[GATES];
    LG_UNROLL for (int k = 0; k < GATES; k++) {
      const lg_i64 at = first + k * width;
      const T sum = lg_load<DTYPE>(args.added, at) + ((const T *)args.product)[at];
      lg_store<DTYPE>(args.gates, at, gates[k] = k == CANDIDATE ? lg_tanh(sum) : lg_sigmoid(sum));
    }
    T &c = ((T *)args.c)[i], &h = ((T *)args.h)[i];
    const T cell = gates[FORGET] * c + gates[INPUT] * gates[CANDIDATE];
    lg_store<DTYPE>(args.every_c, i, c = cell);
    lg_store<DTYPE>(args.every_h, i, h = gates[OUTPUT] * lg_tanh(cell));
  }
}

LG_ENTRY(lstm_cell_gradient, lg_lstm_args, LG_BLOCK, 2) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    const lg_i64 width = args.width.size, row = lg_divide(i, args.width), unit = i - row * width;
    const lg_i64 first = row * GATES * width + unit;
    const auto seed = [&](int k) {
      const lg_i64 *strides = args.seed_strides[k];
      return lg_load<DTYPE>(args.seeds[k], row * strides[0] + unit * strides[1]);
    };
    T gates[GATES];
    LG_UNROLL for (int k = 0; k < GATES; k++) gates[k] =
        lg_load<DTYPE>(args.gates, first + k * width);
    const T squashed = lg_tanh(lg_load<DTYPE>(args.every_c, i));
    const T by_h = seed(0) + ((const T *)args.h)[i];
    const T by_c = ((T *)args.c)[i] + seed(1) + by_h * gates[OUTPUT] * (1 - squashed * squashed);
    const T by_gates[GATES] = {by_c * gates[CANDIDATE], by_c * lg_load<DTYPE>(args.c_before, i),
                               by_c * gates[INPUT], by_h * squashed};
    LG_UNROLL for (int k = 0; k < GATES; k++) {
      const T y = gates[k], g = by_gates[k],
              by_sum = k == CANDIDATE ? g * (1 - y * y) : g * y * (1 - y);
      lg_store<DTYPE>(args.added, first + k * width,
                      ((T *)args.product)[first + k * width] = by_sum);
    }
    ((T *)args.c)[i] = by_c * gates[FORGET];
  }
}
