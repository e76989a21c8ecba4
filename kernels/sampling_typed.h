// The work for one place, in the channels from `first` to `end`. A template: see each_type.h.
// The includer defines LG_ADD_TO(address, term), and LG_STRIP, the most channels to hold at once.

// The pixels that a coordinate reads along one axis. One that is outside has the offset -1.
typedef struct TYPED(lg_taps) {
  int count;
  lg_i64 pixels[4];
  T weights[4];
} TYPED(lg_taps);

// Brings `at` inside the image as the padding says, and multiplies `slope` by the derivative.
LG_INLINE T F(lg_pad_coordinate)(const lg_sampler *s, T at, T size, T *slope) {
  if (s->padding == LG_PAD_ZEROS) return at;
  if (s->padding == LG_PAD_REFLECTION && size > 1) {
    T low = s->units == LG_TO_EDGES ? (T)-0.5 : 0, span = size - 1 - 2 * low;
    if (at < low) at = 2 * low - at, *slope = -*slope;
    if (at - low >= 2 * span) at = F(fmod)(at - low, 2 * span) + low;
    if (at - low >= span) at = 2 * (span + low) - at, *slope = -*slope;
  }
  if (at <= 0 || at >= size - 1) *slope = 0;
  return at < 0 ? 0 : at > size - 1 ? size - 1 : at;
}

// The coordinate in pixels, and its derivative.
LG_INLINE T F(lg_to_pixels)(const lg_sampler *s, T at, T size, T *slope) {
  *slope = s->units == LG_IN_PIXELS ? 1 : (s->units == LG_TO_CORNERS ? size - 1 : size) / 2;
  return s->units == LG_IN_PIXELS ? at : (at + 1) * *slope - (s->units == LG_TO_EDGES ? (T)0.5 : 0);
}

// The weights of the 1 << mode pixels around `at`, differentiated `order` times. They are
// polynomials in its fraction; the cubic is Keys', with PyTorch's constant. Gives the first pixel.
LG_INLINE T F(lg_find_weights)(int mode, T at, T slope, int order, T weights[4]) {
  T below = mode == LG_NEAREST ? F(lg_round)(at) : F(floor)(at);
  T t = at - below, a = (T)-0.75, p[4] = {1, t, t * t, t * t * t};
  for (int i = 0; i < order; i++)
    p[3] = 3 * slope * p[2], p[2] = 2 * slope * p[1], p[1] = slope * p[0], p[0] = 0;
  if (mode != LG_CUBIC) {
    weights[0] = mode == LG_NEAREST ? p[0] : p[0] - p[1], weights[1] = p[1];
    return below;
  }
  weights[0] = a * (p[3] - 2 * p[2] + p[1]);
  weights[1] = (a + 2) * p[3] - (a + 3) * p[2] + p[0];
  weights[2] = (2 * a + 3) * p[2] - (a + 2) * p[3] - a * p[1];
  weights[3] = a * (p[2] - p[3]);
  return below - 1;
}

LG_INLINE void F(lg_find_taps)(const lg_sampler *s, int mode, int axis, T at, int order,
                               TYPED(lg_taps) * taps) {
  lg_i64 pixels = s->sizes[axis];
  T size = (T)pixels, slope;
  at = F(lg_to_pixels)(s, at, size, &slope);
  if (mode != LG_CUBIC) at = F(lg_pad_coordinate)(s, at, size, &slope);
  if (at != at) {
    taps->count = 1, taps->pixels[0] = 0, taps->weights[0] = at;
    return;
  }
  T first = F(lg_find_weights)(mode, at, slope, order, taps->weights);
  taps->count = order < 1 << mode ? 1 << mode : 0;
  for (int i = 0; i < taps->count; i++) {
    T pixel = first + (T)i;
    if (mode == LG_CUBIC) pixel = F(lg_pad_coordinate)(s, pixel, size, &slope);
    taps->pixels[i] = pixel >= 0 && pixel <= size && (lg_i64)pixel < pixels ? (lg_i64)pixel : -1;
  }
}

typedef struct TYPED(lg_visit) {
  int action;
  T *image, *values;
  lg_i64 first, end, channel_stride;
  T dot;
} TYPED(lg_visit);

