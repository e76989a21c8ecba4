// scan.c's loops for one compute type.

LG_INLINE LG_WIDE TYPED(advance)(recurrence kind, LG_WIDE carry, LG_WIDE x, LG_WIDE factor) {
#if T_IS_FLOAT
  if (kind == LINEAR) return factor * carry + x;
  if (kind == ABSORBING) return lg_times(factor, carry) + x;
  if (kind == LOG_SUM) return log_add_exp(carry, x);
  if (kind == MAXIMUM) return lg_scalar_maximum_f64(carry, x);
#endif
  (void)factor;
  if (kind == MAXIMUM) return LG_WIDE_F(lg_at_least)(x, carry);
  return kind == SUM ? LG_WIDE_F(lg_add)(carry, x) : LG_WIDE_F(lg_mul)(carry, x);
}

// The tiles hold T, with adjacent lanes.
LG_INLINE void TYPED(advance_lanes)(recurrence kind, const steps *s, LG_WIDE *restrict carries,
                                    int64_t width) {
  T *y = s->y.data;
  const T *x = s->x.data, *factors = s->factors.data;
  int64_t y_stride = s->y.row_stride, x_stride = s->x.row_stride, stride = s->factors.row_stride;
  for (int64_t left = s->count; left > 0; left--, y += y_stride, x += x_stride, factors += stride) {
    LG_SIMD for (int64_t j = 0; j < width; j++) {
      carries[j] = TYPED(advance)(kind, carries[j], x[j], has_factors(kind) ? factors[j] : 0);
      y[j] = (T)carries[j];
    }
  }
}

// At these two widths the carries stay in registers.
LG_INLINE void TYPED(advance_tile_by)(recurrence kind, const steps *s, LG_WIDE *carries) {
  LG_WIDE held[NARROW];
  if (s->width == NARROW) {
    memcpy(held, carries, sizeof held);
    TYPED(advance_lanes)(kind, s, held, NARROW);
    memcpy(carries, held, sizeof held);
  } else if (s->width == 1) {
    TYPED(advance_lanes)(kind, s, carries, 1);
  } else {
    TYPED(advance_lanes)(kind, s, carries, s->width);
  }
}

static void TYPED(advance_tile)(const steps *s, LG_WIDE *carries) {
  switch (s->kind) {
#if T_IS_FLOAT
    case LINEAR: TYPED(advance_tile_by)(LINEAR, s, carries); break;
    case ABSORBING: TYPED(advance_tile_by)(ABSORBING, s, carries); break;
    case LOG_SUM: TYPED(advance_lanes)(LOG_SUM, s, carries, s->width); break;
#endif
    case MAXIMUM: TYPED(advance_tile_by)(MAXIMUM, s, carries); break;
    case PRODUCT: TYPED(advance_tile_by)(PRODUCT, s, carries); break;
    default: TYPED(advance_tile_by)(SUM, s, carries);
  }
}

// A carry far below the smallest float32 is flushed to zero. Otherwise it could stick at a
// subnormal float64, where each step takes a hundred times as long.
static void TYPED(flush)(const steps *s, LG_WIDE *carries) {
  if (sizeof(T) == sizeof(LG_WIDE) || s->kind == SUM || s->kind == MAXIMUM) return;
  for (int64_t j = 0; j < s->width; j++) carries[j] *= fabs((double)carries[j]) >= 1e-200;
}

#if T_IS_FLOAT
static void TYPED(store_products)(const steps *s, int64_t rows) {
  int64_t outer = rows, inner = s->width, outer_stride = s->y.row_stride, stride = s->y.column_stride;
  if (inner == 1 || lg_magnitude(outer_stride) < stride) {
    outer = s->width, inner = rows, outer_stride = stride, stride = s->y.row_stride;
  }
  int64_t first = stride < 0 ? (inner - 1) * stride : 0;
  stride = lg_magnitude(stride);
  for (; outer > 0; outer--, first += outer_stride) {
    const T *y = (T *)s->y.data + first, *next = (T *)s->values + first + s->y.row_stride;
    T *products = (T *)s->products + first;
    if (stride == 1) {
      LG_SIMD for (int64_t i = 0; i < inner; i++) products[i] = F(lg_times)(next[i], y[i]);
    } else {
      for (int64_t i = 0; i < inner * stride; i += stride) products[i] = F(lg_times)(next[i], y[i]);
    }
  }
}
#endif

// Streams a tile of results from its buffer, and then their products, which overwrite the buffer.
static void TYPED(stream_results)(const steps *s, lg_tile buffer, int64_t rows, bool along) {
  int64_t length = along ? rows : s->width, bytes = length * (int64_t)sizeof(T);
  int64_t first = along && s->y.row_stride < 0 ? rows - 1 : 0;
  for (int64_t row = first; row < (along ? first + 1 : rows); row++) {
    int64_t offset = row * s->y.row_stride;
    T *y = (T *)buffer.data + row * buffer.row_stride;
    if (s->products != s->y.data) lg_stream((T *)s->y.data + offset, y, bytes);
#if T_IS_FLOAT
    if (!s->products) continue;
    const T *next = (T *)s->values + offset + s->y.row_stride;
    LG_SIMD for (int64_t i = 0; i < length; i++) y[i] = F(lg_times)(next[i], y[i]);
    lg_stream((T *)s->products + offset, y, bytes);
#endif
  }
}

