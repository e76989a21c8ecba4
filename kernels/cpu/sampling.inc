// The tasks of sampling.c, for one type.

// Each action gets a loop of its own.
LG_INLINE void TYPED(visit)(const job *j, int action, int64_t batch, int64_t begin, int64_t end,
                            int64_t first, int64_t last) {
  // A copy, which stores to the results cannot change.
  const lg_sampling_args args = j->args;
  if (j->kind == BINS && action != LG_DOT) {
    for (int64_t i = begin; i < end; i++) F(lg_align_bin)(&args, action, batch, i, first, last);
  } else {
    for (int64_t i = begin; i < end; i++) F(lg_sample_point)(&args, action, batch, i, first, last);
  }
}

static void TYPED(read)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const job *j = state;
  int64_t channels = j->args.channels, places = j->args.places;
  // Few enough places that their zeros are still in the cache.
  int64_t together = 1 + 4096 / (channels + 1);
  for (int64_t stop; begin < end; begin = stop) {
    int64_t batch = begin / places;
    stop = lg_imin(lg_imin(end, begin + together), (batch + 1) * places);
    if (j->kind == MAXIMA) {
      for (int64_t i = begin; i < stop; i++) F(lg_search_bin)(&j->args, batch, i, 0, channels);
    } else if (j->action == LG_DOT) {
      TYPED(visit)(j, LG_DOT, batch, begin, stop, 0, channels);
    } else {
      memset((T *)j->args.values + begin * channels, 0, (stop - begin) * channels * sizeof(T));
      TYPED(visit)(j, LG_GATHER, batch, begin, stop, 0, channels);
    }
  }
}

static void TYPED(splat)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const job *j = state;
  int64_t strips = lg_ceil_div(j->args.channels, j->strip), places = j->args.places;
  for (int64_t task = begin; task < end; task++) {
    int64_t batch = task / strips, first = task % strips * j->strip;
    TYPED(visit)(j, LG_SPLAT, batch, batch * places, (batch + 1) * places, first,
                 lg_imin(first + j->strip, j->args.channels));
  }
}

static void TYPED(suppress)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const lg_launch *launch = state;
  double threshold = *(const double *)launch->params;
  int64_t count = LG_SIZE(launch->outputs[0], -1);
  for (int64_t batch = begin; batch < end; batch++) {
    const T *boxes = (const T *)launch->inputs[0]->data + 4 * count * batch;
    const lg_i64 *groups = (const lg_i64 *)launch->inputs[1]->data + count * batch;
    unsigned char *restrict kept = (unsigned char *)launch->outputs[0]->data + count * batch;
    memset(kept, 1, count);
    for (int64_t a = 0; a < count; a++) {
      if (!kept[a]) continue;
      for (int64_t b = a + 1; b < count; b++)
        kept[b] &= !((groups[a] == groups[b]) & F(lg_boxes_overlap)(boxes, count, a, b, threshold));
    }
  }
}
