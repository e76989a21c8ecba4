// scan.c's loops for one compute type.

LG_INLINE LG_WIDE TYPED(advance)(recurrence kind, LG_WIDE carry, LG_WIDE x, LG_WIDE factor) {
#if T_IS_FLOAT
  if (kind == LINEAR) return factor * carry + x;
  if (kind == ABSORBING) return lg_times(factor, carry) + x;
  if (kind == LOG_SUM) return log_add_exp(carry, x);
#endif
  (void)factor;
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
    case PRODUCT: TYPED(advance_tile_by)(PRODUCT, s, carries); break;
    default: TYPED(advance_tile_by)(SUM, s, carries);
  }
  // A carry far below the smallest float32 is flushed to zero. Otherwise it could stick at a
  // subnormal float64, where each step takes a hundred times as long.
  if (sizeof(T) == sizeof(LG_WIDE) || s->kind == SUM) return;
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

static void TYPED(run_tiles)(steps s, bool along, LG_WIDE *carries, LG_WIDE *gains) {
  _Alignas(64) T results[BUFFER], values[BUFFER], factors[BUFFER];
  int64_t depth = s.count * s.width <= BUFFER ? s.count : BUFFER / s.width;
  if (depth > NARROW && depth < s.count) depth -= depth % NARROW;
  bool in_place = s.y.data && s.y.dtype == T_DTYPE && (s.y.column_stride == 1 || s.width == 1);
  for (int64_t step = 0; step < s.count; step += depth) {
    steps given = steps_at(s, step, 0), t = given;
    int64_t rows = lg_imin(depth, s.count - step);
    if (!in_place) t.y = buffer_for(s.y, results, T_DTYPE, rows, s.width);
    if (!s.y.data && !along) t.y = (lg_tile){results, T_DTYPE, 0, 1};
    t.x = read_steps(buffer_for(s.y, values, T_DTYPE, rows, s.width), t.x, rows, s.width, along);
    lg_tile y = t.y;
    t.count = rows;
    if (t.starts) {
      for (int64_t j = 0; j < s.width; j++) carries[j] = ((T *)y.data)[j] = ((T *)t.x.data)[j];
      t = steps_at(t, 1, 0), t.count--;
    }
    if (has_factors(s.kind) && t.count) {
      lg_tile buffer = buffer_for(s.y, factors, T_DTYPE, t.count, s.width);
      t.factors = read_steps(buffer, t.factors, t.count, s.width, along);
    }
    if (along) advance_vectors(&t, (double *)carries, (double *)gains);
    TYPED(advance_tile)(&t, carries);
    if (gains) {
      t.kind = PRODUCT, t.x = t.factors;
      TYPED(advance_tile)(&t, gains);
    }
    if (s.y.data && !in_place) lg_copy_tile(given.y, y, rows, s.width);
#if T_IS_FLOAT
    if (s.products) TYPED(store_products)(&given, rows);
#endif
  }
}

// Takes each lane's carry through its steps. `gains`, if given, is multiplied by the factors.
static void TYPED(run_steps)(steps s, LG_WIDE *carries, LG_WIDE *gains) {
  if (!runs_along_memory(&s)) {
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
  s.count = 1, s.products = NULL;
  TYPED(run_steps)(s, carries, NULL);
  for (int64_t j = 0; products != s.y.data && j < s.width; j++) products[j * s.y.column_stride] = 0;
}

static void TYPED(scan_groups)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  _Alignas(64) LG_WIDE carries[WIDTH];
  for (int64_t group = begin; group < end; group++) {
    steps s = find_steps(state, group);
    TYPED(run_steps)(s, carries, NULL);
    TYPED(run_last_step)(s, carries);
  }
}

static void TYPED(scan_blocks)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const scan_round *r = state;
  for (int64_t first = begin * r->together; first < end * r->together; first += r->together) {
    steps s = steps_at(r->blocks, 0, first);
    s.width = lg_imin(r->together, s.width - first);
    TYPED(run_steps)(s, (LG_WIDE *)r->carries + first, r->gains ? (LG_WIDE *)r->gains + first : NULL);
  }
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
  summaries.blocks.starts = row.kind == LOG_SUM;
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
  int64_t length = row.count;
  LG_WIDE carry = 0;
  row.count = (length - 1) % BLOCK + 1;
  TYPED(run_steps)(row, &carry, NULL);
  for (int64_t step = row.count; step < length; step += (int64_t)BLOCKS * BLOCK) {
    carry = TYPED(scan_round)(steps_at(row, step, 0), lg_imin(BLOCKS, (length - step) / BLOCK), carry);
  }
  row.count = length;
  TYPED(run_last_step)(row, &carry);
}
