// reduce.c's loops for one compute type. Positions count from 0 until they are stored.

#if T_IS_FLOAT
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#define IS_NAN(x) ((x) != (x))
#else
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#define IS_NAN(x) false
#endif

LG_INLINE LG_WIDE TYPED(identity)(lg_reduction kind) {
  if (kind == LG_MAX || kind == LG_ARGMAX) return LOWEST;
  return kind == LG_MIN || kind == LG_ARGMIN ? HIGHEST : kind == LG_PROD;
}

// Whether `x` replaces the extreme so far. A NaN replaces anything but a NaN.
LG_INLINE bool TYPED(beats)(lg_reduction kind, LG_WIDE x, LG_WIDE best) {
  return (kind == LG_MAX || kind == LG_ARGMAX ? !(x <= best) : !(x >= best)) & !IS_NAN(best);
}

// `x` comes after everything in `value`.
LG_INLINE void TYPED(fold)(lg_reduction kind, LG_WIDE *value, int64_t *position, LG_WIDE x,
                           int64_t x_position) {
  if (kind == LG_SUM) {
    *value = LG_WIDE_F(lg_add)(*value, x);
  } else if (kind == LG_PROD) {
    *value = LG_WIDE_F(lg_mul)(*value, x);
  } else {
    bool beats = TYPED(beats)(kind, x, *value);
    *value = beats ? x : *value;
    if (wants_position(kind)) *position = beats ? x_position : *position;
  }
}

// For LG_MAX and LG_MIN, which need no wider type.
LG_INLINE T TYPED(extreme)(lg_reduction kind, T a, T b) {
  return (kind == LG_MAX ? b > a : b < a) | IS_NAN(b) ? b : a;
}

// NaNs are tracked separately, which keeps the dependency chain to one instruction a step.
LG_INLINE T TYPED(extreme_of_run)(lg_reduction kind, const T *x, int64_t count) {
  T lanes[RUN_LANES], nans[RUN_LANES];
  for (int j = 0; j < RUN_LANES; j++) lanes[j] = nans[j] = x[j];
  for (int64_t i = RUN_LANES; i < count; i += RUN_LANES) {
    LG_SIMD for (int j = 0; j < RUN_LANES; j++) {
      T next = x[i + j], best = lanes[j];
      lanes[j] = (kind == LG_MAX ? best > next : best < next) ? best : next;
      nans[j] = IS_NAN(next) ? next : nans[j];
    }
  }
  LG_SIMD for (int j = 0; j < RUN_LANES; j++) lanes[j] = IS_NAN(nans[j]) ? nans[j] : lanes[j];
  LG_UNROLL for (int half = RUN_LANES / 2; half > 0; half /= 2) {
    LG_SIMD for (int j = 0; j < half; j++) lanes[j] = TYPED(extreme)(kind, lanes[j], lanes[j + half]);
  }
  return lanes[0];
}

LG_INLINE LG_WIDE TYPED(term)(int power, T x) {
  return power == 0 ? x : power == 1 ? F(lg_abs)(x) : LG_WIDE_F(lg_mul)(x, x);
}

// Folds `count` adjacent elements, a multiple of RUN_LANES, into one result.
LG_INLINE void TYPED(fold_run)(lg_reduction kind, int power, LG_WIDE *value, const T *x, int64_t count) {
  if (kind == LG_MAX || kind == LG_MIN) {
    TYPED(fold)(kind, value, NULL, TYPED(extreme_of_run)(kind, x, count), 0);
    return;
  }
  LG_WIDE lanes[RUN_LANES];
  for (int j = 0; j < RUN_LANES; j++) lanes[j] = TYPED(term)(power, x[j]);
  for (int64_t i = RUN_LANES; i < count; i += RUN_LANES) {
    LG_SIMD for (int j = 0; j < RUN_LANES; j++) TYPED(fold)(kind, &lanes[j], NULL, TYPED(term)(power, x[i + j]), 0);
  }
  LG_UNROLL for (int half = RUN_LANES / 2; half > 0; half /= 2) {
    LG_SIMD for (int j = 0; j < half; j++) TYPED(fold)(kind, &lanes[j], NULL, lanes[j + half], 0);
  }
  TYPED(fold)(kind, value, NULL, lanes[0], 0);
}

