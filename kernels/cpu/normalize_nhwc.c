// Batch and group norm with vectors across channels. One pass sums each channel over parts of the
// pixels, the sets' statistics come from those sums, and a second pass writes the result.
#include "normalize_nhwc.h"

#include "backend/clamped_primitives.h"
#include "moments.h"

enum {
  // Sums run in the element type over a block, which stays in the first cache, and in float64
  // beyond.
  BLOCK_BYTES = 8 * 1024,
  MIN_BLOCK = 32,   // pixels
  CHAINS = 4,       // of additions, side by side
  TASKS = 16,       // at least, whatever the number of threads
  MIN_PART = 4096,  // elements
};

// The numbers for each channel of one row. With d = x * UNIT - CENTRE, (x - mean) / deviation is
// d * SCALE + REST, where REST holds what rounding took from the mean. The result is d * GAIN +
// SHIFT, and its gradient is (g * weight + d * SCALE * SLOPE + LEVEL) * SCALE * UNIT.
typedef enum table { UNIT, CENTRE, SCALE, REST, GAIN, SHIFT, SLOPE, LEVEL, TABLES } table;

typedef struct norm {
  const lg_normalize_params *params;
  const lg_clamped_normalize_params *clamp;  // or NULL
  int64_t groups, members, channels;
  int64_t rows, pixels;  // a set lies in one row, which for batch norm is the whole batch
  int64_t parts, block;  // a task is one part of a row
  int64_t width;         // the channels, in whole vectors
  const void *x, *g, *weight, *bias;
  void *result, *tables;
  lg_moments *moments;
  double *sums;  // two rows of `width` for each task
} norm;

static norm describe(const lg_launch *launch, const lg_array *x, lg_workspace *work) {
  norm n = {.params = launch->params,
            .groups = x->shape[1],
            .members = x->shape[2],
            .channels = x->shape[1] * x->shape[2],
            .x = x->data,
            .result = launch->outputs[0]->data};
  n.rows = n.params->across_batch ? 1 : x->shape[0];
  n.pixels = x->shape[0] / n.rows * x->shape[3];
  n.width = lg_ceil_div(n.channels, LG_F32_LANES) * LG_F32_LANES;
  n.block = lg_imax(MIN_BLOCK, BLOCK_BYTES / (n.width * (int64_t)lg_dtype_size(x->dtype)));
  int64_t most = lg_imin(n.pixels / MIN_BLOCK, n.pixels * n.channels / MIN_PART);
  n.parts = lg_imax(1, lg_imin(TASKS / n.rows, most));
  if (n.parts > 2) n.parts -= n.parts % 2;
  n.tables = lg_workspace_take(work, n.rows * TABLES, n.width, x->dtype);
  n.sums = lg_workspace_take(work, 2 * n.rows * n.parts, n.width, LG_FLOAT64);
  return n;
}

// Counted over all rows.
static int64_t first_pixel(const norm *n, int64_t task) {
  return task / n->parts * n->pixels + n->pixels * (task % n->parts) / n->parts;
}

static double *sums_of(const norm *n, int64_t task) { return n->sums + 2 * task * n->width; }

static void run_tasks(norm *n, lg_range_task task) {
  lg_parallel_for(n->rows * n->parts, 2 * n->pixels / n->parts * n->width, task, n);
}

// Moments merge as in Chan, Golub and LeVeque (1979). `squares` is the sum of squared deviations.
LG_INLINE void merge(double *mean, double *squares, double count, double other_mean,
                     double other_squares, double share) {
  double distance = other_mean - *mean;
  *mean += distance * share;
  *squares += other_squares + distance * (count * share) * distance;
}

// From the means and squares that the tasks of its row found.
static lg_moments moments_of(const norm *n, int64_t row, int64_t group, double unit) {
  const double *sums = sums_of(n, row * n->parts) + group * n->members;
  double mean = 0, squares = 0, count = (double)n->pixels;
  for (int64_t i = 0; i < n->members; i++)
    merge(&mean, &squares, count * (double)i, sums[i], sums[n->width + i], 1 / (double)(i + 1));
  return (lg_moments){mean, squares / (count * (double)n->members), unit};
}

// Leaves each row's moments in the place of its first part's.
static void merge_parts(const norm *n) {
  for (int64_t task = 0; task < n->rows * n->parts; task++) {
    int64_t first = task - task % n->parts;
    if (task == first) continue;
    double count = (double)(first_pixel(n, task) - first_pixel(n, first));
    double added = (double)(first_pixel(n, task + 1) - first_pixel(n, task));
    double *total = sums_of(n, first), *sums = sums_of(n, task), share = added / (count + added);
    LG_SIMD for (int64_t i = 0; i < n->channels; i++)
        merge(&total[i], &total[n->width + i], count, sums[i], sums[n->width + i], share);
  }
}

static void add_sums(const norm *n, int64_t to, int64_t from) {
  double *total = sums_of(n, to), *sums = sums_of(n, from);
  LG_SIMD for (int64_t i = 0; i < 2 * n->width; i++) total[i] += sums[i];
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/normalize_nhwc.inc"
#include "each_type.h"

static bool normalize(const lg_launch *launch, bool clamps) {
  lg_workspace work = {.device = launch->device};
  norm n = describe(launch, launch->inputs[0], &work);
  n.weight = launch->inputs[1]->data, n.bias = launch->inputs[2]->data;
  n.moments = (lg_moments *)launch->outputs[1]->data;
  if (clamps) n.clamp = launch->params;
  if (!work.failed) (launch->inputs[0]->dtype == LG_FLOAT32 ? normalize_f32 : normalize_f64)(&n);
  return lg_workspace_release(&work);
}

static bool differentiate(const lg_launch *launch, bool clamps) {
  lg_workspace work = {.device = launch->device};
  const lg_array *x = launch->inputs[1];
  norm n = describe(launch, x, &work);
  n.g = launch->inputs[0]->data, n.weight = launch->inputs[2]->data;
  n.moments = (lg_moments *)launch->inputs[3]->data;
  if (clamps) n.clamp = launch->params, n.bias = launch->inputs[4]->data;
  if (work.failed) return lg_workspace_release(&work);
  (x->dtype == LG_FLOAT32 ? differentiate_f32 : differentiate_f64)(&n);
  for (int64_t row = 1; row < n.rows; row++) add_sums(&n, 0, row * n.parts);
  lg_convert(launch->outputs[1]->data, x->dtype, 1, n.sums + n.width, LG_FLOAT64, 1, n.channels);
  lg_convert(launch->outputs[2]->data, x->dtype, 1, n.sums, LG_FLOAT64, 1, n.channels);
  return lg_workspace_release(&work);
}

bool lg_normalize_nhwc(const lg_launch *launch) { return normalize(launch, false); }
bool lg_normalize_gradient_nhwc(const lg_launch *launch) { return differentiate(launch, false); }
LG_CPU_KERNEL(clamped_normalize) { return normalize(launch, true); }
LG_CPU_KERNEL(clamped_normalize_gradient) { return differentiate(launch, true); }
