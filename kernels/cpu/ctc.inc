// The tasks of ctc.c, for one type.

static void TYPED(forward)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const lg_ctc_args *args = state;
  int64_t steps = args->steps, states = args->states;
  for (int64_t i = begin; i < end; i++) {
    const T *e = (const T *)args->emitted + i * steps * states;
    const unsigned char *skips = args->skips + i * states;
    T *r = (T *)args->reached + i * (steps + 1) * states;
    for (int64_t s = 0; s < states; s++) r[s] = s < 2 ? 0 : -(T)INFINITY;
    for (int64_t t = 0; t < steps; t++, r += states, e += states) {
      for (int s = 0; s < 2 && s < states; s++)
        r[states + s] = F(lg_ctc_reach)(r + s, e + s, skips + s, s);
#pragma omp simd
      for (int64_t s = 2; s < states; s++)
        r[states + s] = F(lg_ctc_reach)(r + s, e + s, skips + s, 2);
    }
  }
}

LG_INLINE void TYPED(step_back)(const lg_ctc_args *args, int64_t i, int64_t t, bool is_last) {
  int64_t states = args->states, row = (i * args->steps + t) * states, wide_row = row + i * states;
  const T *r = (const T *)args->reached + wide_row, *g = (const T *)args->seeds + wide_row;
  const T *e = (const T *)args->emitted + row;
  const unsigned char *skips = args->skips + i * states;
  T *out = (T *)args->gradients + row, *later = is_last ? out : out + states;
#pragma omp simd
  for (int64_t s = 0; s < states - 2; s++)
    out[s] = F(lg_ctc_slope)(r + s, e + s, skips + s, g + s, later + s, is_last, states, 2);
  for (int64_t s = states > 2 ? states - 2 : 0; s < states; s++)
    out[s] = F(lg_ctc_slope)(r + s, e + s, skips + s, g + s, later + s, is_last, states,
                             (int)(states - 1 - s));
}

static void TYPED(backward)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const lg_ctc_args *args = state;
  for (int64_t i = begin; i < end; i++) {
    TYPED(step_back)(args, i, args->steps - 1, true);
    for (int64_t t = args->steps - 2; t >= 0; t--) TYPED(step_back)(args, i, t, false);
  }
}
