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

// Transforms `tiles` from `first`: the target's if `size` is 2, or else the source's.
LG_INLINE void TYPED(spread_tiles)(const winograd *w, T *scratch, slab s, int64_t first, int64_t tiles,
                                   int size) {
  const lg_images images = size == 2 ? w->c->target : w->c->source;
  const points to = size == 2 ? w->outputs : w->inputs;
  const T *data = (const T *)images.data + s.group * images.channels + (size == 2 ? s.channel : 0);
  int64_t top = size == 2 ? 0 : w->top, left = size == 2 ? 0 : w->left;
  int64_t channels = size == 2 ? s.count : images.channels;
  corner at = corner_of(w, first);
  for (int64_t tile = 0; tile < tiles; tile++, next_corner(w, &at)) {
    const T *pixels[POINTS];
    EACH_POINT(size) {
      int64_t offset = find_pixel(&images, at.image, at.row - top + y, at.column - left + x);
      pixels[p] = offset < 0 ? scratch : data + offset;
    }
    T *row = scratch + to.start + tile * to.lanes;
    LG_EACH_VECTOR(channels, {
      LG_VECTOR v[POINTS];
      EACH_POINT(size) v[p] = LG_LOAD(pixels[p] + i);
      if (size == 2) {
        TRANSFORM(spread_output, v, 2, 4);
      } else {
        TRANSFORM(spread_input, v, 4, 4);
      }
      EACH_POINT(4) TYPED(lg_store)(row + p * to.stride + i, v[p]);
    });
  }
}

// Returns whether all sums are finite.
static bool TYPED(collect_tiles)(const winograd *w, const T *scratch, slab s, int64_t first,
                                 int64_t tiles) {
  const lg_convolution c = *w->c;
  const points from = w->outputs;
  int64_t channel = s.group * c.target.channels + s.channel, pixels[4];
  LG_VECTOR zero_if_finite = {0};
  corner at = corner_of(w, first);
  for (int64_t tile = 0; tile < tiles; tile++, next_corner(w, &at)) {
    EACH_POINT(2) pixels[2 * y + x] = find_pixel(&c.target, at.image, at.row + y, at.column + x);
    const T *row = scratch + from.start + tile * from.lanes;
    LG_EACH_VECTOR(s.count, {
      LG_VECTOR v[POINTS];
      EACH_POINT(4) v[p] = TYPED(lg_load)(row + p * from.stride + i);
      TRANSFORM(collect_output, v, 4, 2);
      zero_if_finite += (v[0] + v[1] + v[4] + v[5]) * 0;
      v[2] = v[4], v[3] = v[5];
      LG_UNROLL for (int p = 0; p < 4; p++) {
        if (c.bias) v[p] += LG_LOAD((const T *)c.bias + channel + i);
      }
      TYPED(lg_finish)(&c.epilogue, v, pixels, 4, channel + i, count);
      LG_UNROLL for (int p = 0; p < 4; p++) {
        if (pixels[p] >= 0) LG_STORE((T *)c.target.data + pixels[p] + channel + i, v[p]);
      }
    });
  }
  return TYPED(lg_sum_lanes)(zero_if_finite) == 0;
}

// Between a slab's taps in `weight` and their points: from them, or for a gradient to them.
static void TYPED(move_weights)(const winograd *w, slab s, T *weight, T *points) {
  enum { INPUTS = 8, WIDEST = LG_PANEL_VECTORS * LG_LANES };
  const lg_convolution *c = w->c;
  int64_t channels = c->source.channels, width = w->width, stride = w->weights_stride;
  _Alignas(64) T taps[INPUTS * TAPS * WIDEST];
  weight += s.group * c->group_stride + s.channel * c->output_stride;
  for (int64_t column = 0; column < s.count; column += width) {
    int64_t columns = lg_imin(width, s.count - column);
    if (columns < width) memset(taps, 0, sizeof taps);
    // A filter's taps are adjacent, and so unless it is transposed are those of its inputs.
    for (int64_t input = 0, inputs; input < channels; input += inputs) {
      inputs = c->role == LG_TRANSPOSE ? 1 : lg_imin(INPUTS, channels - input);
      lg_tile given = LG_TILE(weight + column * c->output_stride + input * c->input_stride, 1, c->output_stride);
      if (c->role != LG_CORRELATE) lg_copy_tile(LG_TILE(taps, width, 1), given, inputs * TAPS, columns);
      for (int64_t row = 0; row < inputs; row++) {
        T *own = taps + row * TAPS * width, *point = points + column * channels + (input + row) * width;
        for (int64_t i = 0; i < columns; i += LG_LANES) {
          LG_VECTOR v[POINTS];
          if (c->role == LG_CORRELATE) {
            EACH_POINT(4) v[p] = TYPED(lg_load)(point + p * stride + i);
            TRANSFORM(collect_taps, v, 4, 3);
            EACH_POINT(3) TYPED(lg_store)(own + (p - y) * width + i, v[p]);
          } else {
            EACH_POINT(3) {
              v[p] = TYPED(lg_load)(own + (c->role == LG_TRANSPOSE ? TAPS - 1 - (p - y) : p - y) * width + i);
            }
            TRANSFORM(spread_taps, v, 3, 4);
            EACH_POINT(4) TYPED(lg_store)(point + p * stride + i, v[p]);
          }
        }
      }
      if (c->role == LG_CORRELATE) lg_copy_tile(given, LG_TILE(taps, width, 1), inputs * TAPS, columns);
    }
  }
}