// Folds each column of a tile into its own result. With no `width`, it is one run.
LG_INLINE void TYPED(fold_tile_by)(lg_reduction kind, int power, LG_WIDE *restrict values,
                                   int64_t *restrict positions, const T *x, int64_t stride,
                                   int64_t rows, int64_t width, int64_t first) {
  if (width == 0 && !wants_position(kind)) {
    TYPED(fold_run)(kind, power, values, x, rows);
    return;
  }
  if (width == 1) {
    for (int64_t i = 0; i < rows; i++) TYPED(fold)(kind, values, positions, TYPED(term)(power, x[i * stride]), first + i);
    return;
  }
  int64_t i = 0;
  // Four rows at a time, for a quarter of the results' loads and stores.
  for (; !wants_position(kind) && i + 4 <= rows; i += 4, x += 4 * stride) {
    LG_SIMD for (int64_t j = 0; j < width; j++) {
      LG_WIDE value = values[j];
      T top = x[j];
      LG_UNROLL for (int k = 0; k < 4; k++) {
        if (kind >= LG_MAX) top = TYPED(extreme)(kind, top, x[k * stride + j]);
        if (kind < LG_MAX) TYPED(fold)(kind, &value, NULL, TYPED(term)(power, x[k * stride + j]), 0);
      }
      if (kind >= LG_MAX) TYPED(fold)(kind, &value, NULL, top, 0);
      values[j] = value;
    }
  }
  for (; i < rows; i++, x += stride) {
    LG_SIMD for (int64_t j = 0; j < width; j++) {
      TYPED(fold)(kind, &values[j], &positions[j], TYPED(term)(power, x[j]), first + i);
    }
  }
}

LG_ONE_COPY void TYPED(fold_tile)(lg_reduction kind, int power, LG_WIDE *values, int64_t *positions, const T *x, int64_t stride,
 int64_t rows, int64_t width, int64_t first) {
#define BY(kind, power) TYPED(fold_tile_by)(kind, power, values, positions, x, stride, rows, width, first)
  switch (kind) {
    case LG_PROD: BY(LG_PROD, 0); break;
    case LG_MAX: BY(LG_MAX, 0); break;
    case LG_MIN: BY(LG_MIN, 0); break;
    case LG_ARGMAX: BY(LG_ARGMAX, 0); break;
    case LG_ARGMIN: BY(LG_ARGMIN, 0); break;
    default:
      if (!T_IS_FLOAT || power == 0) {
        BY(LG_SUM, 0);
      } else if (power == 1) {
        BY(LG_SUM, 1);
      } else {
        BY(LG_SUM, 2);
      }
  }
#undef BY
}

// The extreme of a piece is found first, and its position only if it is the best so far.
static void TYPED(locate_in_run)(lg_reduction kind, LG_WIDE *value, int64_t *position, const T *x,
                                 int64_t count, int64_t first) {
  for (int64_t start = 0; start < count; start += PIECE) {
    LG_WIDE best = *value;
    int size = (int)lg_imin(PIECE, count - start), place = size;
    TYPED(fold_tile)(kind == LG_ARGMAX ? LG_MAX : LG_MIN, 0, &best, NULL, x + start, 0, size, 0, 0);
    if (!TYPED(beats)(kind, best, *value)) continue;
    for (int i = 0; i < size; i++) {
      int found = (x[start + i] == (T)best) | IS_NAN(x[start + i]) ? i : size;
      place = found < place ? found : place;
    }
    *value = best, *position = first + start + place;
  }
}

static void TYPED(fold_adjacent)(lg_reduction kind, int power, LG_WIDE *value, int64_t *position, const T *x,
                                 int64_t count, int64_t first) {
  int64_t whole = count / RUN_LANES * RUN_LANES;
  if (wants_position(kind)) {
    TYPED(locate_in_run)(kind, value, position, x, whole, first);
  } else if (whole) {
    TYPED(fold_tile)(kind, power, value, position, x, 0, whole, 0, first);
  }
  if (whole < count) TYPED(fold_tile)(kind, power, value, position, x + whole, 1, count - whole, 1, first + whole);
}

// Folds elements `begin` to `end` of each lane of `x`.
LG_ONE_COPY void TYPED(fold_range)(const reduction *r, LG_WIDE *values, int64_t *positions, lg_tile x,
                              int64_t width, int64_t begin, int64_t end, bool in_order) {
  _Alignas(64) T buffer[BUFFER];
  for (int64_t j = 0; j < width; j++) values[j] = TYPED(identity)(r->kind), positions[j] = begin;
  for (int64_t index = begin, count, offset; index < end; index += count) {
    count = find_run(r, index, end, &offset);
    lg_tile from = x;
    from.data = lg_element(x.data, x.dtype, offset);
    if (in_order) {
      if (count * width > BUFFER) count = BUFFER / width;
      from = lg_read_tile((lg_tile){buffer, T_DTYPE, width, 1}, from, count, width);
      TYPED(fold_tile)(r->kind, r->power, values, positions, from.data, from.row_stride, count, width, index);
      continue;
    }
    if (x.dtype != T_DTYPE || r->stride != 1) count = lg_imin(count, BUFFER);
    for (int64_t j = 0; j < width; j++) {
      lg_tile run = lg_read_tile((lg_tile){buffer, T_DTYPE, 0, 1},
                                 lg_tile_transposed(lg_tile_at(from, 0, j)), 1, count);
      TYPED(fold_adjacent)(r->kind, r->power, values + j, positions + j, run.data, count, index);
    }
  }
}

static lg_tile TYPED(elements_of)(const reduction *r, const int64_t *offsets) {
  return (lg_tile){lg_element(r->x->data, r->x->dtype, offsets[0]), r->x->dtype, r->stride,
                   r->kept.strides[0]};
}

