// One cell of the forward and backward algorithms of CTC (Graves et al., 2006). This is both C and
// CUDA C++, and includes itself as the template of each_type.h. The contracts are in
// backend/ctc_primitives.h.
#ifndef LG_CTC_H
#define LG_CTC_H

#include "scalar.h"

typedef struct lg_ctc_args {
  const void *emitted, *seeds;
  const unsigned char *skips;
  void *reached, *gradients;
  lg_i64 sequences, steps, states;
} lg_ctc_args;

#define LG_FLOATS_ONLY
#define LG_CTC_TYPED
#define LG_TEMPLATE "ctc.h"
#include "each_type.h"
#undef LG_CTC_TYPED

#elif defined(LG_CTC_TYPED)

// The pointers are at one state and step. `before` states, of the two before it, exist.
LG_INLINE T F(lg_ctc_reach)(const T *reached, const T *emitted, const unsigned char *skips,
                            int before) {
  T none = -(T)LG_INFINITY, stay = reached[0] + emitted[0];
  T step = before > 0 ? reached[-1] + emitted[-1] : none;
  T skip = before > 1 ? reached[-2] + emitted[-2] : none;
  skip = skips[0] ? skip : none;
  T most = stay > step ? stay : step;
  most = most > skip ? most : skip, most = most == none ? 0 : most;
  return most + F(lg_log)(F(lg_exp)(stay - most) + F(lg_exp)(step - most) + F(lg_exp)(skip - most));
}

// The gradient that comes back from the state `k` further on, at the next step.
LG_INLINE T F(lg_ctc_share)(T alpha, const T *reached, const T *seeds, const T *later, int is_last,
                            int k) {
  T total = reached[k] == -(T)LG_INFINITY ? 0 : reached[k];
  return (seeds[k] + (is_last ? 0 : later[k])) * F(lg_exp)(alpha - total);
}

// As lg_ctc_reach, with `after` states after it. `later` is the gradient of the next step's
// emissions, which the last step lacks.
LG_INLINE T F(lg_ctc_slope)(const T *reached, const T *emitted, const unsigned char *skips,
                            const T *seeds, const T *later, int is_last, lg_i64 states, int after) {
  T alpha = reached[0] + emitted[0];
  reached += states, seeds += states;
  T stay = F(lg_ctc_share)(alpha, reached, seeds, later, is_last, 0);
  T step = after > 0 ? F(lg_ctc_share)(alpha, reached, seeds, later, is_last, 1) : 0;
  if (after < 2) return stay + step;
  return stay + step +
         F(lg_ctc_share)(skips[2] ? alpha : -(T)LG_INFINITY, reached, seeds, later, is_last, 2);
}

#endif
