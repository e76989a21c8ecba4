// CTC's forward and backward algorithms in DTYPE. A block takes one sequence, and its threads share
// the states and meet after each step.
#include "ctc.h"

typedef lg_computed<DTYPE> T;

template <class... Arguments>
LG_INLINE T reach(Arguments... arguments) {
  if constexpr (DTYPE == LG_FLOAT32)
    return lg_ctc_reachf(arguments...);
  else
    return lg_ctc_reach(arguments...);
}

template <class... Arguments>
LG_INLINE T slope(Arguments... arguments) {
  if constexpr (DTYPE == LG_FLOAT32)
    return lg_ctc_slopef(arguments...);
  else
    return lg_ctc_slope(arguments...);
}

LG_ENTRY(ctc_paths, lg_ctc_args, LG_BLOCK) {
  const lg_i64 steps = args.steps, states = args.states, start = blockIdx.x * states;
  const T *e = (const T *)args.emitted + start * steps;
  T *r = (T *)args.reached + start * (steps + 1);
  for (lg_i64 s = threadIdx.x; s < states; s += blockDim.x) r[s] = s < 2 ? 0 : -(T)LG_INFINITY;
  for (lg_i64 t = 0; t < steps; t++, r += states, e += states) {
    __syncthreads();
    for (lg_i64 s = threadIdx.x; s < states; s += blockDim.x)
      r[states + s] = reach(r + s, e + s, args.skips + start + s, (int)lg_min<lg_i64>(s, 2));
  }
}

LG_ENTRY(ctc_paths_gradient, lg_ctc_args, LG_BLOCK) {
  const lg_i64 steps = args.steps, states = args.states, start = blockIdx.x * states;
  for (lg_i64 t = steps - 1; t >= 0; t--) {
    for (lg_i64 s = threadIdx.x; s < states; s += blockDim.x) {
      const lg_i64 at = start * steps + t * states + s;
      T *out = (T *)args.gradients + at;
      *out = slope((const T *)args.reached + at + start, (const T *)args.emitted + at,
                   args.skips + start + s, (const T *)args.seeds + at + start, out + states,
                   t == steps - 1, states, (int)lg_min<lg_i64>(states - 1 - s, 2));
    }
    __syncthreads();
  }
}
