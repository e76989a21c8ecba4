// depthwise.c's loops for one type.

// What tap `i` of pixel `p` reads.
#define SOURCE(i, p) (inside ? sources[p] + reaches[i] : (const T *)pointers[(i) * PIXELS + (p)] + channel)
#define EACH_PIXEL LG_UNROLL for (int p = 0; p < PIXELS; p++)
#define EACH_VECTOR LG_UNROLL for (int64_t v = 0; v < vectors; v++)

// `vectors` of channels from `channel`, each of `count` lanes.
LG_INLINE void TYPED(convolve_channels)(const depthwise *d, const tile *t, const void **pointers,
                                        bool inside, int64_t channel, int vectors, int count) {
  const lg_convolution *c = d->c;
  const T *sources[PIXELS], *weights = (const T *)d->weights + channel;
  const int64_t *reaches = d->reaches, *weight_rows = d->weight_rows;
  LG_VECTOR sums[VECTORS][PIXELS];
  EACH_VECTOR {
    LG_VECTOR bias = c->bias ? LG_LOAD((const T *)c->bias + channel + v * LG_LANES) : (LG_VECTOR){0};
    EACH_PIXEL sums[v][p] = bias;
  }
  if (inside) EACH_PIXEL sources[p] = (const T *)c->source.data + t->sources[p] + channel;
  _Pragma("GCC unroll 3") for (int64_t i = 0, taps = d->phase.taps; i < taps; i++) {
    EACH_VECTOR {
      LG_VECTOR weight = TYPED(lg_load)(weights + weight_rows[i] + v * LG_LANES);
      EACH_PIXEL {
        sums[v][p] = TYPED(lg_multiply_add)(LG_LOAD(SOURCE(i, p) + v * LG_LANES), weight, sums[v][p]);
      }
    }
  }
  EACH_VECTOR TYPED(lg_finish)(&c->epilogue, sums[v], t->targets, PIXELS, channel + v * LG_LANES, count);
  T *target = (T *)c->target.data + channel;
  EACH_PIXEL {
    if (inside || t->targets[p] >= 0) EACH_VECTOR LG_STORE(target + t->targets[p] + v * LG_LANES, sums[v][p]);
  }
}

// The same for the weight's gradient, which it adds to `sums`.
LG_INLINE void TYPED(correlate_channels)(const depthwise *d, const tile *t, const void **pointers,
                                         bool inside, int64_t channel, int vectors, int count,
                                         T *sums) {
  const T *sources[PIXELS], *target = (const T *)d->c->target.data + channel;
  const int64_t *reaches = d->reaches;
  LG_VECTOR seeds[PIXELS][VECTORS];
  EACH_PIXEL EACH_VECTOR {
    seeds[p][v] = inside || t->targets[p] >= 0 ? LG_LOAD(target + t->targets[p] + v * LG_LANES) : (LG_VECTOR){0};
  }
  if (inside) EACH_PIXEL sources[p] = (const T *)d->c->source.data + t->sources[p] + channel;
  sums += channel;
  for (int64_t i = 0, taps = d->phase.taps, width = d->width; i < taps; i++, sums += width) {
    EACH_VECTOR {
      LG_VECTOR sum = TYPED(lg_load)(sums + v * LG_LANES);
      EACH_PIXEL sum = TYPED(lg_multiply_add)(LG_LOAD(SOURCE(i, p) + v * LG_LANES), seeds[p][v], sum);
      TYPED(lg_store)(sums + v * LG_LANES, sum);
    }
  }
}

#undef SOURCE
#undef EACH_PIXEL
#undef EACH_VECTOR

LG_INLINE void TYPED(run_channels)(const depthwise *d, const tile *t, const void **pointers,
                                   bool inside, int64_t channel, int vectors, int count,
                                   bool correlates, T *sums) {
  if (correlates) {
    TYPED(correlate_channels)(d, t, pointers, inside, channel, vectors, count, sums);
  } else {
    TYPED(convolve_channels)(d, t, pointers, inside, channel, vectors, count);
  }
}

LG_INLINE void TYPED(run_tile)(const depthwise *d, const tile *t, const void **pointers, bool inside,
                               bool correlates, T *sums) {
  int64_t channel = 0, step = (int64_t)VECTORS * LG_LANES;
  for (; channel + step <= d->channels; channel += step)
    TYPED(run_channels)(d, t, pointers, inside, channel, VECTORS, LG_LANES, correlates, sums);
  LG_EACH_VECTOR(d->channels - channel,
                 TYPED(run_channels)(d, t, pointers, inside, channel + i, 1, count, correlates, sums));
}

