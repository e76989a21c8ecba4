// winograd.c's loops for one type.

// ---- The transforms, along one axis. A tile is up to 4 x 4, in rows of 4.

#define AT(i) v[(ptrdiff_t)(i) * step]

LG_INLINE void TYPED(spread_input)(LG_VECTOR *v, int step) {
  LG_VECTOR a = AT(0), b = AT(1), c = AT(2), d = AT(3);
  AT(0) = a - c, AT(1) = b + c, AT(2) = c - b, AT(3) = b - d;
}

LG_INLINE void TYPED(spread_taps)(LG_VECTOR *v, int step) {
  LG_VECTOR middle = AT(1), ends = AT(0) + AT(2);
  AT(3) = AT(2), AT(1) = (ends + middle) * (T)0.5, AT(2) = (ends - middle) * (T)0.5;
}

LG_INLINE void TYPED(collect_output)(LG_VECTOR *v, int step) {
  AT(0) += AT(1) + AT(2), AT(1) -= AT(2) + AT(3);
}

// The transposes of the last two.
LG_INLINE void TYPED(spread_output)(LG_VECTOR *v, int step) {
  LG_VECTOR a = AT(0), b = AT(1);
  AT(1) = a + b, AT(2) = a - b, AT(3) = -b;
}

LG_INLINE void TYPED(collect_taps)(LG_VECTOR *v, int step) {
  LG_VECTOR sum = (AT(1) + AT(2)) * (T)0.5;
  AT(0) += sum, AT(1) = (AT(1) - AT(2)) * (T)0.5, AT(2) = sum + AT(3);
}

#undef AT

// From `from` x `from` vectors to `to` x `to`.
#define TRANSFORM(name, v, from, to)                                    \
  LG_UNROLL for (int n = 0; n < (from); n++) TYPED(name)(&(v)[4 * n], 1); \
  LG_UNROLL for (int n = 0; n < (to); n++) TYPED(name)(&(v)[n], 4)
#define EACH_POINT(size)                       \
  LG_UNROLL for (int y = 0; y < (size); y++) \
  LG_UNROLL for (int x = 0, p = 4 * y; x < (size); x++, p++)

// ---- Tasks

typedef struct {
  const winograd *w;
  T *scratch;
  int64_t group, channel, count;  // the last two are of the panel, within its group
  band band;
  rows source_rows, target_rows;
} TYPED(task);

// A band's rows in the first channel of one of its images.
static T *TYPED(find_rows)(const TYPED(task) * t, bool of_target, int64_t image, rows r) {
  const images *s = of_target ? &t->w->target : &t->w->source;
  int64_t channel = (image * t->w->groups + t->group) * s->channels + of_target * t->channel;
  return (T *)s->data + (channel * s->height + r.first) * s->width;
}

// Between the images and the thread's copy of a band.
static void TYPED(move_band)(const TYPED(task) * t, bool of_target, bool stores) {
  const winograd *w = t->w;
  const images *s = of_target ? &w->target : &w->source;
  rows r = of_target ? t->target_rows : t->source_rows;
  int64_t pixels = r.count * s->width;
  T *copy = t->scratch + (of_target ? w->at.target : w->at.source);
  for (int64_t i = 0; i < t->band.images; i++, copy += pixels * s->lanes) {
    T *data = TYPED(find_rows)(t, of_target, t->band.image + i, r);
    lg_tile tiles[] = {LG_TILE(copy, s->lanes, 1), LG_TILE(data, 1, s->height * s->width)};
    lg_copy_tile(tiles[stores], tiles[!stores], pixels, of_target ? t->count : s->channels);
  }
}

// One share in POINTS of what move_band will touch.
static void TYPED(prefetch_band)(const TYPED(task) * t, bool of_target, band b, int64_t share) {
  const images *s = of_target ? &t->w->target : &t->w->source;
  rows r = of_target ? rows_of(s, b, 0, 2) : rows_of(s, b, t->w->top, 4);
  for (int64_t i = 0; i < b.images; i++) {
    const T *data = TYPED(find_rows)(t, of_target, b.image + i, r);
    int64_t count = of_target ? t->count : s->channels;
    for (int64_t j = count * share / POINTS; j < count * (share + 1) / POINTS; j++)
      lg_prefetch(data + j * s->height * s->width, r.count * s->width * (int64_t)sizeof(T));
  }
}

