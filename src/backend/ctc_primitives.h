// The contracts of the kernels for connectionist temporal classification, under the rules of
// primitives.h. Both are needed. Operands are row-major, and floats are all float32 or all float64.
//
// "ctc_paths": inputs the log-probability that each state emits at each step, e {..., time,
// states},
//   and the bool {..., states} that a state may be reached from two before it. The output r {...,
//   time + 1, states} is the log-probability of reaching each state, before it emits. r[0] is 0 for
//   the first two states and otherwise -inf, and r[t + 1][s] is the logsumexp of r[t] + e[t] over
//   s, s - 1 and perhaps s - 2.
// "ctc_paths_gradient": inputs those two, r and its gradient; output the gradient of e.
#pragma once

#include "backend/primitives.h"
#include "ctc.h"

static inline lg_ctc_args lg_describe_ctc(const lg_launch *launch) {
  const lg_array *const *in = launch->inputs, *out = launch->outputs[0];
  bool is_gradient = launch->input_count > 2;
  return (lg_ctc_args){.emitted = in[0]->data,
                       .skips = (const unsigned char *)in[1]->data,
                       .reached = is_gradient ? in[2]->data : out->data,
                       .seeds = is_gradient ? in[3]->data : NULL,
                       .gradients = is_gradient ? out->data : NULL,
                       .sequences = lg_count_elements(out->shape, out->ndim - 2),
                       .steps = LG_SIZE(in[0], -2),
                       .states = LG_SIZE(in[0], -1)};
}
