// Resizing with a separable filter that widens as the image shrinks, as Pillow's does. Each output
// row is a weighted sum of input rows, which is then filtered along its length while in the cache.
#include <math.h>
#include <string.h>

#include "backend/image_primitives.h"
#include "backend/workspace.h"
#include "cpu/cpu.h"
#include "cpu/vector.h"

// A pixel of up to this many channels is one vector.
enum { LANES = 4 };
typedef float pixel __attribute__((vector_size(LANES * sizeof(float))));

// Output position i is the sum of weights[i * taps + k] times input position first[i] + k.
typedef struct filter {
  int64_t taps, *first;
  float *weights;
} filter;

static double response(lg_image_filter kind, double distance) {
  double x = fabs(distance);
  if (kind == LG_BILINEAR) return x < 1 ? 1 - x : 0;
  // Keys' cubic, with a = -0.5.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

static filter make_filter(lg_workspace *work, lg_image_filter kind, int64_t from, int64_t to) {
  double scale = (double)from / (double)to, width = fmax(scale, 1);
  double reach = kind == LG_BILINEAR ? width : 2 * width;
  filter f = {.taps =
                  kind == LG_NEAREST || from == to ? 1 : lg_imin((int64_t)ceil(2 * reach), from)};
  f.first = lg_workspace_take(work, to, 1, LG_INT64);
  f.weights = lg_workspace_take(work, to, f.taps, LG_FLOAT32);
  for (int64_t i = 0; i < to && !work->failed; i++) {
    double centre = ((double)i + 0.5) * scale, total = 0;
    float *weights = f.weights + i * f.taps;
    int64_t first = f.taps == 1 ? (2 * i + 1) * from / (2 * to) : (int64_t)(centre - reach + 0.5);
    f.first[i] = first = lg_imin(lg_imax(first, 0), from - f.taps);
    for (int64_t k = 0; k < f.taps; k++) {
      double distance = ((double)(first + k) + 0.5 - centre) / width;
      total += weights[k] = f.taps == 1 ? 1 : (float)response(kind, distance);
    }
    for (int64_t k = 0; k < f.taps; k++) weights[k] = (float)(weights[k] / total);
  }
  return f;
}

// Two rows at a time, which halves the loads and stores of the sum.
#define SUM_ROWS(T)                                                               \
  for (int64_t k = 0; k < taps; k += 2) {                                         \
    const T *restrict a = (const T *)rows + k * stride;                           \
    const T *restrict b = k + 1 < taps ? a + stride : a;                          \
    float u = weights[k], v = k + 1 < taps ? weights[k + 1] : 0;                  \
    if (k == 0) {                                                                 \
      LG_SIMD for (int64_t i = 0; i < length; i++) sum[i] = u * a[i] + v * b[i];  \
    } else {                                                                      \
      LG_SIMD for (int64_t i = 0; i < length; i++) sum[i] += u * a[i] + v * b[i]; \
    }                                                                             \
  }

static void sum_rows(float *restrict sum, const char *rows, lg_dtype dtype, int64_t stride,
                     int64_t length, const float *weights, int64_t taps) {
  if (dtype == LG_UINT8) {
    SUM_ROWS(lg_u8)
  } else {
    SUM_ROWS(float)
  }
}

// Both rows have LANES spare elements: a pixel's unused lanes reach into the next one.
LG_INLINE void filter_row(float *to, const float *from, int64_t width, int64_t channels, filter f,
                          int64_t taps) {
  for (int64_t x = 0; x < width; x++) {
    const float *source = from + f.first[x] * channels, *weights = f.weights + x * taps;
    pixel sum = {0}, value;
    for (int64_t k = 0; k < taps; k++) {
      memcpy(&value, source + k * channels, sizeof value);
      sum += weights[k] * value;
    }
    memcpy(to + x * channels, &sum, sizeof sum);
  }
}

static void round_row(lg_u8 *restrict to, const float *restrict row, int64_t length) {
  LG_SIMD for (int64_t i = 0; i < length; i++) {
    int32_t level = (int32_t)(row[i] + 0.5F);
    level = level < 0 ? 0 : level;
    to[i] = (lg_u8)(level > 255 ? 255 : level);
  }
}

// `plane` is the distance between the output's channels.
LG_INLINE void split_channels(char *restrict to, int64_t plane, const char *restrict pixels,
                              int64_t width, int64_t channels, int64_t size) {
  LG_SIMD for (int64_t x = 0; x < width; x++) {
    for (int64_t c = 0; c < channels; c++)
      memcpy(to + (c * plane + x) * size, pixels + (x * channels + c) * size, size);
  }
}

static void store_row(const lg_array *y, int64_t i, const float *row, lg_u8 *bytes) {
  int64_t channels = y->shape[0], width = y->shape[2], plane = y->shape[1] * width;
  if (y->dtype == LG_FLOAT32) {
    char *to = y->data + i * width * sizeof *row;
    split_channels(to, plane, (const char *)row, width, channels, sizeof *row);
    return;
  }
  round_row(bytes, row, width * channels);
  if (channels == 3) {
    split_channels(y->data + i * width, plane, (char *)bytes, width, 3, 1);
  } else {
    split_channels(y->data + i * width, plane, (char *)bytes, width, channels, 1);
  }
}

LG_CPU_KERNEL(resize_image) {
  const lg_resize_image_params *params = launch->params;
  const lg_array *x = launch->inputs[0], *y = launch->outputs[0];
  int64_t channels = x->shape[2], size = (int64_t)lg_dtype_size(x->dtype);
  int64_t in_length = x->shape[1] * channels, out_length = params->width * channels;
  lg_workspace work = {.device = x->device};
  filter down = make_filter(&work, params->filter, x->shape[0], params->height);
  filter across = make_filter(&work, params->filter, x->shape[1], params->width);
  float *sum = lg_workspace_take(&work, in_length + LANES, 1, LG_FLOAT32);
  float *row = lg_workspace_take(&work, out_length + LANES, 1, LG_FLOAT32);
  lg_u8 *bytes = lg_workspace_take(&work, out_length, 1, LG_UINT8);
  if (!work.failed) memset(sum + in_length, 0, LANES * sizeof *sum);
  for (int64_t i = 0; i < params->height && !work.failed; i++) {
    sum_rows(sum, x->data + down.first[i] * x->strides[0] * size, x->dtype, x->strides[0],
             in_length, down.weights + i * down.taps, down.taps);
    // A constant count unrolls the usual filters.
    switch (across.taps) {
      case 2: filter_row(row, sum, params->width, channels, across, 2); break;
      case 3: filter_row(row, sum, params->width, channels, across, 3); break;
      case 4: filter_row(row, sum, params->width, channels, across, 4); break;
      default: filter_row(row, sum, params->width, channels, across, across.taps);
    }
    store_row(y, i, row, bytes);
  }
  return lg_workspace_release(&work);
}
