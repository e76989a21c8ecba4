// implicit_gemm.c's loops for one type.

static T *TYPED(weights_of)(const lg_convolution *c, panel at) {
  return (T *)c->weight + at.group * c->group_stride + at.column * c->output_stride;
}

// A row of `width` for each step of depth.
static void TYPED(pack_panel)(const void *state, int64_t index, void *to) {
  const product *p = state;
  const lg_convolution *c = p->c;
  panel at = find_panel(p, index);
  const T *weight = TYPED(weights_of)(c, at);
  int64_t columns = at.columns, taps = p->phase.taps;
  if (columns < p->width) memset(to, 0, p->depth * p->width * sizeof(T));
  if (c->role == LG_CONVOLVE) {
    lg_copy_tile(LG_TILE(to, p->width, 1), LG_TILE(weight, 1, c->output_stride), p->depth, columns);
    return;
  }
  for (int64_t tap = 0; tap < taps; tap++) {
    lg_copy_tile(LG_TILE((T *)to + tap * p->width, taps * p->width, 1),
                 LG_TILE(weight + p->weight_taps[tap], c->input_stride, c->output_stride),
                 c->source.channels, columns);
  }
}

LG_INLINE void TYPED(finish_rows)(const lg_epilogue *e, const T *sums, int64_t stride, int64_t columns,
                                  T *target, const int64_t *offsets, int64_t channel, int rows) {
  LG_EACH_VECTOR(columns, {
    LG_VECTOR values[ROW_UNIT];
    LG_UNROLL for (int row = 0; row < rows; row++) values[row] = LG_LOAD(sums + row * stride + i);
    TYPED(lg_finish)(e, values, offsets, rows, channel + i, count);
    LG_UNROLL for (int row = 0; row < rows; row++) LG_STORE(target + offsets[row] + channel + i, values[row]);
  });
}

// Takes a product, which is still in the first cache, through the epilogue to the target. Its rows
// start at `offsets` there.
static void TYPED(finish_panel)(const lg_convolution *c, const lg_gemm *g, const int64_t *restrict offsets,
                                int64_t channel) {
  const lg_epilogue e = c->epilogue;
  const T *sums = g->c;
  T *target = c->target.data;
  int64_t row = 0, rows = g->m, columns = g->n, stride = g->ldc;
  for (; row + ROW_UNIT <= rows; row += ROW_UNIT)
    TYPED(finish_rows)(&e, sums + row * stride, stride, columns, target, offsets + row, channel, ROW_UNIT);
  for (; row < rows; row++)
    TYPED(finish_rows)(&e, sums + row * stride, stride, columns, target, offsets + row, channel, 1);
}

// Neighbouring tasks share their packed weights.
static void TYPED(convolve_tasks)(void *state, int64_t begin, int64_t end, int thread) {
  const product *p = state;
  const lg_convolution *c = p->c;
  T *block = (T *)p->buffers + thread * p->buffer_size, *slab = block + MAX_ROWS * p->width;
  int64_t panel_size = p->depth * p->width, pitch = c->target.pitch;
  int64_t source_rows[MAX_ROWS], target_rows[MAX_ROWS];
  for (int64_t index = begin; index < end; index++) {
    task t = find_task(p, index);
    int64_t first = part_start(p, t.part, ROW_UNIT), rows = part_start(p, t.part + 1, ROW_UNIT) - first;
    lg_gemm g = windows_of(p, first, rows, source_rows);
    const T *source = g.a;
    lg_cursor row = lg_cursor_at(&p->phase, first);
    for (int64_t i = 0; p->scatters_rows && i < rows; i++, lg_advance(&p->phase, &row))
      target_rows[i] = lg_target_pixel(&p->phase, c->target.sizes, &row) * pitch;
    for (int64_t i = 0; !p->scatters_rows && i < rows; i++) target_rows[i] = (first + i) * pitch;

    for (int64_t number = t.first_panel; number < t.end_panel; number++) {
      panel at = find_panel(p, number);
      int64_t channel = at.target_channel;
      T *packed = p->kept ? (T *)p->kept + number * panel_size
                          : slab + (number - t.first_panel) * panel_size;
      if (!p->kept && (index == begin || t.part == 0)) TYPED(pack_panel)(p, number, packed);
      g.a = source + at.source_channel, g.n = at.columns, g.b = packed, g.ldb = p->width;
      g.bias = c->bias ? (const T *)c->bias + channel : NULL;
      g.c = p->scatters_rows ? block : (T *)c->target.data + first * pitch + channel;
      g.ldc = p->scatters_rows ? p->width : pitch;
      TYPED(lg_gemm_packed)(&g);
      if (p->scatters_rows || lg_has_steps(&c->epilogue)) TYPED(finish_panel)(c, &g, target_rows, channel);
    }
  }
}

static bool TYPED(convolve_phase)(product *p) {
  const lg_convolution *c = p->c;
  lg_workspace work = {.device = c->device};
  cut_into_tasks(p);
  int64_t panel_size = p->depth * p->width, slab = lg_ceil_div(p->panels, p->slabs);
  // A transpose packs different taps for each phase.
  p->kept = lg_keep_packed(c->role == LG_CONVOLVE ? c->kept : NULL, &work, T_DTYPE,
                           p->panels, panel_size, TYPED(pack_panel), p);
  p->buffer_size = MAX_ROWS * p->width + (p->kept ? 0 : slab * panel_size);
  p->buffers = lg_workspace_take(&work, lg_threads(), p->buffer_size, T_DTYPE);
  int64_t cost = (p->phase.rows / p->parts + 8) * slab * p->width * (p->depth + 8) / 8;
  if (!work.failed) lg_parallel_for(p->slabs * p->parts, cost, TYPED(convolve_tasks), p);
  return lg_workspace_release(&work);
}