// `count` is a constant, so the loop over channels is vectorised.
LG_INLINE void F(lg_visit_pixels)(TYPED(lg_visit) * v, int count, const lg_i64 *offsets,
                                  const T *weights) {
  T *__restrict image = v->image, *__restrict values = v->values;
  if (v->action == LG_SPLAT) {
    for (int i = 0; i < count; i++)
      for (lg_i64 c = v->first; c < v->end; c++)
        LG_ADD_TO(image + offsets[i] + c, weights[i] * values[c]);
    return;
  }
  for (lg_i64 c = v->first; c < v->end; c++) {
    T sum = weights[0] * image[offsets[0] + c * v->channel_stride];
    for (int i = 1; i < count; i++) sum += weights[i] * image[offsets[i] + c * v->channel_stride];
    if (v->action == LG_DOT) v->dot += values[c] * sum;
    if (v->action == LG_GATHER) values[c] += sum;
  }
}

// Each pixel of one plane, with the product of its taps' weights.
LG_INLINE void F(lg_visit_plane)(TYPED(lg_visit) * v, const lg_i64 *strides,
                                 const TYPED(lg_taps) * x, const TYPED(lg_taps) * y, lg_i64 offset,
                                 T weight) {
  if (x->count == 2 && y->count == 2 &&
      (x->pixels[0] | x->pixels[1] | y->pixels[0] | y->pixels[1]) >= 0) {
    lg_i64 at = offset + y->pixels[0] * strides[1] + x->pixels[0] * strides[0];
    lg_i64 offsets[] = {at, at + strides[0], at + strides[1], at + strides[1] + strides[0]};
    T top = weight * y->weights[0], bottom = weight * y->weights[1];
    T weights[] = {top * x->weights[0], top * x->weights[1], bottom * x->weights[0],
                   bottom * x->weights[1]};
    F(lg_visit_pixels)(v, 4, offsets, weights);
    return;
  }
  for (int j = 0; j < y->count; j++) {
    lg_i64 offsets[4];
    T weights[4];
    int count = 0;
    for (int i = 0; i < x->count && y->pixels[j] >= 0; i++) {
      if (x->pixels[i] < 0) continue;
      offsets[count] = offset + y->pixels[j] * strides[1] + x->pixels[i] * strides[0];
      weights[count++] = weight * y->weights[j] * x->weights[i];
    }
    if (count == 4) F(lg_visit_pixels)(v, 4, offsets, weights);
    for (int i = 0; i < count % 4; i++) F(lg_visit_pixels)(v, 1, offsets + i, weights + i);
  }
}

LG_INLINE TYPED(lg_visit) F(lg_begin_visit)(const lg_sampling_args *args, int action, lg_i64 image,
                                            lg_i64 place, lg_i64 first, lg_i64 end) {
  TYPED(lg_visit)
  v = {action,
       (T *)args->images + image * args->batch_stride,
       (T *)args->values + place * args->channels,
       first,
       end,
       args->channel_stride,
       0};
  return v;
}

// ---- Points

// `varied` is the axis to differentiate by once more, or -1.
LG_INLINE T F(lg_visit_point)(const lg_sampling_args *args, int action, int mode, int varied,
                              lg_i64 batch, lg_i64 place, lg_i64 first, lg_i64 end) {
  const lg_sampler *s = &args->sampler;
  const T *at = (const T *)args->points + place * s->rank;
  TYPED(lg_visit) v = F(lg_begin_visit)(args, action, batch, place, first, end);
  TYPED(lg_taps) x, y, z;
  F(lg_find_taps)(s, mode, 0, at[0], s->orders[0] + (varied == 0), &x);
  F(lg_find_taps)(s, mode, 1, at[1], s->orders[1] + (varied == 1), &y);
  z.count = 1, z.pixels[0] = 0, z.weights[0] = 1;
  if (s->rank == 3) F(lg_find_taps)(s, mode, 2, at[2], s->orders[2] + (varied == 2), &z);
  for (int k = 0; k < z.count; k++)
    if (z.pixels[k] >= 0)
      F(lg_visit_plane)(&v, args->strides, &x, &y, z.pixels[k] * args->strides[2], z.weights[k]);
  return v.dot;
}

