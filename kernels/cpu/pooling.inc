// Pooling for one type.

// One window of `count` interleaved images.
LG_INLINE void TYPED(pool_window)(const lg_window *w, const span *spans, pool_kind kind,
                                         T scale, T *image, T *cell, T *chosen, int count) {
  LG_VECTOR result = kind == SPREAD ? LG_LOAD(cell) * scale
                                    : TYPED(lg_splat)(kind == MAXIMUM ? -LG_INFINITY : 0);
  int64_t first = (spans[0].first * w->image[1] + spans[1].first) * w->image[2] + spans[2].first;
  LG_MASK zero = {0}, where = zero + (TYPED(lg_lane_number))(first + 1);
  EACH_IN_SPAN(slice, spans[0], w->dilation[0]) EACH_IN_SPAN(row, spans[1], w->dilation[1]) {
    EACH_IN_SPAN(column, spans[2], w->dilation[2]) {
      int64_t position = (slice * w->image[1] + row) * w->image[2] + column;
      LG_VECTOR value = LG_LOAD(image + position * count);
      if (kind == SPREAD) LG_STORE(image + position * count, value + result);
      if (kind == SUM) result += value;
      if (kind == RESUM) result += value * scale;
      if (kind != MAXIMUM) continue;
      // NOLINTNEXTLINE(misc-redundant-expression): this finds NaN
      LG_MASK stays = (value <= result) | (result != result);
      result = (LG_VECTOR)LG_SELECT(stays, result, value);
      where = LG_SELECT(stays, where, zero + (TYPED(lg_lane_number))(position + 1));
    }
  }
  if (kind == RESUM) result = (LG_VECTOR)LG_SELECT(LG_LOAD(cell) * 0 == 0, LG_LOAD(cell), result);
  if (kind != SPREAD) LG_STORE(cell, kind == SUM ? result * scale : result);
  if (kind == MAXIMUM) LG_STORE(chosen, (LG_VECTOR)where);
}

LG_INLINE void TYPED(pool_windows)(const pooling *p, pool_kind kind, T *image, T *cell,
                                          int count) {
  const lg_window w = p->window;
  const T scale = (T)p->scale;
  const int64_t size = p->grid * count;
  span spans[LG_AXES];
  for (int64_t slice = 0; slice < w.grid[0]; slice++) {
    spans[0] = span_of(&w, 0, slice);
    for (int64_t row = 0; row < w.grid[1]; row++) {
      spans[1] = span_of(&w, 1, row);
      for (int64_t column = 0; column < w.grid[2]; column++, cell += count) {
        spans[2] = span_of(&w, 2, column);
        TYPED(pool_window)(&w, spans, kind, scale, image, cell, cell + size, count);
      }
    }
  }
}

LG_INLINE void TYPED(pool_planes)(const pooling *p, pool_kind kind, int64_t begin,
                                         int64_t end, int thread) {
  T *image = (T *)p->buffers + thread * (p->image + 2 * p->grid) * p->lanes;
  T *grid = image + p->image * p->lanes;
  T *read = kind == SPREAD ? grid : image, *written = kind == SPREAD ? image : grid;
  int64_t reads = kind == SPREAD ? p->grid : p->image, writes = p->grid + p->image - reads;
  for (int64_t plane = begin * p->lanes; plane < lg_imin(end * p->lanes, p->planes);
       plane += p->lanes) {
    int count = (int)lg_imin(p->lanes, p->planes - plane);
    lg_copy_tile(LG_TILE(read, count, 1), LG_TILE((const T *)p->from + plane * reads, 1, reads),
                 reads, count);
    if (kind == SPREAD) memset(image, 0, p->image * count * sizeof(T));
    if (count == LG_LANES) {
      TYPED(pool_windows)(p, kind, image, grid, LG_LANES);
    } else {
      TYPED(pool_windows)(p, kind, image, grid, count);
    }
    int overflows = 0;
    for (int64_t i = 0; kind == SUM && i < writes * count; i++) overflows |= grid[i] * 0 != 0;
    if (overflows) TYPED(pool_windows)(p, RESUM, image, grid, count);
    lg_copy_tile(LG_TILE((T *)p->to + plane * writes, 1, writes), LG_TILE(written, count, 1), writes,
                 count);
    if (kind != MAXIMUM) continue;
    lg_tile chosen = {grid + p->grid * count, sizeof(T) == 4 ? LG_INT32 : LG_INT64, count, 1};
    lg_copy_tile((lg_tile){p->positions + plane * p->grid, LG_INT32, 1, p->grid}, chosen, p->grid,
                 count);
  }
}

static bool TYPED(pool)(const lg_launch *launch, lg_range_task task) {
  pooling p = describe(launch, launch->inputs[0]);
  if (launch->output_count > 1) p.positions = (int32_t *)launch->outputs[1]->data;
  p.lanes = lg_imin(LG_LANES, lg_ceil_div(p.planes, lg_threads()));
  lg_workspace work = {.device = launch->device};
  p.buffers = lg_workspace_take(&work, lg_threads() * p.lanes, p.image + 2 * p.grid, T_DTYPE);
  int64_t cost = (p.image + p.grid * lg_volume(p.window.taps)) * LG_LANES;
  if (p.buffers) lg_parallel_for(lg_ceil_div(p.planes, p.lanes), cost, task, &p);
  return lg_workspace_release(&work);
}

#define POOL(name, kind)                                                                  \
  static void TYPED(name##_planes)(void *state, int64_t begin, int64_t end, int thread) { \
    TYPED(pool_planes)(state, kind, begin, end, thread);                                  \
  }                                                                                       \
  static bool TYPED(name)(const lg_launch *launch) {                                      \
    return TYPED(pool)(launch, TYPED(name##_planes));                                     \
  }
POOL(max_pool, MAXIMUM)
POOL(sum_pool, SUM)
POOL(sum_unpool, SPREAD)
#undef POOL

static void TYPED(max_unpool_planes)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const pooling p = *(const pooling *)state;
  for (int64_t plane = begin; plane < end; plane++) {
    T *image = memset((T *)p.to + plane * p.image, 0, p.image * sizeof(T));
    for (int64_t i = plane * p.grid; i < (plane + 1) * p.grid; i++) {
      image[p.positions[i] - 1] += ((const T *)p.from)[i];
    }
  }
}

static bool TYPED(max_unpool)(const lg_launch *launch) {
  pooling p = describe(launch, launch->outputs[0]);
  p.positions = (int32_t *)launch->inputs[1]->data;
  lg_parallel_for(p.planes, p.image + 4 * p.grid, TYPED(max_unpool_planes), &p);
  return true;
}