static void TYPED(run_tiles)(steps s, bool along, LG_WIDE *carries, LG_WIDE *gains) {
  _Alignas(64) T results[BUFFER], values[BUFFER], factors[BUFFER];
  int64_t depth = tile_depth(&s, along), count = s.count;
  bool in_place =
      s.y.data && !s.streams && s.y.dtype == T_DTYPE && (s.y.column_stride == 1 || s.width == 1);
  for (int64_t step = 0; step < count; step += depth, move_steps(&s, depth, 0)) {
    steps t = s;
    int64_t rows = lg_imin(depth, count - step);
    if (!in_place) t.y = buffer_for(s.y, results, T_DTYPE, rows, s.width);
    if (!s.y.data && !along) t.y = (lg_tile){results, T_DTYPE, 0, 1};
    t.x = read_steps(buffer_for(s.y, values, T_DTYPE, rows, s.width), t.x, rows, s.width, along);
    lg_tile y = t.y;
    t.count = rows;
    if (t.starts) {
      for (int64_t j = 0; j < s.width; j++) carries[j] = ((T *)y.data)[j] = ((T *)t.x.data)[j];
      move_steps(&t, 1, 0), t.count--;
    }
    if (has_factors(s.kind) && t.count) {
      lg_tile buffer = buffer_for(s.y, factors, T_DTYPE, t.count, s.width);
      t.factors = read_steps(buffer, t.factors, t.count, s.width, along);
    }
    if (along) advance_vectors(&t, s.y.data, (double *)carries, (double *)gains);
    bool flushes = (step + rows) % FLUSH == 0;
    if (t.count) TYPED(advance_tile)(&t, carries);
    if (flushes) TYPED(flush)(&t, carries);
    if (gains) {
      t.kind = PRODUCT, t.x = t.factors;
      if (t.count) TYPED(advance_tile)(&t, gains);
      if (flushes) TYPED(flush)(&t, gains);
    }
    if (s.streams) {
      TYPED(stream_results)(&s, y, rows, along);
      continue;
    }
    if (s.y.data && !in_place) lg_copy_tile(s.y, y, rows, s.width);
#if T_IS_FLOAT
    if (s.products) TYPED(store_products)(&s, rows);
#endif
  }
}

// Absorbing zeros is slow, and changes only what would be NaN, which lasts to the final carry. So
// the plain recurrence is tried first.
static bool TYPED(run_plainly)(steps s, LG_WIDE *carries) {
  LG_WIDE tried[WIDTH];
  if (!s.starts) memcpy(tried, carries, s.width * sizeof *tried);
  s.kind = LINEAR;
  TYPED(run_tiles)(s, false, tried, NULL);
  for (int64_t j = 0; j < s.width; j++) {
    if (isnan((double)tried[j])) return false;
  }
  memcpy(carries, tried, s.width * sizeof *tried);
  return true;
}

// Takes each lane's carry through its steps. `gains`, if given, is multiplied by the factors.
static void TYPED(run_steps)(steps s, LG_WIDE *carries, LG_WIDE *gains) {
  if (!runs_along_memory(&s)) {
    if (s.kind == ABSORBING && s.count > 1 && !gains && TYPED(run_plainly)(s, carries)) return;
    TYPED(run_tiles)(s, false, carries, gains);
    return;
  }
  for (int64_t j = 0; j < s.width; j++) {
    steps lane = steps_at(s, 0, j);
    lane.width = 1;
    TYPED(run_tiles)(lane, true, carries + j, gains ? gains + j : NULL);
  }
}

// The step of a gradient that find_steps left out.
static void TYPED(run_last_step)(steps s, LG_WIDE *carries) {
  if (!s.products) return;
  s = steps_at(s, s.count, 0);
  T *products = s.products;
  s.count = 1, s.products = NULL, s.streams = false;
  TYPED(run_steps)(s, carries, NULL);
  for (int64_t j = 0; products != s.y.data && j < s.width; j++) products[j * s.y.column_stride] = 0;
}

static void TYPED(scan_groups)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  _Alignas(64) LG_WIDE carries[WIDTH];
  bool streams = false;
  for (int64_t group = begin; group < end; group++) {
    steps s = find_steps(state, group);
    if (group == begin && s.count > 0) {
      steps last = find_steps(state, end - 1);
      streams = should_stream(&s, s.width * (end - begin), last_result(&last));
    }
    s.streams = streams;
    TYPED(run_steps)(s, carries, NULL);
    TYPED(run_last_step)(s, carries);
  }
  if (streams) lg_end_streams();
}