#undef TRANSFORM
#undef EACH_POINT

static void TYPED(pack_slab)(const void *state, int64_t index, void *to) {
  const winograd *w = state;
  TYPED(move_weights)(w, find_slab(w, index), w->c->weight, to);
}

// At each point, outputs = inputs * weights, or for a gradient weights += inputs' * outputs.
static void TYPED(multiply_points)(const winograd *w, T *scratch, T *weights, slab s, int64_t tiles,
                                   bool accumulate) {
  int64_t channels = w->c->source.channels, lanes = w->outputs.lanes;
  for (int64_t p = 0; p < POINTS; p++) {
    for (int64_t column = 0; column < s.count; column += w->width) {
      T *outputs = scratch + w->outputs.start + p * w->outputs.stride + column;
      T *panel = weights + p * w->weights_stride + column * channels;
      lg_gemm g = {.m = tiles, .n = LG_WHOLE_VECTORS(lg_imin(w->width, s.count - column)), .k = channels,
                   .a = scratch + w->inputs.start + p * w->inputs.stride, .a_row_stride = w->inputs.lanes,
                   .a_column_stride = 1, .b = panel, .ldb = w->width, .c = outputs, .ldc = lanes};
      if (w->c->role == LG_CORRELATE) {
        g.m = channels, g.k = tiles, g.a_row_stride = 1, g.a_column_stride = w->inputs.lanes;
        g.b = outputs, g.ldb = lanes, g.c = panel, g.ldc = w->width, g.accumulate = accumulate;
      }
      TYPED(lg_gemm_packed)(&g);
    }
  }
}

static void TYPED(run_tasks)(void *state, int64_t begin, int64_t end, int thread) {
  winograd *w = state;
  const lg_convolution *c = w->c;
  bool correlates = c->role == LG_CORRELATE;
  T *scratch = (T *)w->scratch + thread * w->scratch_size, *weights = scratch + w->weights_start;
  memset(scratch, 0, w->inputs.start * sizeof(T));
  int64_t held = -1;  // which chunk of which group the inputs are
  for (int64_t task = begin; task < end; task++) {
    int64_t part = task % w->parts, first_chunk = w->chunks * part / w->parts;
    slab s = find_slab(w, task / w->parts);
    if (w->kept) {
      weights = (T *)w->kept + task / w->parts * POINTS * w->weights_stride;
    } else if (!correlates && (task == begin || part == 0)) {
      TYPED(move_weights)(w, s, c->weight, weights);
    }
    for (int64_t chunk = first_chunk; chunk < w->chunks * (part + 1) / w->parts; chunk++) {
      int64_t first = chunk_start(w, chunk), tiles = chunk_start(w, chunk + 1) - first;
      if (held != s.group * w->chunks + chunk) TYPED(spread_tiles)(w, scratch, s, first, tiles, 4);
      held = s.group * w->chunks + chunk;
      if (correlates) TYPED(spread_tiles)(w, scratch, s, first, tiles, 2);
      TYPED(multiply_points)(w, scratch, weights, s, tiles, chunk > first_chunk);
      if (!correlates && !TYPED(collect_tiles)(w, scratch, s, first, tiles)) w->not_finite = true;
    }
    if (!correlates) continue;
    T *gradient = part ? (T *)w->partial_weights + (part - 1) * c->groups * c->group_stride : c->weight;
    TYPED(move_weights)(w, s, gradient, weights);
  }
}

static void TYPED(add_parts)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  winograd *w = state;
  T *total = w->c->weight;
  for (int64_t part = 0; part < w->parts - 1; part++) {
    const T *partial = (T *)w->partial_weights + part * w->c->groups * w->c->group_stride;
    LG_SIMD for (int64_t i = begin; i < end; i++) total[i] += partial[i];
  }
  int finite = 1;
  for (int64_t i = begin; i < end; i++) finite &= total[i] * 0 == 0;
  if (!finite) w->not_finite = true;
}

static void TYPED(run)(winograd *w, lg_workspace *work) {
  const lg_convolution *c = w->c;
  int64_t slabs = c->groups * w->slabs, weight_size = c->groups * c->group_stride;
  w->kept = lg_keep_packed(c->kept ? c->kept + 1 : NULL, work, T_DTYPE, slabs,
                           POINTS * w->weights_stride, TYPED(pack_slab), w);
  if (w->kept) w->scratch_size = w->weights_start;
  w->scratch = lg_workspace_take(work, lg_threads(), w->scratch_size, T_DTYPE);
  if (c->role == LG_CORRELATE) w->partial_weights = lg_workspace_take(work, w->parts - 1, weight_size, T_DTYPE);
  if (work->failed) return;
  int64_t cost = 2 * w->tiles * c->source.channels * w->outputs.lanes / w->parts;
  lg_parallel_for(slabs * w->parts, cost, TYPED(run_tasks), w);
  if (c->role == LG_CORRELATE) lg_parallel_for(weight_size, w->parts, TYPED(add_parts), w);
}
