// Convolution for one type.

static void TYPED(pad_planes)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const images *s = state;
  const T *from = (const T *)s->original + begin * lg_volume(s->sizes);
  for (int64_t plane = begin; plane < end; plane++) {
    T *to = (T *)s->data + plane * s->plane;
    memset(to, 0, s->plane * sizeof(T));
    for (int64_t slice = 0; slice < s->sizes[0]; slice++) {
      T *row = to + flatten(s->padded, s->before[0] + slice, s->before[1], s->before[2]);
      for (int64_t line = 0; line < s->sizes[1]; line++, from += s->sizes[2], row += s->padded[2]) {
        LG_EACH_VECTOR(s->sizes[2], LG_STORE(row + i, LG_LOAD(from + i)));
      }
    }
  }
}

// Pads the source, and finds room for the lists of offsets.
static void TYPED(prepare)(convolution *c, const lg_launch *launch, const lg_array *target,
                           lg_workspace *work) {
  const lg_convolution_params *params = launch->params;
  const lg_array *source = launch->inputs[0];
  images *s = &c->source;
  s->original = s->data = source->data;
  s->count = source->shape[0], s->channels = source->shape[1], s->plane = lg_volume(s->padded);
  if (s->plane != lg_volume(s->sizes)) {
    // An odd number of cache lines, so that channels do not compete for one set.
    s->plane = (lg_ceil_div(s->plane, 64 / sizeof(T)) | 1) * (64 / sizeof(T));
    s->data = lg_workspace_take(work, s->count * s->channels, s->plane, T_DTYPE);
    if (s->data) lg_parallel_for(s->count * s->channels, s->plane, TYPED(pad_planes), s);
  }
  c->groups = params->groups;
  c->inputs = s->channels / c->groups, c->outputs = target->shape[1] / c->groups;
  c->target = target->data;
  c->target_plane = lg_count_elements(target->shape + 2, target->ndim - 2);
  c->width = lg_imin(LG_WHOLE_VECTORS(c->outputs), LG_PANEL_VECTORS * LG_LANES);
  c->panels = lg_ceil_div(c->outputs, c->width);
  c->depth = c->inputs * lg_volume(params->window.taps);
  c->source_positions = lg_workspace_take(work, 1, c->target_plane, LG_INT64);
  c->target_positions = lg_workspace_take(work, 1, c->target_plane, LG_INT64);
  c->source_steps = lg_workspace_take(work, 1, c->depth, LG_INT64);
  c->weight_steps = lg_workspace_take(work, 1, c->depth, LG_INT64);
}

// The weights of `count` target channels, one row for each step of depth, and then their biases.
static void TYPED(pack_weights)(const convolution *c, int64_t group, int64_t channel, int64_t count,
                                T *packed) {
  int64_t group_size = lg_imax(c->inputs * c->input_stride, c->outputs * c->output_stride);
  const T *weight = (const T *)c->weight + group * group_size + channel * c->output_stride;
  if (count < c->width) memset(packed, 0, (c->depth + 1) * c->width * sizeof(T));
  for (int64_t step = 0, run; step < c->depth; step += run) {
    const int64_t *steps = c->weight_steps + step;
    for (run = 1; step + run < c->depth && steps[run] == steps[0] + run;) run++;
    lg_copy_tile(LG_TILE(packed + step * c->width, c->width, 1),
                 LG_TILE(weight + steps[0], 1, c->output_stride), run, count);
  }
  if (!c->bias) return;
  const T *bias = (const T *)c->bias + group * c->outputs + channel;
  memcpy(packed + c->depth * c->width, bias, count * sizeof(T));
}

static void TYPED(store_block)(const convolution *c, const T *block, int64_t first, int64_t rows,
                               int64_t channel, int64_t count) {
  EACH_STRETCH(s, c, first, rows) {
    T *to = (T *)c->target + (s.image * c->groups * c->outputs + channel) * c->target_plane;
    const T *from = block + s.done * c->width;
    if (c->positions == c->target_plane) {
      lg_copy_tile(LG_TILE(to + s.position, 1, c->target_plane), LG_TILE(from, c->width, 1),
                   s.length, count);
      continue;
    }
    const int64_t *positions = c->target_positions + s.position;
    for (int64_t j = 0; j < count; j++, to += c->target_plane) {
      for (int64_t i = 0; i < s.length; i++) to[positions[i]] = from[i * c->width + j];
    }
  }
}

