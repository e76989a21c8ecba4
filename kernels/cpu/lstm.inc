// The LSTM for one type.

#define PANEL ((int64_t)VECTORS * LG_LANES)

static T *TYPED(row_of)(const lg_array *a, int64_t step, int64_t row) {
  return (T *)a->data + (step * LG_SIZE(a, -2) + row) * LG_SIZE(a, -1);
}

// A row of h or c as a step finds it.
static const T *TYPED(state_before)(const lstm *l, int64_t step, const lg_array *every,
                                    const lg_array *first, int64_t row) {
  step -= l->direction;
  return is_step(l, step) ? TYPED(row_of)(every, step, row) : TYPED(row_of)(first, 0, row);
}

static void TYPED(pack_by_gate)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const lstm *l = state;
  for (int64_t panel = begin; panel < end; panel++) {
    T *packed = (T *)l->packed + panel * l->width * PANEL;
    int64_t unit = panel * LG_LANES, count = lg_imin(LG_LANES, l->width - unit);
    if (count < LG_LANES) memset(packed, 0, l->width * PANEL * sizeof(T));
    for (int gate = 0; gate < GATES; gate++) {
      const T *rows = (const T *)l->weight + (gate * l->width + unit) * l->width;
      lg_copy_tile(LG_TILE(packed + gate * LG_LANES, PANEL, 1), LG_TILE(rows, 1, l->width),
                   l->width, count);
    }
  }
}

static void TYPED(step_forward)(const lstm *l, cells at) {
  const lg_array *every_h = l->outputs[0], *every_c = l->outputs[1];
  _Alignas(64) T sums[BLOCK_ROWS * PANEL], gates[GATES][BLOCK_ROWS * LG_LANES];
  _Alignas(64) T c[BLOCK_ROWS * LG_LANES], h[BLOCK_ROWS * LG_LANES];
  int64_t unit = at.panel * LG_LANES, first = at.first;
  int64_t rows = at.rows, width = l->width;
  int count = (int)lg_imin(LG_LANES, width - unit);
  const T *added = TYPED(row_of)(l->inputs[0], at.step, first) + unit;
  const T *h_before = TYPED(state_before)(l, at.step, every_h, l->inputs[1], first);
  const T *c_before = TYPED(state_before)(l, at.step, every_c, l->inputs[2], first) + unit;
  TYPED(lg_gemm_packed)(&(lg_gemm){
      .m = rows, .n = PANEL, .k = width, .a = h_before, .a_row_stride = width,
      .a_column_stride = 1, .ldb = PANEL, .c = sums, .ldc = PANEL,
      .b = (const T *)l->packed + at.panel * width * PANEL});
  for (int64_t row = 0; row < rows; row++) {
    TYPED(lg_store)(c + row * LG_LANES, LG_LOAD(c_before + row * width));
    for (int gate = 0; gate < GATES; gate++) {
      LG_VECTOR sum = TYPED(lg_load)(sums + row * PANEL + gate * LG_LANES);
      TYPED(lg_store)(gates[gate] + row * LG_LANES,
                      sum + LG_LOAD(added + (row * GATES + gate) * width));
    }
  }
  for (int64_t i = 0; i < rows * LG_LANES; i++) {
    T input = gates[0][i] = F(lg_sigmoid)(gates[0][i]);
    T forget = gates[1][i] = F(lg_sigmoid)(gates[1][i]);
    T candidate = gates[2][i] = F(lg_tanh)(gates[2][i]);
    c[i] = forget * c[i] + input * candidate;
  }
  for (int64_t i = 0; i < rows * LG_LANES; i++) {
    gates[3][i] = F(lg_sigmoid)(gates[3][i]);
    h[i] = gates[3][i] * F(lg_tanh)(c[i]);
  }
  T *h_out = TYPED(row_of)(every_h, at.step, first) + unit;
  T *c_out = TYPED(row_of)(every_c, at.step, first) + unit;
  T *gates_out = TYPED(row_of)(l->outputs[2], at.step, first) + unit;
  for (int64_t row = 0; row < rows; row++) {
    LG_STORE(h_out + row * width, TYPED(lg_load)(h + row * LG_LANES));
    LG_STORE(c_out + row * width, TYPED(lg_load)(c + row * LG_LANES));
    for (int gate = 0; gate < GATES; gate++) {
      LG_STORE(gates_out + (row * GATES + gate) * width,
               TYPED(lg_load)(gates[gate] + row * LG_LANES));
    }
  }
}

static bool TYPED(run_forward)(const lg_launch *launch) {
  lstm l = describe(launch);
  int64_t panels = lg_ceil_div(l.width, LG_LANES);
  lg_workspace work = {.device = launch->device};
  l.packed = lg_workspace_take(&work, panels, l.width * PANEL, T_DTYPE);
  if (!l.packed) return false;
  lg_parallel_for(panels, l.width * PANEL, TYPED(pack_by_gate), &l);
  l.update = TYPED(step_forward), l.panels = panels;
  l.step = l.direction > 0 ? 0 : l.steps - 1, l.stride = l.direction, l.turns = l.steps;
  sweep(&l, sizeof(T));
  return lg_workspace_release(&work);
}