// Each lane's end from a carry of 0, and its gain. Most recurrences decay, so only their last steps
// are summarised at first. scan_round notices if that was wrong.
static void TYPED(summarise)(steps s, LG_WIDE *ends, LG_WIDE *gains) {
  steps tail = steps_at(s, s.count - TAIL, 0);
  tail.count = TAIL, s.count -= TAIL;
  TYPED(run_steps)(tail, ends, gains);
  bool has_decayed = true;
  LG_WIDE head_ends[NARROW] = {0}, head_gains[NARROW];
  for (int64_t j = 0; j < s.width; j++) {
    has_decayed &= fabs((double)gains[j]) <= 1e-25 * fmin(fabs((double)ends[j]), 1);
    head_gains[j] = 1;
  }
  if (!has_decayed) TYPED(run_steps)(s, head_ends, head_gains);
  for (int64_t j = 0; j < s.width; j++) {
    ends[j] = TYPED(advance)(ABSORBING, head_ends[j], ends[j], gains[j]);
    gains[j] = has_decayed ? 0 : gains[j] * head_gains[j];
  }
}

static void TYPED(scan_blocks)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const scan_round *r = state;
  int64_t first = begin * r->together, last = lg_imin(end * r->together, r->blocks.width);
  steps own = steps_at(r->blocks, 0, first);
  own.width = last - first;
  own.streams = should_stream(&own, own.width, last_result(&own));
  for (int64_t block = first; block < last; block += r->together) {
    steps s = steps_at(own, 0, block - first);
    s.width = lg_imin(r->together, last - block);
    LG_WIDE *carries = (LG_WIDE *)r->carries + block;
    if (r->gains) {
      TYPED(summarise)(s, carries, (LG_WIDE *)r->gains + block);
    } else {
      TYPED(run_steps)(s, carries, NULL);
    }
  }
  if (own.streams) lg_end_streams();
}

static bool TYPED(agree)(LG_WIDE guess, LG_WIDE truth) {
#if T_IS_FLOAT
  if (isfinite(truth)) return fabs(guess - truth) <= fabs(truth) * (sizeof(T) == 4 ? 1e-9 : 1e-12);
  if (isnan(truth)) return isnan(guess);
#endif
  return guess == truth;
}

// Reduce-then-scan: each block is reduced to a summary, a scan of the summaries gives each block
// its first carry, and then the blocks are scanned. A summary can overflow or underflow where the
// recurrence does not, so a block whose carry differs from the end of the block before is scanned
// again. Returns the carry after the last block.
static LG_WIDE TYPED(scan_round)(steps row, int64_t count, LG_WIDE carry) {
  _Alignas(64) LG_WIDE starts[BLOCKS], ends[BLOCKS], gains[BLOCKS];
  steps blocks = row;
  blocks.count = BLOCK, blocks.width = count;
  blocks.y.column_stride = BLOCK * row.y.row_stride;
  blocks.x.column_stride = BLOCK * row.x.row_stride;
  blocks.factors.column_stride = BLOCK * row.factors.row_stride;
  int64_t together = runs_along_memory(&blocks) ? 1 : NARROW;
  int64_t groups = lg_ceil_div(count, together), cost = 3 * together * BLOCK;

  scan_round summaries = {blocks, ends, has_factors(row.kind) ? gains : NULL, together};
  summaries.blocks.y.data = summaries.blocks.products = NULL;
  for (int64_t i = 0; i < count; i++) ends[i] = row.kind == PRODUCT, gains[i] = 1;
  summaries.blocks.starts = row.kind == LOG_SUM || row.kind == MAXIMUM;
  lg_parallel_for(groups, cost, TYPED(scan_blocks), &summaries);
  for (int64_t i = 0; i < count; i++) {
    starts[i] = carry;
    carry = TYPED(advance)(has_factors(row.kind) ? ABSORBING : row.kind, carry, ends[i], gains[i]);
    ends[i] = starts[i];
  }
  lg_parallel_for(groups, cost, TYPED(scan_blocks), &(scan_round){blocks, ends, NULL, together});

  row.count = BLOCK;
  for (int64_t i = 1; i < count; i++) {
    if (TYPED(agree)(starts[i], ends[i - 1])) continue;
    ends[i] = ends[i - 1];
    TYPED(run_steps)(steps_at(row, i * BLOCK, 0), ends + i, NULL);
  }
  return ends[count - 1];
}

static void TYPED(scan_in_blocks)(steps row) {
  int64_t length = row.count, step = BLOCK;
  LG_WIDE carry = 0;
  row.count = BLOCK;
  TYPED(run_steps)(row, &carry, NULL);
  for (int64_t count; (count = lg_imin(BLOCKS, (length - step) / BLOCK)); step += count * BLOCK) {
    carry = TYPED(scan_round)(steps_at(row, step, 0), count, carry);
  }
  row.count = length - step;
  TYPED(run_steps)(steps_at(row, step, 0), &carry, NULL);
  row.count = length;
  TYPED(run_last_step)(row, &carry);
}