// A task is one block of rows for one panel of channels. Neighbours share their packed weights.
static void TYPED(convolve_blocks)(void *state, int64_t begin, int64_t end, int thread) {
  const convolution *c = state;
  T *block = (T *)c->buffers + thread * (BLOCK_ROWS + c->depth + 1) * c->width;
  T *packed = block + BLOCK_ROWS * c->width;
  int64_t all_rows = c->source.count * c->positions, offsets[BLOCK_ROWS];
  for (int64_t task = begin; task < end; task++) {
    int64_t first = task % c->parts * BLOCK_ROWS, rows = lg_imin(BLOCK_ROWS, all_rows - first);
    int64_t group = task / c->parts / c->panels, channel = task / c->parts % c->panels * c->width;
    int64_t count = lg_imin(c->width, c->outputs - channel);
    if (task == begin || first == 0) TYPED(pack_weights)(c, group, channel, count, packed);
    list_rows(c, group, first, rows, offsets);
    TYPED(lg_gemm_packed)(&(lg_gemm){
        .m = rows, .n = LG_WHOLE_VECTORS(count), .k = c->depth, .a = c->source.data,
        .a_rows = offsets, .a_columns = c->source_steps, .b = packed, .ldb = c->width, .c = block,
        .ldc = c->width, .bias = c->bias ? packed + c->depth * c->width : NULL});
    TYPED(store_block)(c, block, first, rows, group * c->outputs + channel, count);
  }
}

static void TYPED(convolve_phase)(convolution *c, const int64_t *sizes, const int64_t *taps) {
  list_offsets(c, sizes, taps);
  c->parts = lg_ceil_div(c->source.count * c->positions, BLOCK_ROWS);
  int64_t rows = lg_imin(BLOCK_ROWS, c->source.count * c->positions);
  lg_parallel_for(c->groups * c->panels * c->parts, (rows + 8) * c->width * (c->depth + 8) / 8,
                  TYPED(convolve_blocks), c);
}

static bool TYPED(convolve_either_way)(const lg_launch *launch, bool transposed) {
  bool done = false;
  if (!lg_winograd(launch, transposed ? LG_TRANSPOSE : LG_CONVOLVE, &done)) return false;
  if (done) return true;
  const lg_window *w = &((const lg_convolution_params *)launch->params)->window;
  const lg_array *weight = launch->inputs[1];
  int64_t taps = lg_volume(w->taps), filter = weight->shape[1] * taps;
  convolution c = {.weight = weight->data,
                   .bias = launch->input_count > 2 ? launch->inputs[2]->data : NULL,
                   .input_stride = transposed ? filter : taps,
                   .output_stride = transposed ? taps : filter};
  lg_workspace work = {.device = launch->device};
  (transposed ? describe_transposed : describe_forward)(&c, w);
  TYPED(prepare)(&c, launch, launch->outputs[0], &work);
  c.buffers = lg_workspace_take(&work, lg_threads(), (BLOCK_ROWS + c.depth + 1) * c.width, T_DTYPE);
  if (!work.failed && !transposed) TYPED(convolve_phase)(&c, w->grid, w->taps);
  if (!work.failed && transposed) {
    int64_t remainders[LG_AXES];
    for (int i = 0; i < LG_AXES; i++) remainders[i] = lg_imin(w->stride[i], w->image[i]);
    LG_EACH_POSITION(at, remainders) {
      for (int axis = 0; axis < LG_AXES; axis++) c.phases[axis] = transposed_phase(w, axis, at[axis]);
      TYPED(convolve_phase)(&c, w->image, w->taps);
    }
  }
  return lg_workspace_release(&work);
}

static bool TYPED(convolve)(const lg_launch *launch) {
  return TYPED(convolve_either_way)(launch, false);
}

static bool TYPED(convolve_transposed)(const lg_launch *launch) {
  return TYPED(convolve_either_way)(launch, true);
}

