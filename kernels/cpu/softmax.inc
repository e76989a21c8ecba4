// softmax.c's loops for one float type. A value for each lane is an array of LANES; for a single
// long distribution they are all the same.

#define EACH_ELEMENT(d, i, j)                               \
  for (int64_t i = 0; i < (d)->rows * LANES; i += LANES) \
    LG_SIMD for (int j = 0; j < LANES; j++)

static lg_tile TYPED(panel_tile)(const distributions *d, T *panel) {
  return (lg_tile){panel, T_DTYPE, d->side_by_side ? LANES : 1, 1};
}

static void TYPED(load_panel)(const distributions *d, const group *g, int array, T *panel,
                              T padding) {
  if (d->side_by_side && g->width < LANES) {
    memset(panel, 0, d->rows * LANES * sizeof(T));
  } else if (d->rows) {
    for (int j = 0; j < LANES; j++) panel[(d->rows - 1) * LANES + j] = padding;
  }
  lg_copy_tile(TYPED(panel_tile)(d, panel), tile_of(d, g, array), d->length, g->width);
}

static void TYPED(store_panel)(const distributions *d, const group *g, T *panel) {
  lg_copy_tile(tile_of(d, g, 1), TYPED(panel_tile)(d, panel), d->length, g->width);
}

LG_INLINE void TYPED(finish_sums)(const distributions *d, T *totals, double *sums) {
  if (!d->side_by_side) {
    LG_UNROLL for (int half = LANES / 2; half > 0; half /= 2) {
      for (int j = 0; j < half; j++) sums[j] += sums[j + half];
    }
  }
  for (int j = 0; j < LANES; j++) totals[j] = (T)sums[d->side_by_side ? j : 0];
}

// A NaN is passed over here, and spoils the sum that follows.
LG_INLINE void TYPED(find_largest)(const distributions *d, T *largest, const T *x) {
  for (int j = 0; j < LANES; j++) largest[j] = -INFINITY;
  EACH_ELEMENT(d, i, j) largest[j] = x[i + j] > largest[j] ? x[i + j] : largest[j];
  if (d->side_by_side) return;
  T top = largest[0];
  for (int j = 1; j < LANES; j++) top = largest[j] > top ? largest[j] : top;
  for (int j = 0; j < LANES; j++) largest[j] = top;
}

// Subtracts each distribution's largest element, and sums the exponentials. These replace the
// differences if `keeps_powers`.
static void TYPED(exponentiate)(const distributions *d, T *totals, T *x, bool keeps_powers) {
  T largest[LANES];
  double sums[LANES] = {0};
  TYPED(find_largest)(d, largest, x);
  // GCC vectorises neither a choice of what to store, nor exp in a loop that also widens.
  for (int64_t i = 0; i < d->rows * LANES; i += LANES) {
    T powers[LANES];
    LG_SIMD for (int j = 0; j < LANES; j++) powers[j] = F(lg_exp)(x[i + j] -= largest[j]);
    LG_SIMD for (int j = 0; j < LANES; j++) sums[j] += powers[j];
    if (keeps_powers) memcpy(x + i, powers, sizeof powers);
  }
  TYPED(finish_sums)(d, totals, sums);
}

static void TYPED(softmax)(void *state, int64_t begin, int64_t end, int thread) {
  const distributions *d = state;
  T *restrict x = lg_share(&d->scratch, thread), totals[LANES];
  for (int64_t index = begin; index < end; index++) {
    group g;
    g.width = lg_lanes_find(&d->lanes, index, g.offsets);
    TYPED(load_panel)(d, &g, 0, x, -INFINITY);
    TYPED(exponentiate)(d, totals, x, !d->log);
    if (d->log) {
      LG_SIMD for (int j = 0; j < LANES; j++) totals[j] = F(lg_log)(totals[j]);
      EACH_ELEMENT(d, i, j) x[i + j] -= totals[j];
    } else {
      LG_SIMD for (int j = 0; j < LANES; j++) totals[j] = 1 / totals[j];
      EACH_ELEMENT(d, i, j) x[i + j] *= totals[j];
    }
    TYPED(store_panel)(d, &g, x);
  }
}