// The common case, a point of a plane whose taps are all inside, in loops of a constant length.
// With few channels, finding the taps is most of the work. Says whether it was that case.
LG_INLINE int F(lg_sample_inside)(const lg_sampling_args *args, int action, int mode, lg_i64 batch,
                                  lg_i64 place, lg_i64 first, lg_i64 end) {
  const lg_sampler *s = &args->sampler;
  TYPED(lg_visit) v = F(lg_begin_visit)(args, action, batch, place, first, end);
  T weights[2][4], slopes[2][4], dots[] = {0, 0}, margin = mode == LG_CUBIC;
  for (int axis = 0; axis < 2; axis++) {
    T size = (T)s->sizes[axis], slope;
    T at = F(lg_to_pixels)(s, ((const T *)args->points)[2 * place + axis], size, &slope);
    if (!(at > margin && at < size - 1 - margin && at < (T)0x1p23)) return 0;
    v.image += (lg_i64)F(lg_find_weights)(mode, at, slope, 0, weights[axis]) * args->strides[axis];
    F(lg_find_weights)(mode, at, slope, 1, slopes[axis]);
  }
  for (lg_i64 c = first; c < end; c++) {
    T sum = 0, value = v.values[c];
    for (int j = 0; j < 1 << mode; j++) {
      T *row = v.image + j * args->strides[1] + c * v.channel_stride, along = 0, slope = 0;
      for (int i = 0; i < 1 << mode; i++) {
        T *pixel = row + i * args->strides[0];
        if (action == LG_SPLAT) LG_ADD_TO(pixel, value * weights[1][j] * weights[0][i]);
        if (action != LG_SPLAT) along += weights[0][i] * *pixel, slope += slopes[0][i] * *pixel;
      }
      sum += weights[1][j] * along;
      dots[0] += value * weights[1][j] * slope, dots[1] += value * slopes[1][j] * along;
    }
    if (action == LG_GATHER) v.values[c] = sum;
  }
  for (int axis = 0; action == LG_DOT && axis < 2; axis++)
    ((T *)args->slopes)[2 * place + axis] = dots[axis];
  return 1;
}

#define LG_INSIDE(mode) F(lg_sample_inside)(args, action, mode, batch, place, first, end)
LG_INLINE void F(lg_sample_point)(const lg_sampling_args *args, int action, lg_i64 batch,
                                  lg_i64 place, lg_i64 first, lg_i64 end) {
  const lg_sampler *s = &args->sampler;
  int mode = s->mode;
  if (end - first < 8 && s->rank == 2 && !(s->orders[0] | s->orders[1]) &&
      (mode == LG_LINEAR  ? LG_INSIDE(LG_LINEAR)
       : mode == LG_CUBIC ? LG_INSIDE(LG_CUBIC)
                          : LG_INSIDE(LG_NEAREST)))
    return;
  if (action != LG_DOT) F(lg_visit_point)(args, action, mode, -1, batch, place, first, end);
  for (int axis = 0; action == LG_DOT && axis < s->rank; axis++)
    ((T *)args->slopes)[place * s->rank + axis] =
        F(lg_visit_point)(args, LG_DOT, mode, axis, batch, place, first, end);
}
#undef LG_INSIDE

// ---- Boxes

// Gives the number of the place's image, or -1 for a box that is refused. `bin` is x and y.
LG_INLINE lg_i64 F(lg_find_bin)(const lg_sampling_args *args, lg_i64 batch, lg_i64 place, T low[2],
                                T high[2], lg_i64 bin[2]) {
  const lg_sampler *s = &args->sampler;
  const T *box = (const T *)args->points + 5 * (place / (s->bins[0] * s->bins[1]));
  bin[0] = place % s->bins[0], bin[1] = place / s->bins[0] % s->bins[1];
  int is_sound = box[0] >= 1 && box[0] <= (T)s->images && (lg_i64)box[0] <= s->images;
  for (int axis = 0; axis < 2; axis++) {
    low[axis] = box[1 + axis] * (T)s->scale - (T)s->shift;
    high[axis] = box[3 + axis] * (T)s->scale - (T)s->shift;
    is_sound &= F(fabs)(low[axis]) <= (T)0x1p24 && F(fabs)(high[axis]) <= (T)0x1p24;
  }
  return is_sound ? batch * s->images + (lg_i64)box[0] - 1 : -1;
}