static void TYPED(pack_by_unit)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const lstm *l = state;
  int64_t depth = GATES * l->width;
  for (int64_t panel = begin; panel < end; panel++) {
    T *packed = (T *)l->packed + panel * depth * PANEL;
    int64_t count = lg_imin(PANEL, l->width - panel * PANEL);
    if (count < PANEL) memset(packed, 0, depth * PANEL * sizeof(T));
    const T *columns = (const T *)l->weight + panel * PANEL;
    lg_copy_tile(LG_TILE(packed, PANEL, 1), LG_TILE(columns, l->width, 1), depth, count);
  }
}

// The part of a gradient with any strides that a task reads.
static void TYPED(read_seed)(const lg_array *a, T *to, cells at, int64_t unit, int64_t count) {
  lg_tile all = LG_TILE((T *)a->data + at.step * a->strides[0], a->strides[1], a->strides[2]);
  lg_copy_tile(LG_TILE(to, PANEL, 1), lg_tile_at(all, at.first, unit), at.rows, count);
}

static void TYPED(differentiate_cells)(int64_t count, int64_t width, const T *restrict gates,
                                       const T *restrict c, const T *restrict c_before,
                                       const T *restrict by_h, const T *restrict c_seed,
                                       T *restrict by_c, T *restrict by_gates) {
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    T input = gates[i], forget = gates[width + i], candidate = gates[2 * width + i];
    T output = gates[3 * width + i], squashed = F(lg_tanh)(c[i]);
    T by_cell = by_c[i] + c_seed[i] + by_h[i] * output * (1 - squashed * squashed);
    by_gates[i] = by_cell * candidate * input * (1 - input);
    by_gates[width + i] = by_cell * c_before[i] * forget * (1 - forget);
    by_gates[2 * width + i] = by_cell * input * (1 - candidate * candidate);
    by_gates[3 * width + i] = by_h[i] * squashed * output * (1 - output);
    by_c[i] = by_cell * forget;
  }
}

// Also runs for the step before the first, which gives the gradient of the first h. That of the
// first c carries c's gradient from step to step.
static void TYPED(step_backward)(const lstm *l, cells at) {
  const lg_array *every_c = l->inputs[3], *by_gates = l->outputs[0];
  _Alignas(64) T by_h[BLOCK_ROWS * PANEL], c_seed[BLOCK_ROWS * PANEL];
  int64_t unit = at.panel * PANEL, first = at.first;
  int64_t rows = at.rows, depth = GATES * l->width;
  int64_t count = lg_imin(PANEL, l->width - unit), later = at.step + l->direction;
  if (count < PANEL || !is_step(l, at.step)) memset(by_h, 0, rows * PANEL * sizeof(T));
  if (is_step(l, at.step)) TYPED(read_seed)(l->inputs[0], by_h, at, unit, count);
  if (is_step(l, later)) {
    TYPED(lg_gemm_packed)(&(lg_gemm){
        .m = rows, .n = LG_WHOLE_VECTORS(count), .k = depth,
        .a = TYPED(row_of)(by_gates, later, first), .a_row_stride = depth, .a_column_stride = 1,
        .b = (const T *)l->packed + unit * depth, .ldb = PANEL, .c = by_h, .ldc = PANEL,
        .accumulate = true});
  }
  if (!is_step(l, at.step)) {
    lg_copy_tile(LG_TILE(TYPED(row_of)(l->outputs[1], 0, first) + unit, l->width, 1),
                 LG_TILE(by_h, PANEL, 1), rows, count);
    return;
  }
  TYPED(read_seed)(l->inputs[1], c_seed, at, unit, count);
  for (int64_t i = 0, row = first; i < rows; i++, row++) {
    TYPED(differentiate_cells)(count, l->width, TYPED(row_of)(l->inputs[2], at.step, row) + unit,
                               TYPED(row_of)(every_c, at.step, row) + unit,
                               TYPED(state_before)(l, at.step, every_c, l->inputs[4], row) + unit,
                               by_h + i * PANEL, c_seed + i * PANEL,
                               TYPED(row_of)(l->outputs[2], 0, row) + unit,
                               TYPED(row_of)(by_gates, at.step, row) + unit);
  }
}

static bool TYPED(run_backward)(const lg_launch *launch) {
  lstm l = describe(launch);
  int64_t panels = lg_ceil_div(l.width, PANEL), size = GATES * l.width * PANEL;
  lg_workspace work = {.device = launch->device};
  l.packed = lg_workspace_take(&work, panels, size, T_DTYPE);
  if (!l.packed) return false;
  lg_parallel_for(panels, size, TYPED(pack_by_unit), &l);
  memset(launch->outputs[2]->data, 0, l.batch * l.width * sizeof(T));
  l.update = TYPED(step_backward), l.panels = panels;
  l.step = l.direction > 0 ? l.steps - 1 : 0, l.stride = -l.direction, l.turns = l.steps + 1;
  sweep(&l, sizeof(T));
  return lg_workspace_release(&work);
}

#undef PANEL