// For the weight, rows and depth change places. A task sums one part of the rows for one panel.
static void TYPED(correlate_parts)(void *state, int64_t begin, int64_t end, int thread) {
  const convolution *c = state;
  T *block = (T *)c->buffers + thread * WEIGHT_BLOCK * c->width;
  int64_t all_rows = c->source.count * c->positions, offsets[WEIGHT_BLOCK];
  int64_t blocks = lg_ceil_div(all_rows, WEIGHT_BLOCK), size = c->depth * c->width;
  for (int64_t task = begin; task < end; task++) {
    int64_t part = task % c->parts, group = task / c->parts / c->panels;
    int64_t channel = task / c->parts % c->panels * c->width;
    int64_t count = lg_imin(c->width, c->outputs - channel);
    T *sums = (T *)c->sums + (c->parts > 1 ? task : thread) * size;
    memset(sums, 0, size * sizeof(T));
    if (count < c->width) memset(block, 0, WEIGHT_BLOCK * c->width * sizeof(T));
    channel += group * c->outputs;
    for (int64_t i = blocks * part / c->parts; i < blocks * (part + 1) / c->parts; i++) {
      int64_t first = i * WEIGHT_BLOCK, rows = lg_imin(WEIGHT_BLOCK, all_rows - first);
      EACH_STRETCH(s, c, first, rows) {
        const T *y = (const T *)c->target + (s.image * c->groups * c->outputs + channel) * c->positions;
        lg_copy_tile(LG_TILE(block + s.done * c->width, c->width, 1),
                     LG_TILE(y + s.position, 1, c->positions), s.length, count);
      }
      list_rows(c, group, first, rows, offsets);
      TYPED(lg_gemm_packed)(&(lg_gemm){
          .m = c->depth, .n = LG_WHOLE_VECTORS(count), .k = rows, .a = c->source.data,
          .a_rows = c->source_steps, .a_columns = offsets, .b = block, .ldb = c->width, .c = sums,
          .ldc = c->width, .accumulate = true});
    }
    if (c->parts > 1) continue;
    lg_copy_tile(LG_TILE((T *)c->weight + channel * c->depth, 1, c->depth),
                 LG_TILE(sums, c->width, 1), c->depth, count);
  }
}

static void TYPED(add_parts)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const convolution *c = state;
  int64_t size = c->depth * c->width;
  for (int64_t panel = begin; panel < end; panel++) {
    T *restrict total = (T *)c->sums + panel * c->parts * size;
    for (int64_t part = 1; part < c->parts; part++) {
      for (int64_t i = 0; i < size; i++) total[i] += total[part * size + i];
    }
    int64_t channel = panel % c->panels * c->width;
    T *weight = (T *)c->weight + (panel / c->panels * c->outputs + channel) * c->depth;
    lg_copy_tile(LG_TILE(weight, 1, c->depth), LG_TILE(total, c->width, 1), c->depth,
                 lg_imin(c->width, c->outputs - channel));
  }
}

static bool TYPED(correlate)(const lg_launch *launch) {
  bool done = false;
  if (!lg_winograd(launch, LG_CORRELATE, &done)) return false;
  if (done) return true;
  const lg_window *w = &((const lg_convolution_params *)launch->params)->window;
  convolution c = {.weight = launch->outputs[0]->data};
  lg_workspace work = {.device = launch->device};
  describe_forward(&c, w);
  TYPED(prepare)(&c, launch, launch->inputs[1], &work);
  int64_t panels = c.groups * c.panels, rows = c.source.count * c.target_plane;
  int64_t size = c.depth * c.width;
  // More parts use more threads and round less, but each has sums of its own.
  c.parts = lg_imax(WEIGHT_TASKS / panels, lg_imin(64, rows / (16 * c.depth)) / panels);
  c.parts = lg_imax(1, lg_imin(c.parts, rows / (2 * WEIGHT_BLOCK)));
  c.buffers = lg_workspace_take(&work, lg_threads(), WEIGHT_BLOCK * c.width, T_DTYPE);
  c.sums = lg_workspace_take(&work, c.parts > 1 ? panels * c.parts : lg_threads(), size, T_DTYPE);
  if (!work.failed) {
    list_offsets(&c, w->grid, w->taps);
    lg_parallel_for(panels * c.parts, (rows / c.parts + 8) * (size / 8 + c.width),
                    TYPED(correlate_parts), &c);
    if (c.parts > 1) lg_parallel_for(panels, c.parts * size, TYPED(add_parts), &c);
  }
  return lg_workspace_release(&work);
}