// A tile's pixels in the thread's copy of the target, if `size` is 2, or else of the source.
LG_INLINE void TYPED(find_pixels)(const TYPED(task) * t, int64_t tile, int size, T *outside,
                                  T **pixels) {
  const winograd *w = t->w;
  const images *s = size == 2 ? &w->target : &w->source;
  rows r = size == 2 ? t->target_rows : t->source_rows;
  uint32_t across = w->across, down = t->band.rows, line = (uint32_t)tile / across;
  int64_t row = 2 * (t->band.first + line % down) - r.first - (size == 2 ? 0 : w->top);
  int64_t column = 2 * (int64_t)((uint32_t)tile % across) - (size == 2 ? 0 : w->left);
  int64_t corner = (size == 2 ? w->at.target : w->at.source) +
                   ((line / down * r.count + row) * s->width + column) * s->lanes;
  EACH_POINT(size) {
    bool inside = ((uint64_t)(row + y) < (uint64_t)r.count) & ((uint64_t)(column + x) < (uint64_t)s->width);
    pixels[p] = inside ? t->scratch + corner + (y * s->width + x) * s->lanes : outside;
  }
}

LG_INLINE void TYPED(spread_tiles)(const TYPED(task) * t, int64_t first, int64_t count, int size) {
  const images *s = size == 2 ? &t->w->target : &t->w->source;
  int64_t stride = point_stride(s), lanes = s->lanes;
  T *to = t->scratch + (size == 2 ? t->w->at.outputs : t->w->at.inputs), *pixels[POINTS];
  for (int64_t tile = first; tile < first + count; tile++, to += lanes) {
    TYPED(find_pixels)(t, tile, size, t->scratch + t->w->at.zeros, pixels);
    for (int64_t i = 0; i < lanes; i += LG_LANES) {
      LG_VECTOR v[POINTS];
      EACH_POINT(size) v[p] = TYPED(lg_load)(pixels[p] + i);
      if (size == 2) {
        TRANSFORM(spread_output, v, 2, 4);
      } else {
        TRANSFORM(spread_input, v, 4, 4);
      }
      EACH_POINT(4) TYPED(lg_store)(to + p * stride + i, v[p]);
    }
  }
}

// Returns whether all results are finite.
static bool TYPED(collect_tiles)(const TYPED(task) * t, int64_t first, int64_t count) {
  const winograd *w = t->w;
  int64_t stride = point_stride(&w->target), lanes = w->target.lanes;
  T bias[PANEL] = {0}, *pixels[POINTS];
  if (w->bias)
    memcpy(bias, (const T *)w->bias + t->group * w->target.channels + t->channel, t->count * sizeof(T));
  const T *from = t->scratch + w->at.outputs;
  LG_VECTOR zero_if_finite = {0};
  for (int64_t tile = first; tile < first + count; tile++, from += lanes) {
    TYPED(find_pixels)(t, tile, 2, t->scratch + w->at.discarded, pixels);
    for (int64_t i = 0; i < lanes; i += LG_LANES) {
      LG_VECTOR v[POINTS];
      EACH_POINT(4) v[p] = TYPED(lg_load)(from + p * stride + i);
      TRANSFORM(collect_output, v, 4, 2);
      zero_if_finite += (v[0] + v[1] + v[4] + v[5]) * 0;
      EACH_POINT(2) TYPED(lg_store)(pixels[p] + i, v[p] + TYPED(lg_load)(bias + i));
    }
  }
  return TYPED(lg_sum_lanes)(zero_if_finite) == 0;
}

// Between the panel's taps in `weight` and their points: from them, or for a gradient to them.
static void TYPED(move_weights)(const TYPED(task) * t, T *weight) {
  const winograd *w = t->w;
  int64_t lanes = w->target.lanes, stride = w->source.channels * lanes + 16;
  _Alignas(64) T taps[TAPS * PANEL] = {0};
  weight += t->group * (w->weight_size / w->groups) + t->channel * w->output_stride;
  T *points = t->scratch + w->at.weights;
  for (int64_t input = 0; input < w->source.channels; input++, points += lanes) {
    lg_tile given = LG_TILE(weight + input * w->input_stride, 1, w->output_stride);
    if (w->role != LG_CORRELATE) lg_copy_tile(LG_TILE(taps, PANEL, 1), given, TAPS, t->count);
    for (int64_t i = 0; i < lanes; i += LG_LANES) {
      LG_VECTOR v[POINTS];
      if (w->role == LG_CORRELATE) {
        EACH_POINT(4) v[p] = TYPED(lg_load)(points + p * stride + i);
        TRANSFORM(collect_taps, v, 4, 3);
        EACH_POINT(3) TYPED(lg_store)(taps + (ptrdiff_t)(p - y) * PANEL + i, v[p]);
      } else {
        EACH_POINT(3) {
          ptrdiff_t tap = w->role == LG_TRANSPOSE ? TAPS - 1 - (p - y) : p - y;
          v[p] = TYPED(lg_load)(taps + tap * PANEL + i);
        }
        TRANSFORM(spread_taps, v, 3, 4);
        EACH_POINT(4) TYPED(lg_store)(points + p * stride + i, v[p]);
      }
    }
    if (w->role == LG_CORRELATE) lg_copy_tile(given, LG_TILE(taps, PANEL, 1), TAPS, t->count);
  }
}

