// running_extreme.c's loops for one compute type.

LG_INLINE bool TYPED(is_record)(T x, T best, bool largest) {
  return (largest ? x >= best : x <= best) | (TYPED(lg_scalar_isnan)(x) != 0);
}

LG_INLINE void TYPED(follow)(const running *r, int64_t first, int64_t width, bool largest) {
  const T *x = (const T *)r->launch->inputs[0]->data + first;
  T *y = (T *)r->launch->outputs[0]->data + first;
  int64_t *at = (int64_t *)r->launch->outputs[1]->data + first;
  int64_t inner = r->inner, length = r->length;
  if (inner == 1) {
    T best = x[0];
    for (int64_t i = 0, latest = 1; i < length; i++) {
      if (TYPED(is_record)(x[i], best, largest)) best = x[i], latest = i + 1;
      y[i] = best, at[i] = latest;
    }
    return;
  }
  for (int64_t j = 0; j < width; j++) y[j] = x[j], at[j] = 1;
  for (int64_t i = 2; i <= length; i++) {
    x += inner, y += inner, at += inner;
    for (int64_t j = 0; j < width; j++) {
      T best = y[j - inner];
      int64_t latest = at[j - inner];
      bool is_record = TYPED(is_record)(x[j], best, largest);
      y[j] = is_record ? x[j] : best, at[j] = is_record ? i : latest;
    }
  }
}

static void TYPED(follow_strips)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const running *r = state;
  for (int64_t task = begin; task < end; task++) {
    int64_t lane = task % r->strips * WIDTH, width = lg_imin(WIDTH, r->inner - lane);
    int64_t first = task / r->strips * r->length * r->inner + lane;
    if (r->largest) {
      TYPED(follow)(r, first, width, true);
    } else {
      TYPED(follow)(r, first, width, false);
    }
  }
}
