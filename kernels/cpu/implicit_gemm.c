// Convolution as an implicit GEMM: a product that gathers windows straight from the images, or from
// a padded copy. It has a row for each position, and a step of depth for each input channel and
// tap. A 1 x 1 convolution is then a plain product, with no copy and no list of offsets.
#include "convolution.h"

enum {
  SLAB_BYTES = 128 * 1024,  // of packed weights, or of their gradients, in one task
  BLOCK_BYTES = 96 * 1024,  // of the source and the target, in one task
  ROW_UNIT = 6,             // a register tile
  MIN_ROWS = 48,            // of a task
  MAX_ROWS = 240,           //
  WEIGHT_BLOCK = 128,       // rows summed at a time for the weight's gradient
  WEIGHT_TASKS = 8,         // at least, whatever the number of threads
};

typedef struct product {
  const lg_convolution *c;
  lg_phase phase;
  // The source within a border of zeros.
  void *source;
  int64_t pitch, before[LG_AXES], padded[LG_AXES];
  int64_t depth, *source_steps, *weight_taps;
  bool gathers_rows, scatters_rows;  // whether a phase's rows are not simply the pixels
  // Each group's outputs are cut into panels of `width`. A task is one slab of panels, which may
  // span groups, for one part of the rows.
  int64_t width, group_panels, panels, slabs, parts;
  const void *kept;
  void *buffers, *sums;
  int64_t buffer_size;
} product;

static void find_border(product *p) {
  const lg_window *w = p->c->window;
  for (int axis = 0; axis < LG_AXES; axis++) {
    int64_t span = (w->taps[axis] - 1) * w->dilation[axis], stride = w->stride[axis];
    int64_t lowest = -w->padding[axis], highest = (w->grid[axis] - 1) * stride + span + lowest;
    if (p->c->role == LG_TRANSPOSE) {
      lowest = (w->padding[axis] - span) / stride;
      highest = (w->image[axis] - 1 + w->padding[axis]) / stride;
    }
    p->before[axis] = lg_imax(0, -lowest);
    p->padded[axis] = p->before[axis] + lg_imax(p->c->source.sizes[axis], highest + 1);
  }
}

// An item is one line of a padded image.
static void pad_lines(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const product *p = state;
  const lg_images *s = &p->c->source;
  lg_dtype dtype = p->c->dtype;
  size_t pixel_bytes = p->pitch * lg_dtype_size(dtype);
  for (int64_t line = begin; line < end; line++) {
    int64_t slice = line / p->padded[1];
    int64_t at[] = {slice % p->padded[0] - p->before[0], line % p->padded[1] - p->before[1], 0};
    char *to = (char *)p->source + line * p->padded[2] * pixel_bytes;
    bool inside = at[0] >= 0 && at[0] < s->sizes[0] && at[1] >= 0 && at[1] < s->sizes[1];
    int64_t count = inside ? s->sizes[2] : 0, after = p->before[2] + count;
    memset(to, 0, p->before[2] * pixel_bytes);
    memset(to + after * pixel_bytes, 0, (p->padded[2] - after) * pixel_bytes);
    if (!inside) continue;
    void *from =
        lg_element(s->data, dtype, lg_pixel(s->sizes, slice / p->padded[0], at) * s->pitch);
    to += p->before[2] * pixel_bytes;
    if (p->pitch == s->pitch) {
      memcpy(to, from, count * pixel_bytes);
    } else {
      lg_copy_tile((lg_tile){to, dtype, p->pitch, 1}, (lg_tile){from, dtype, s->pitch, 1}, count,
                   s->pitch);
    }
  }
}

static void pad_source(product *p, lg_workspace *work) {
  const lg_convolution *c = p->c;
  find_border(p);
  p->source = c->source.data, p->pitch = c->source.pitch;
  if (lg_volume(p->padded) == lg_volume(c->source.sizes)) return;
  // An odd number of cache lines, so that neighbouring pixels do not compete for a few sets.
  int64_t line = 64 / (int64_t)lg_dtype_size(c->dtype),
          lines = c->batch * p->padded[0] * p->padded[1];
  if (p->pitch % (4 * line) == 0) p->pitch += line;
  p->source = lg_workspace_take(work, c->batch * lg_volume(p->padded), p->pitch, c->dtype);
  if (p->source) lg_parallel_for(lines, p->padded[2] * p->pitch, pad_lines, p);
}

// Depth runs as a filter does, with taps inside channels.
static void list_steps(product *p) {
  const lg_convolution *c = p->c;
  int64_t taps = p->phase.taps;
  for (int64_t i = 0; i < taps; i++) {
    lg_tap tap = lg_find_tap(c, &p->phase, i);
    for (int axis = 0; axis < LG_AXES; axis++) tap.reach[axis] += p->before[axis];
    p->source_steps[i] = lg_pixel(p->padded, 0, tap.reach) * p->pitch;
    p->weight_taps[i] = tap.index;
  }
  p->depth = taps * c->source.channels;
  for (int64_t step = 0; step < p->depth - taps; step++)
    p->source_steps[step + taps] = p->source_steps[step] + 1;
  p->gathers_rows = taps != 1;
  for (int axis = 0; axis < LG_AXES; axis++) {
    const lg_phase_axis *along = &p->phase.axes[axis];
    p->gathers_rows |= along->count != p->padded[axis] || along->source_step != 1;
  }
  p->scatters_rows = p->phase.rows != c->batch * lg_volume(c->target.sizes);
}