#undef TRANSFORM
#undef EACH_POINT

// At each point, outputs = inputs * weights, or for a gradient weights += inputs' * outputs.
static void TYPED(multiply_points)(const TYPED(task) * t, int64_t tiles, bool accumulate,
                                   const band *next) {
  const winograd *w = t->w;
  int64_t channels = w->source.channels, lanes = w->target.lanes;
  for (int64_t p = 0; p < POINTS; p++) {
    T *outputs = t->scratch + w->at.outputs + p * point_stride(&w->target);
    T *weights = t->scratch + w->at.weights + p * (channels * lanes + 16);
    lg_gemm product = {
        .m = tiles, .n = lanes, .k = channels, .b = weights, .c = outputs, .ldb = lanes, .ldc = lanes,
        .a = t->scratch + w->at.inputs + p * point_stride(&w->source),
        .a_row_stride = w->source.lanes, .a_column_stride = 1};
    if (w->role == LG_CORRELATE) {
      product.m = channels, product.k = tiles, product.b = outputs, product.c = weights;
      product.a_row_stride = 1, product.a_column_stride = w->source.lanes;
      product.accumulate = accumulate;
    }
    if (next) {
      TYPED(prefetch_band)(t, false, *next, p);
      TYPED(prefetch_band)(t, true, w->role == LG_CORRELATE ? *next : t->band, p);
    }
    TYPED(lg_gemm_packed)(&product);
  }
}

static bool TYPED(run_band)(TYPED(task) * t, int64_t index, bool accumulate) {
  const winograd *w = t->w;
  bool correlates = w->role == LG_CORRELATE, finite = true;
  t->band = find_band(w, index);
  band next = find_band(w, lg_imin(index + 1, w->bands - 1));
  t->source_rows = rows_of(&w->source, t->band, w->top, 4);
  t->target_rows = rows_of(&w->target, t->band, 0, 2);
  TYPED(move_band)(t, false, false);
  if (correlates) TYPED(move_band)(t, true, false);
  int64_t tiles = t->band.images * t->band.rows * w->across;
  int64_t chunk = lg_ceil_div(tiles, lg_ceil_div(tiles, CHUNK));
  for (int64_t first = 0; first < tiles; first += chunk) {
    int64_t count = lg_imin(chunk, tiles - first);
    TYPED(spread_tiles)(t, first, count, 4);
    if (correlates) TYPED(spread_tiles)(t, first, count, 2);
    TYPED(multiply_points)(t, count, accumulate || first > 0, first + count == tiles ? &next : NULL);
    if (!correlates) finite &= TYPED(collect_tiles)(t, first, count);
  }
  if (!correlates) TYPED(move_band)(t, true, true);
  return finite;
}

static void TYPED(run_tasks)(void *state, int64_t begin, int64_t end, int thread) {
  winograd *w = state;
  TYPED(task) t = {.w = w, .scratch = (T *)w->scratch + thread * w->at.size};
  // Lanes past the last channel are worked on too.
  memset(t.scratch, 0, w->at.inputs * sizeof(T));
  for (int64_t task = begin; task < end; task++) {
    int64_t part = task % w->parts, first = w->bands * part / w->parts;
    t.group = task / w->parts / w->panels, t.channel = task / w->parts % w->panels * PANEL;
    t.count = lg_imin(PANEL, w->target.channels - t.channel);
    if (w->role != LG_CORRELATE && (task == begin || part == 0)) TYPED(move_weights)(&t, w->weight);
    for (int64_t i = first; i < w->bands * (part + 1) / w->parts; i++) {
      if (!TYPED(run_band)(&t, i, i > first)) w->not_finite = true;
    }
    if (w->role != LG_CORRELATE) continue;
    TYPED(move_weights)(&t, part ? (T *)w->partial_weights + (part - 1) * w->weight_size : w->weight);
  }
}

static void TYPED(run)(winograd *w) {
  int64_t work = w->batch * w->down * w->across * w->source.channels * w->target.lanes;
  lg_parallel_for(w->groups * w->panels * w->parts, 2 * work / w->parts, TYPED(run_tasks), w);
  if (w->role != LG_CORRELATE) return;
  T *total = w->weight;
  for (int64_t part = 0; part < w->parts - 1; part++) {
    const T *partial = (T *)w->partial_weights + part * w->weight_size;
    LG_SIMD for (int64_t i = 0; i < w->weight_size; i++) total[i] += partial[i];
  }
  int finite = 1;
  for (int64_t i = 0; i < w->weight_size; i++) finite &= total[i] * 0 == 0;
  w->not_finite = !finite;
}