static void TYPED(softmax_gradient)(void *state, int64_t begin, int64_t end, int thread) {
  const distributions *d = state;
  T *y = lg_share(&d->scratch, thread), *gradient = y + d->rows * LANES, totals[LANES];
  for (int64_t index = begin; index < end; index++) {
    group g;
    g.width = lg_lanes_find(&d->lanes, index, g.offsets);
    TYPED(load_panel)(d, &g, 0, y, 0);
    TYPED(load_panel)(d, &g, 2, gradient, 0);
    double sums[LANES] = {0};
    if (d->log) {
      EACH_ELEMENT(d, i, j) sums[j] += gradient[i + j];
      TYPED(finish_sums)(d, totals, sums);
      EACH_ELEMENT(d, i, j) y[i + j] = gradient[i + j] - F(lg_exp)(y[i + j]) * totals[j];
    } else {
      EACH_ELEMENT(d, i, j) sums[j] += gradient[i + j] * y[i + j];
      TYPED(finish_sums)(d, totals, sums);
      EACH_ELEMENT(d, i, j) y[i + j] *= gradient[i + j] - totals[j];
    }
    TYPED(store_panel)(d, &g, y);
  }
}

// The logits are row-major, so a group's labels are adjacent.
static void TYPED(cross_entropy)(void *state, int64_t begin, int64_t end, int thread) {
  const distributions *d = state;
  T *x = lg_share(&d->scratch, thread), losses[LANES], sums_of_all[LANES];
  T smoothing = (T)d->params->smoothing;
  for (int64_t index = begin; index < end; index++) {
    group g;
    g.width = lg_lanes_find(&d->lanes, index, g.offsets);
    TYPED(load_panel)(d, &g, 0, x, -INFINITY);
    TYPED(exponentiate)(d, losses, x, false);
    LG_SIMD for (int j = 0; j < LANES; j++) losses[j] = F(lg_log)(losses[j]);
    if (smoothing != 0) {
      double sums[LANES] = {0};
      for (int64_t i = place_of(d, d->length, 0); i < d->rows * LANES; i++) x[i] = 0;
      EACH_ELEMENT(d, i, j) sums[j] += x[i + j];
      TYPED(finish_sums)(d, sums_of_all, sums);
      for (int j = 0; j < LANES; j++) losses[j] -= smoothing * sums_of_all[j] / (T)d->length;
    }
    int64_t first = index * d->lanes.width;
    for (int64_t j = 0; j < g.width; j++) {
      int64_t label = d->labels[first + j];
      losses[j] = is_ignored(d, label) ? 0 : losses[j] - (1 - smoothing) * x[place_of(d, label - 1, j)];
    }
    lg_dtype dtype = d->per_label->dtype;
    lg_convert(lg_element(d->per_label->data, dtype, first), dtype, 1, losses, T_DTYPE, 1, g.width);
  }
}

static void TYPED(cross_entropy_gradient)(void *state, int64_t begin, int64_t end, int thread) {
  const distributions *d = state;
  T *x = lg_share(&d->scratch, thread), totals[LANES], weights[LANES] = {0};
  T smoothing = (T)d->params->smoothing, spread = smoothing / (T)d->length;
  for (int64_t index = begin; index < end; index++) {
    group g;
    g.width = lg_lanes_find(&d->lanes, index, g.offsets);
    int64_t first = index * d->lanes.width;
    lg_dtype dtype = d->per_label->dtype;
    lg_convert(weights, T_DTYPE, 1, lg_element(d->per_label->data, dtype, first), dtype,
               d->side_by_side, d->side_by_side ? g.width : LANES);
    TYPED(load_panel)(d, &g, 0, x, -INFINITY);
    TYPED(exponentiate)(d, totals, x, true);
    LG_SIMD for (int j = 0; j < LANES; j++) totals[j] = weights[j] / totals[j];
    EACH_ELEMENT(d, i, j) x[i + j] = x[i + j] * totals[j] - spread * weights[j];
    for (int64_t j = 0; j < g.width; j++) {
      int64_t label = d->labels[first + j];
      if (is_ignored(d, label)) {
        for (int64_t i = 0; i < d->length; i++) x[place_of(d, i, j)] = 0;
      } else {
        x[place_of(d, label - 1, j)] -= (1 - smoothing) * weights[j];
      }
    }
    TYPED(store_panel)(d, &g, x);
  }
}

#undef EACH_ELEMENT