// ---- The weight's gradient, in which rows and depth change places

static void TYPED(store_gradient)(const product *p, int64_t index, const T *sums) {
  panel at = find_panel(p, index);
  lg_copy_tile(LG_TILE(TYPED(weights_of)(p->c, at), 1, p->depth), LG_TILE(sums, p->width, 1), p->depth, at.columns);
}

static void TYPED(correlate_tasks)(void *state, int64_t begin, int64_t end, int thread) {
  const product *p = state;
  const lg_convolution *c = p->c;
  T *block = (T *)p->buffers + thread * p->buffer_size;
  int64_t panel_size = p->depth * p->width, pitch = c->target.pitch, offsets[WEIGHT_BLOCK];
  memset(block, 0, WEIGHT_BLOCK * p->width * sizeof(T));
  for (int64_t index = begin; index < end; index++) {
    task t = find_task(p, index);
    T *sums = p->parts > 1 ? (T *)p->sums + (t.part * p->panels + t.first_panel) * panel_size
                           : block + WEIGHT_BLOCK * p->width;
    int64_t start = part_start(p, t.part, 1), stop = part_start(p, t.part + 1, 1);
    for (int64_t first = start; first < stop; first += WEIGHT_BLOCK) {
      lg_gemm windows = windows_of(p, first, lg_imin(WEIGHT_BLOCK, stop - first), offsets);
      lg_gemm g = {.m = p->depth, .k = windows.m, .a_rows = windows.a_columns,
                   .a_columns = windows.a_rows, .a_row_stride = 1, .a_column_stride = p->pitch,
                   .ldc = p->width, .accumulate = first > start};
      const T *y = (const T *)c->target.data + first * pitch;
      for (int64_t number = t.first_panel; number < t.end_panel; number++) {
        panel at = find_panel(p, number);
        int64_t columns = at.columns;
        g.a = (const T *)windows.a + at.source_channel, g.b = y + at.target_channel, g.ldb = pitch;
        // Its rows must be whole vectors, and not compete for a few cache sets.
        if (columns % LG_LANES || pitch * sizeof(T) % 512 == 0) {
          lg_copy_tile(LG_TILE(block, p->width, 1), LG_TILE(g.b, pitch, 1), g.k, columns);
          g.b = block, g.ldb = p->width;
        }
        g.n = LG_WHOLE_VECTORS(columns), g.c = sums + (number - t.first_panel) * panel_size;
        TYPED(lg_gemm_packed)(&g);
      }
    }
    for (int64_t i = 0; p->parts == 1 && i < t.end_panel - t.first_panel; i++)
      TYPED(store_gradient)(p, t.first_panel + i, sums + i * panel_size);
  }
}

static void TYPED(add_parts)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const product *p = state;
  int64_t panel_size = p->depth * p->width;
  for (int64_t index = begin; index < end; index++) {
    T *total = (T *)p->sums + index * panel_size;
    int64_t columns = LG_WHOLE_VECTORS(find_panel(p, index).columns);
    for (int64_t part = 1; part < p->parts; part++) {
      const T *sums = total + part * p->panels * panel_size;
      for (int64_t row = 0; row < panel_size; row += p->width) {
        for (int64_t i = row; i < row + columns; i += LG_LANES)
          TYPED(lg_store)(total + i, TYPED(lg_load)(total + i) + TYPED(lg_load)(sums + i));
      }
    }
    TYPED(store_gradient)(p, index, total);
  }
}

static bool TYPED(correlate_phase)(product *p) {
  lg_workspace work = {.device = p->c->device};
  cut_sum_into_tasks(p);
  int64_t panel_size = p->depth * p->width;
  int64_t slab_size = lg_ceil_div(p->panels, p->slabs) * panel_size;
  p->buffer_size = WEIGHT_BLOCK * p->width + (p->parts > 1 ? 0 : slab_size);
  p->buffers = lg_workspace_take(&work, lg_threads(), p->buffer_size, T_DTYPE);
  if (p->parts > 1) p->sums = lg_workspace_take(&work, p->parts * p->panels, panel_size, T_DTYPE);
  if (!work.failed) {
    lg_parallel_for(p->slabs * p->parts, (p->phase.rows / p->parts + 8) * (slab_size / 8 + p->width),
                    TYPED(correlate_tasks), p);
    if (p->parts > 1) lg_parallel_for(p->panels, p->parts * panel_size, TYPED(add_parts), p);
  }
  return lg_workspace_release(&work);
}

static void TYPED(run)(product *p, lg_workspace *work) {
  const lg_convolution *c = p->c;
  p->width = lg_imin(LG_WHOLE_VECTORS(c->target.channels), (int64_t)LG_PANEL_VECTORS * LG_LANES);
  p->group_panels = lg_ceil_div(c->target.channels, p->width);
  p->panels = c->groups * p->group_panels;
  for (int64_t i = 0; !work->failed && lg_find_phase(c, i, &p->phase); i++) {
    list_steps(p);
    work->failed = !(c->role == LG_CORRELATE ? TYPED(correlate_phase) : TYPED(convolve_phase))(p);
  }
}