// The product's a for the first group, and `rows` rows from `first`. `offsets` is room for their
// list.
static lg_gemm windows_of(const product *p, int64_t first, int64_t rows, int64_t *offsets) {
  lg_gemm g = {.m = rows, .k = p->depth, .a_row_stride = p->pitch, .a_column_stride = 1};
  if (p->gathers_rows) {
    lg_cursor row = lg_cursor_at(&p->phase, first);
    for (int64_t i = 0; i < rows; i++, lg_advance(&p->phase, &row))
      offsets[i] = lg_source_pixel(&p->phase, p->padded, &row) * p->pitch;
    g.a_rows = offsets, g.a_columns = p->source_steps;
  }
  g.a = lg_element(p->source, p->c->dtype, p->gathers_rows ? 0 : first * p->pitch);
  return g;
}

static int64_t fewest_slabs(const product *p) {
  int64_t panel_bytes = lg_imax(1, p->depth) * p->width * (int64_t)lg_dtype_size(p->c->dtype);
  return lg_ceil_div(p->panels, lg_imax(1, SLAB_BYTES / panel_bytes));
}

// No sum is split, so this may depend on the number of threads. They share out the larger operand.
static void cut_into_tasks(product *p) {
  const lg_convolution *c = p->c;
  int64_t threads = lg_threads(), rows = p->phase.rows;
  bool by_panels = p->depth * c->target.channels > rows * (c->source.channels + c->target.channels);
  p->slabs = fewest_slabs(p);
  if (by_panels) p->slabs = lg_imin(p->panels, lg_ceil_div(p->slabs, threads) * threads);
  int64_t slab = lg_ceil_div(p->panels, p->slabs);
  int64_t row_bytes = (lg_ceil_div(slab, p->group_panels) * c->source.channels + slab * p->width) *
                      (int64_t)lg_dtype_size(c->dtype);
  int64_t most = lg_imin(MAX_ROWS, lg_imax(MIN_ROWS, BLOCK_BYTES / row_bytes));
  p->parts = lg_ceil_div(rows, most / ROW_UNIT * ROW_UNIT);
  if (!by_panels || p->slabs % threads) p->parts = lg_ceil_div(p->parts, threads) * threads;
  p->parts = lg_imin(p->parts, lg_ceil_div(rows, ROW_UNIT));
}

// More parts use more threads and round less, but each has sums of its own.
static void cut_sum_into_tasks(product *p) {
  int64_t rows = p->phase.rows, slabs = fewest_slabs(p);
  p->parts = lg_imax(WEIGHT_TASKS, lg_imin(64, rows / (16 * p->depth))) / slabs;
  p->parts = lg_imax(1, lg_imin(p->parts, rows / (2 * (int64_t)WEIGHT_BLOCK)));
  if (p->parts > 2) p->parts -= p->parts % 2;
  p->slabs = lg_imin(p->panels, lg_imax(slabs, WEIGHT_TASKS / p->parts));
  if (p->parts == 1) p->slabs = lg_imin(p->panels, p->slabs + p->slabs % 2);
}

typedef struct task {
  int64_t part, first_panel, end_panel;
} task;

static task find_task(const product *p, int64_t index) {
  int64_t slab = index / p->parts;
  return (task){index % p->parts, p->panels * slab / p->slabs, p->panels * (slab + 1) / p->slabs};
}

static int64_t part_start(const product *p, int64_t part, int64_t unit) {
  return lg_imin(p->phase.rows, lg_ceil_div(p->phase.rows, unit) * part / p->parts * unit);
}

typedef struct panel {
  int64_t group, column, columns;  // the last two are within the group
  int64_t source_channel, target_channel;
} panel;

static panel find_panel(const product *p, int64_t index) {
  const lg_convolution *c = p->c;
  int64_t group = c->groups > 1 ? index / p->group_panels : 0;
  int64_t column = (index - group * p->group_panels) * p->width;
  return (panel){group, column, lg_imin(p->width, c->target.channels - column),
                 group * c->source.channels, group * c->target.channels + column};
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/implicit_gemm.inc"
#include "each_type.h"

bool lg_convolve_by_gemm(const lg_convolution *c) {
  product p = {.c = c};
  lg_workspace work = {.device = c->device};
  int64_t taps = lg_volume(c->window->taps);
  pad_source(&p, &work);
  p.source_steps = lg_workspace_take(&work, c->source.channels + 1, taps, LG_INT64);
  if (!work.failed) {
    p.weight_taps = p.source_steps + c->source.channels * taps;
    (c->dtype == LG_FLOAT32 ? run_f32 : run_f64)(&p, &work);
  }
  return lg_workspace_release(&work);
}