#if T_IS_FLOAT
// One sum, mean or product, for when a partial result may have overflowed though the whole fits.
static double TYPED(fold_in_range)(const reduction *r, lg_tile x) {
  T terms[PIECE];
  double sum = 0;
  lg_determinant product = {1, 0};
  for (int64_t index = 0, count, offset; index < r->folded.size; index += count) {
    count = lg_imin(PIECE, find_run(r, index, r->folded.size, &offset));
    lg_convert(terms, T_DTYPE, 1, lg_element(x.data, x.dtype, offset), x.dtype, r->stride, count);
    for (int64_t i = 0; i < count; i++) {
      if (isnan(terms[i])) return NAN;
      if (r->kind == LG_PROD) lg_add_pivot(&product, terms[i], false);
      sum += terms[i] * 0x1p-64;
    }
  }
  if (r->kind != LG_PROD) return sum / (r->kind == LG_MEAN ? (double)r->folded.size : 1) * 0x1p64;
  return ldexp(product.fraction, (int)lg_imax(-INT32_MAX, lg_imin(INT32_MAX, product.exponent)));
}
#endif

LG_ONE_COPY void TYPED(finish)(const reduction *r, LG_WIDE *values, int64_t *positions,
                          const int64_t *offsets, int64_t width) {
  if (wants_position(r->kind)) {
    for (int64_t j = 0; j < width; j++) positions[j]++;
  }
#if T_IS_FLOAT
  for (int64_t j = 0; r->kind == LG_MEAN && j < width; j++) values[j] /= (double)r->folded.size;
  bool can_overflow = r->kind == LG_PROD || (r->kind < LG_PROD && !r->power && sizeof(T) == 8);
  for (int64_t j = 0; can_overflow && j < width; j++) {
    if (isfinite(values[j])) continue;
    values[j] = TYPED(fold_in_range)(r, lg_tile_at(TYPED(elements_of)(r, offsets), 0, j));
  }
#endif
  for (int64_t j = 0; r->repeats > 1 && j < width; j++) {
    if (r->kind == LG_SUM) values[j] = LG_WIDE_F(lg_mul)(values[j], (LG_WIDE)r->repeats);
    if (r->kind == LG_PROD) values[j] = LG_WIDE_F(lg_pow)(values[j], (LG_WIDE)r->repeats);
  }
  lg_convert(lg_element(r->out->data, r->out->dtype, offsets[1]), r->out->dtype, r->kept.strides[1],
             wants_position(r->kind) ? (void *)positions : values,
             wants_position(r->kind) ? LG_INT64 : LG_WIDE_DTYPE, 1, width);
}

static void TYPED(fold_chunks)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const reduction *r = state;
  _Alignas(64) LG_WIDE values[WIDTH];
  _Alignas(64) int64_t positions[WIDTH], offsets[LG_MAX_LANE_ARRAYS];
  for (int64_t item = begin; item < end; item++) {
    // Neighbouring items lie side by side in memory.
    int64_t chunk = r->chunks == 1 ? 0 : r->side_by_side ? item / r->kept.groups : item % r->chunks;
    int64_t group = r->chunks == 1 ? item : r->side_by_side ? item % r->kept.groups : item / r->chunks;
    int64_t width = lg_lanes_find(&r->kept, group, offsets), first = chunk * r->chunk;
    TYPED(fold_range)(r, values, positions, TYPED(elements_of)(r, offsets), width, first,
                      lg_imin(first + r->chunk, r->folded.size), r->side_by_side);
    if (r->chunks == 1) {
      TYPED(finish)(r, values, positions, offsets, width);
    } else {
      int64_t row = (group * r->chunks + chunk) * r->kept.width;
      memcpy((LG_WIDE *)r->values + row, values, width * sizeof *values);
      memcpy(r->positions + row, positions, width * sizeof *positions);
    }
  }
}

static void TYPED(merge_chunks)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const reduction *r = state;
  lg_reduction kind = r->kind == LG_MEAN ? LG_SUM : r->kind;
  for (int64_t group = begin; group < end; group++) {
    int64_t offsets[LG_MAX_LANE_ARRAYS], width = lg_lanes_find(&r->kept, group, offsets);
    int64_t size = r->chunks * r->kept.width;
    LG_WIDE *values = (LG_WIDE *)r->values + group * size;
    int64_t *positions = r->positions + group * size;
    // Pairwise, so that rounding grows with the logarithm of the length.
    for (int64_t gap = r->kept.width; gap < size; gap *= 2) {
      for (int64_t row = 0; row + gap < size; row += 2 * gap) {
        for (int64_t j = row; j < row + width; j++) {
          TYPED(fold)(kind, values + j, positions + j, values[j + gap], positions[j + gap]);
        }
      }
    }
    TYPED(finish)(r, values, positions, offsets, width);
  }
}

#undef LOWEST
#undef HIGHEST
#undef IS_NAN