LG_INLINE void TYPED(run_rows)(const depthwise *shared, int64_t begin, int64_t end, int thread,
                               bool correlates, T *sums) {
  // Copies, which the compiler knows that no store changes.
  const lg_convolution c = *shared->c;
  depthwise d = *shared;
  d.c = &c;
  const void **pointers = d.pointers + thread * pointers_per_thread(&d);
  lg_cursor row = lg_cursor_at(&d.phase, begin);
  for (int64_t left = end - begin; left > 0; left -= PIXELS) {
    tile t = next_tile(&d, &row, left, sizeof(T), pointers);
    if (t.is_inside) {
      TYPED(run_tile)(&d, &t, pointers, true, correlates, sums);
    } else {
      TYPED(run_tile)(&d, &t, pointers, false, correlates, sums);
    }
  }
}

static void TYPED(convolve_bands)(void *state, int64_t begin, int64_t end, int thread) {
  const phases *all = state;
  for (int64_t band = begin, bands = all->count > 1 ? 1 : end - begin; band < end; band += bands) {
    for (const depthwise *d = all->each; d < all->each + all->count; d++) {
      int64_t rows = d->phase.rows;
      TYPED(run_rows)(d, rows * band / all->bands, rows * (band + bands) / all->bands, thread, false, NULL);
    }
  }
}

static void TYPED(convolve)(depthwise d) {
  phases all;
  for (int64_t first = 0;; first += BATCH_PHASES) {
    int64_t rows = 0, cost = 0;
    for (all.count = 0; all.count < BATCH_PHASES && lg_find_phase(d.c, first + all.count, &d.phase);) {
      list_taps(&d);
      all.each[all.count++] = d;
      rows += d.phase.rows, cost += d.phase.rows * d.width * (d.phase.taps + 4) / 4;
      // No tap belongs to two phases.
      d.taps += d.phase.taps, d.reaches += d.phase.taps, d.weight_rows += d.phase.taps;
    }
    if (all.count == 0) return;
    all.bands = lg_ceil_div(lg_ceil_div(rows * d.width * (int64_t)sizeof(T), BAND_BYTES), lg_threads()) * lg_threads();
    lg_parallel_for(all.bands, cost / all.bands, TYPED(convolve_bands), &all);
  }
}

static void TYPED(correlate_parts)(void *state, int64_t begin, int64_t end, int thread) {
  const depthwise *d = state;
  int64_t size = d->phase.taps * d->width, rows = d->phase.rows;
  for (int64_t part = begin; part < end; part++) {
    T *sums = memset((T *)d->sums + part * size, 0, size * sizeof(T));
    TYPED(run_rows)(d, rows * part / d->parts, rows * (part + 1) / d->parts, thread, true, sums);
  }
}

static void TYPED(correlate)(depthwise *d, lg_workspace *work) {
  lg_find_phase(d->c, 0, &d->phase);
  list_taps(d);
  int64_t taps = d->phase.taps, size = taps * d->width;
  d->parts = lg_imax(1, lg_imin(MAX_PARTS, d->phase.rows / PART_ROWS));
  if (d->parts > 2) d->parts -= d->parts % 2;
  T *sums = d->sums = lg_workspace_take(work, d->parts, size, T_DTYPE);
  if (!sums) return;
  lg_parallel_for(d->parts, d->phase.rows / d->parts * size / 4, TYPED(correlate_parts), d);
  for (int64_t part = 1; part < d->parts; part++) {
    LG_SIMD for (int64_t i = 0; i < size; i++) sums[i] += sums[part * size + i];
  }
  lg_copy_tile(LG_TILE(d->c->weight, 1, taps), LG_TILE(sums, d->width, 1), taps, d->channels);
}

static void TYPED(pack_filters)(const void *state, int64_t index, void *to) {
  (void)index;
  const depthwise *d = state;
  int64_t taps = lg_volume(d->c->window->taps);
  if (d->width > d->channels) memset(to, 0, taps * d->width * sizeof(T));
  lg_copy_tile(LG_TILE(to, d->width, 1), LG_TILE(d->c->weight, 1, taps), taps, d->channels);
}

static void TYPED(run)(depthwise *d, lg_workspace *work) {
  const lg_convolution *c = d->c;
  d->width = LG_WHOLE_VECTORS(d->channels);
  int64_t taps = lg_volume(c->window->taps);
  d->weights = lg_keep_packed(c->kept, work, T_DTYPE, 1, taps * d->width, TYPED(pack_filters), d);
  bool packs = !d->weights && c->role != LG_CORRELATE;
  T *zeros = lg_workspace_take(work, packs ? taps + 1 : 1, d->width, T_DTYPE);
  if (!zeros) return;
  d->zeros = memset(zeros, 0, d->width * sizeof(T));
  if (packs) TYPED(pack_filters)(d, 0, zeros + d->width), d->weights = zeros + d->width;
  if (c->role == LG_CORRELATE) {
    TYPED(correlate)(d, work);
  } else {
    TYPED(convolve)(*d);
  }
}
