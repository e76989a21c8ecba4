// Pooling for one type.

// One window of `count` channels, in pixels that lie `pitch` apart. Returns where each maximum is.
LG_INLINE LG_MASK TYPED(pool_window)(const lg_window *w, const span *spans, pool_kind kind, T scale,
                                     T *image, int64_t pitch, T *cell, int count) {
  LG_VECTOR result = kind == SPREAD ? LG_LOAD(cell) * scale
                                    : TYPED(lg_splat)(kind == MAXIMUM ? -LG_INFINITY : 0);
  int64_t first = (spans[0].first * w->image[1] + spans[1].first) * w->image[2] + spans[2].first;
  LG_MASK zero = {0}, where = zero + (TYPED(lg_lane_number))(first + 1);
  EACH_IN_SPAN(slice, spans[0], w->dilation[0]) EACH_IN_SPAN(row, spans[1], w->dilation[1]) {
    EACH_IN_SPAN(column, spans[2], w->dilation[2]) {
      int64_t position = (slice * w->image[1] + row) * w->image[2] + column;
      LG_VECTOR value = LG_LOAD(image + position * pitch);
      if (kind == SPREAD) LG_STORE(image + position * pitch, value + result);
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
  return where;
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
        LG_MASK where = TYPED(pool_window)(&w, spans, kind, scale, image, count, cell, count);
        if (kind == MAXIMUM) LG_STORE(cell + size, (LG_VECTOR)where);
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

// A task is one line of a channels-last grid, or to spread, one strip of a whole image's channels.
LG_INLINE void TYPED(pool_pixels)(const pooling *shared, pool_kind kind, int64_t begin, int64_t end) {
  const pooling p = *shared;
  const lg_window *w = &p.window;
  int64_t lines = w->grid[0] * w->grid[1];
  int64_t tasks = kind == SPREAD ? lg_ceil_div(p.pitch, STRIP) : lines;
  for (int64_t task = begin; task < end; task++) {
    int64_t number = task / tasks, own = task % tasks, channel = kind == SPREAD ? own * STRIP : 0;
    int64_t channels = kind == SPREAD ? lg_imin(STRIP, p.pitch - channel) : p.pitch;
    T *image = (T *)(kind == SPREAD ? p.to : p.from) + number * p.image * p.pitch + channel;
    T *grid = (T *)(kind == SPREAD ? p.from : p.to) + channel;
    for (int64_t at = 0; kind == SPREAD && at < p.image; at++)
      LG_EACH_VECTOR(channels, LG_STORE(image + at * p.pitch + i, (LG_VECTOR){0}));
    for (int64_t line = kind == SPREAD ? 0 : own; line < (kind == SPREAD ? lines : own + 1); line++) {
      span spans[LG_AXES] = {span_of(w, 0, line / w->grid[1]), span_of(w, 1, line % w->grid[1])};
      for (int64_t column = 0; column < w->grid[2]; column++) {
        spans[2] = span_of(w, 2, column);
        int64_t cell = (number * p.grid + line * w->grid[2] + column) * p.pitch;
        LG_EACH_VECTOR(channels, {
          LG_MASK where = TYPED(pool_window)(w, spans, kind, (T)p.scale, image + i, p.pitch, grid + cell + i, count);
          if (kind == SUM && TYPED(lg_sum_lanes)(LG_LOAD(grid + cell + i) * 0) != 0)
            TYPED(pool_window)(w, spans, RESUM, (T)p.scale, image + i, p.pitch, grid + cell + i, count);
          for (int j = 0; kind == MAXIMUM && j < count; j++) p.positions[cell + i + j] = (int32_t)where[j];
        });
      }
    }
  }
}

static bool TYPED(pool)(const lg_launch *launch, pool_kind kind, lg_range_task task) {
  pooling p = describe(launch);
  if (launch->output_count > 1) p.positions = (int32_t *)launch->outputs[1]->data;
  int64_t cost = p.image + p.grid * lg_volume(p.window.taps);
  if (p.pitch > 1) {
    int64_t tasks = kind == SPREAD ? lg_ceil_div(p.pitch, STRIP) : p.grid / p.window.grid[2];
    lg_parallel_for(p.planes / p.pitch * tasks, cost * p.pitch / tasks, task, &p);
    return true;
  }
  p.lanes = lg_imin(LG_LANES, lg_ceil_div(p.planes, lg_threads()));
  lg_workspace work = {.device = launch->device};
  p.buffers = lg_workspace_take(&work, lg_threads() * p.lanes, p.image + 2 * p.grid, T_DTYPE);
  if (p.buffers) lg_parallel_for(lg_ceil_div(p.planes, p.lanes), cost * LG_LANES, task, &p);
  return lg_workspace_release(&work);
}

#define POOL(name, kind)                                                                 \
  static void TYPED(name##_tasks)(void *state, int64_t begin, int64_t end, int thread) { \
    if (((const pooling *)state)->pitch > 1) {                                           \
      TYPED(pool_pixels)(state, kind, begin, end);                                       \
    } else {                                                                             \
      TYPED(pool_planes)(state, kind, begin, end, thread);                               \
    }                                                                                    \
  }                                                                                      \
  static bool TYPED(name)(const lg_launch *launch) {                                     \
    return TYPED(pool)(launch, kind, TYPED(name##_tasks));                               \
  }
POOL(max_pool, MAXIMUM)
POOL(sum_pool, SUM)
POOL(sum_unpool, SPREAD)
#undef POOL

// An item is a plane, or all the planes of a channels-last image.
LG_INLINE void TYPED(unpool_item)(const pooling *p, int64_t item, int64_t pitch) {
  T *image = memset((T *)p->to + item * p->image * pitch, 0, p->image * pitch * sizeof(T));
  for (int64_t cell = item * p->grid * pitch; cell < (item + 1) * p->grid * pitch; cell += pitch) {
    for (int64_t i = 0; i < pitch; i++)
      image[(p->positions[cell + i] - 1) * pitch + i] += ((const T *)p->from)[cell + i];
  }
}

static void TYPED(unpool_items)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const pooling p = *(const pooling *)state;
  for (int64_t item = begin; item < end; item++) {
    if (p.pitch == 1) {
      TYPED(unpool_item)(&p, item, 1);
    } else {
      TYPED(unpool_item)(&p, item, p.pitch);
    }
  }
}

static bool TYPED(max_unpool)(const lg_launch *launch) {
  pooling p = describe(launch);
  p.positions = (int32_t *)launch->inputs[1]->data;
  lg_parallel_for(p.planes / p.pitch, (p.image + 4 * p.grid) * p.pitch, TYPED(unpool_items), &p);
  return true;
}