// ROI align (He et al., 2017): the mean of a regular grid of bilinear samples in the bin.
LG_INLINE void F(lg_align_bin)(const lg_sampling_args *args, int action, lg_i64 batch, lg_i64 place,
                               lg_i64 first, lg_i64 end) {
  const lg_sampler *s = &args->sampler;
  T start[2], high[2], step[2], weight = 1;
  lg_i64 bin[2], from[2], to[2], image = F(lg_find_bin)(args, batch, place, start, high, bin);
  if (image < 0) return;
  for (int axis = 0; axis < 2; axis++) {
    T side = F(fmax)(high[axis] - start[axis], (T)s->least_side) / (T)s->bins[axis];
    T count = s->ratio ? (T)s->ratio : F(ceil)(side), size = (T)s->sizes[axis];
    if (count < 1) return;
    start[axis] += (T)bin[axis] * side, step[axis] = side / count, weight /= count;
    from[axis] = 0, to[axis] = (lg_i64)count;
    if (count <= size || s->ratio) continue;
    // A box may be far larger than the image, and only the samples near the image count.
    from[axis] = (lg_i64)F(fmax)((-3 - start[axis]) / step[axis], 0);
    to[axis] = (lg_i64)F(fmin)((size + 3 - start[axis]) / step[axis], count);
  }
  TYPED(lg_visit) v = F(lg_begin_visit)(args, action, image, place, first, end);
  for (lg_i64 j = from[1]; j < to[1]; j++) {
    TYPED(lg_taps) x, y;
    T at = start[1] + ((T)j + (T)0.5) * step[1];
    if (at < -1 || at > (T)s->sizes[1]) continue;
    F(lg_find_taps)(s, LG_LINEAR, 1, at, 0, &y);
    for (lg_i64 i = from[0]; i < to[0]; i++) {
      at = start[0] + ((T)i + (T)0.5) * step[0];
      if (at < -1 || at > (T)s->sizes[0]) continue;
      F(lg_find_taps)(s, LG_LINEAR, 0, at, 0, &x);
      F(lg_visit_plane)(&v, args->strides, &x, &y, 0, weight);
    }
  }
}

// ROI pooling (Girshick, 2015): where the first maximum or NaN is, among the bin's whole pixels.
LG_INLINE void F(lg_search_bin)(const lg_sampling_args *args, lg_i64 batch, lg_i64 place,
                                lg_i64 first, lg_i64 end) {
  const lg_sampler *s = &args->sampler;
  T low[2], high[2];
  lg_i64 bin[2], from[2] = {0, 0}, to[2] = {0, 0};
  lg_i64 image = F(lg_find_bin)(args, batch, place, low, high, bin);
  for (int axis = 0; image >= 0 && axis < 2; axis++) {
    T start = F(round)(low[axis]);
    T side = F(fmax)(F(round)(high[axis]) - start + 1, 1) / (T)s->bins[axis];
    from[axis] = (lg_i64)F(fmax)(start + F(floor)((T)bin[axis] * side), 0);
    to[axis] = (lg_i64)(start + F(ceil)((T)(bin[axis] + 1) * side));
    if (to[axis] > s->sizes[axis]) to[axis] = s->sizes[axis];
  }
  int is_filled = from[0] < to[0] && from[1] < to[1];
  if (first == 0) args->filled[place] = (unsigned char)is_filled;
  lg_i64 width = s->sizes[0], plane = width * s->sizes[1], channels = args->channels;
  lg_i64 *positions = (lg_i64 *)args->values + place * channels;
  const T *pixels = (const T *)args->images + batch * s->images * plane * channels;
  lg_i64 corner = (image - batch * s->images) * plane;
  lg_i64 start = is_filled ? corner + from[1] * width + from[0] : 0;
  for (lg_i64 strip = first; strip < end; strip += LG_STRIP) {
    lg_i64 count = end - strip < LG_STRIP ? end - strip : LG_STRIP;
    const T *column = pixels + start * channels + strip;
    T best[LG_STRIP];
    int found[LG_STRIP];
    for (int c = 0; c < count; c++) best[c] = column[c], found[c] = 0;
    for (lg_i64 j = 0; j < to[1] - from[1]; j++) {
      for (lg_i64 at = j * width; at < j * width + to[0] - from[0]; at++) {
        for (int c = 0; c < count; c++) {
          T value = column[at * channels + c];
          int wins = !(value <= best[c]) & (best[c] == best[c]);
          best[c] = wins ? value : best[c], found[c] = wins ? (int)at : found[c];
        }
      }
    }
    for (int c = 0; c < count; c++) positions[strip + c] = start + found[c] + 1;
  }
}

// Whether two of `count` boxes {4, count} overlap by more than `threshold` of their union.
LG_INLINE int F(lg_boxes_overlap)(const T *boxes, lg_i64 count, lg_i64 a, lg_i64 b,
                                  double threshold) {
  T shared = 1, areas[] = {1, 1};
  for (int axis = 0; axis < 2; axis++) {
    const T *low = boxes + axis * count, *high = low + 2 * count;
    T side = (high[a] < high[b] ? high[a] : high[b]) - (low[a] > low[b] ? low[a] : low[b]);
    shared *= side > 0 ? side : 0;
    areas[0] *= high[a] - low[a], areas[1] *= high[b] - low[b];
  }
  return (double)(shared / (areas[0] + areas[1] - shared)) > threshold;
}
