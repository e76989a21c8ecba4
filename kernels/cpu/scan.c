// "scan", "linear_scan" and "scan_gradient": inclusive prefix scans along one dimension of {...,
// length, ...}. The linear scan is the first-order recurrence y[i] = a[i] * y[i - 1] + b[i].
//
// Independent rows fill the SIMD lanes, and a float's running value (the carry) is float64. A long
// row uses reduce-then-scan (Blelloch, 1990) over blocks of a fixed size, which fill the lanes as
// if they were rows.
#include "lanes.h"
#include "scan_vectors.h"
#include "stream.h"

enum {
  NARROW = 16,    // lanes that have to be transposed
  WIDTH = 2048,   // lanes that are adjacent
  BUFFER = 4096,  // elements of a tile
  PIECE = 1024,   // the same, along memory or when streaming, so that stores overlap loads
  FLUSH = 256,    // steps between two flushes of tiny carries
  BLOCK = 4080,   // steps; not a power of two, so that blocks do not share cache sets
  TAIL = 512,     // the steps at the end of a block that are summarised first
  BLOCKS = 64,    // in one round, which stays in the cache between its two passes
};

typedef enum recurrence {
  SUM = LG_CUMSUM,
  PRODUCT = LG_CUMPROD,
  LOG_SUM = LG_LOGCUMSUMEXP,
  MAXIMUM = LG_CUMMAX,
  LINEAR,
  ABSORBING
} recurrence;

// Row 0 of each tile is the first step visited, so the row strides of a reversed scan are negative.
typedef struct steps {
  recurrence kind;
  lg_tile y, x, factors;  // with no data in `y`, nothing is stored
  int64_t count, width;
  bool starts;  // the first step takes no carry, and its factor must not be read
  // NULL unless this is a gradient. Each y is then multiplied by its partner at the next step, and
  // stored in the products. Both have the layout of `y`, and the products may overwrite it.
  void *values, *products;
  bool streams;  // the results go to cold memory
} steps;

typedef struct scan {
  recurrence kind;
  const lg_array *arrays[3];  // y, x, factors
  int64_t dim, length;
  bool reverse, lagged;
  const lg_array *values, *products;
  lg_lanes lanes;
} scan;

// One round over blocks of a row. The arrays hold the carry's type.
typedef struct scan_round {
  steps blocks;
  void *carries, *gains;
  int64_t together;  // blocks in a task
} scan_round;

static inline bool has_factors(recurrence kind) { return kind >= LINEAR; }

LG_INLINE void move_steps(steps *s, int64_t step, int64_t lane) {
  if (s->products) {
    int64_t offset = step * s->y.row_stride + lane * s->y.column_stride;
    s->values = lg_element(s->values, s->y.dtype, offset);
    s->products = lg_element(s->products, s->y.dtype, offset);
  }
  if (s->y.data) s->y = lg_tile_at(s->y, step, lane);
  s->x = lg_tile_at(s->x, step, lane);
  s->factors = lg_tile_at(s->factors, step, lane);
  s->starts = s->starts && step == 0;
}

static steps steps_at(steps s, int64_t step, int64_t lane) {
  move_steps(&s, step, lane);
  return s;
}

static steps find_steps(const scan *s, int64_t group) {
  int64_t offsets[LG_MAX_LANE_ARRAYS], width = lg_lanes_find(&s->lanes, group, offsets);
  lg_tile tiles[3];
  for (int i = 0; i < 3; i++) {
    tiles[i] = lg_lanes_tile(&s->lanes, i, s->arrays[i], s->dim, offsets);
    if (s->reverse) {
      tiles[i] = lg_tile_at(tiles[i], s->length - 1, 0);
      tiles[i].row_stride *= -1;
    }
  }
  if (s->lagged) tiles[2] = lg_tile_at(tiles[2], -1, 0);
  steps found = {s->kind, tiles[0], tiles[1], tiles[2], s->length, width, true, NULL, NULL, false};
  if (s->products) {
    ptrdiff_t start = (char *)tiles[0].data - (char *)s->arrays[0]->data;
    found.values = (char *)s->values->data + start;
    found.products = (char *)s->products->data + start;
    found.count--;  // the last step has no next
  }
  return found;
}

// A buffer for `rows` steps of a tile, which runs the same way through memory.
static lg_tile buffer_for(lg_tile tile, void *buffer, lg_dtype dtype, int64_t rows, int64_t width) {
  if (tile.row_stride >= 0) return (lg_tile){buffer, dtype, width, 1};
  return (lg_tile){lg_element(buffer, dtype, (rows - 1) * width), dtype, -width, 1};
}

// Whether each lane is best scanned alone, by scan_vectors.
static bool runs_along_memory(const steps *s) {
  return lg_compute_dtype(s->x.dtype) == LG_FLOAT32 && s->kind != LOG_SUM && s->kind != MAXIMUM &&
         lg_magnitude(s->y.row_stride) == 1 && lg_magnitude(s->x.row_stride) <= 1 && s->count >= 64;
}

// These two give scan_vectors constants, so that each case is a loop of its own.
LG_INLINE bool scan_vectors_to(float *y, const steps *s, int way, int64_t count, double state[2]) {
  const float *x = s->x.data, *values = s->products ? s->values : NULL;
  if (has_factors(s->kind))
    return scan_vectors((vector_scan){y, s->factors.data, x, values, true, true, way}, count,
                        state);
  if (s->kind == PRODUCT)
    return scan_vectors((vector_scan){y, x, NULL, NULL, true, false, way}, count, state);
  return scan_vectors((vector_scan){y, NULL, x, NULL, false, true, way}, count, state);
}

LG_INLINE bool scan_vectors_of(float *y, const steps *s, int way, int64_t count, double state[2]) {
  return y ? scan_vectors_to(y, s, way, count, state) : scan_vectors_to(NULL, s, way, count, state);
}

// Scans the whole vectors of one lane of float32 tiles, and leaves the remaining steps in `s`.
// Infinities and NaN depend on the order of operations, so it does nothing if it meets one.
static void advance_vectors(steps *s, bool stores, double *carry, double *gain) {
  int64_t count = s->count - s->count % WIDE_LANES;
  double state[] = {*carry, gain ? *gain : 1};
  float *y = stores ? s->y.data : NULL;
  if (!(s->y.row_stride > 0 ? scan_vectors_of(y, s, 1, count, state)
                            : scan_vectors_of(y, s, -1, count, state)))
    return;
  *carry = state[0];
  if (gain) *gain = state[1];
  move_steps(s, count, 0), s->count -= count;
}

// Whether a thread should stream its results, which are `lanes` of these steps and end at `last`.
static bool should_stream(const steps *s, int64_t lanes, void *last) {
  if (!s->y.data || s->kind == LOG_SUM || s->y.dtype != lg_compute_dtype(s->y.dtype)) return false;
  int64_t size = (int64_t)lg_dtype_size(s->y.dtype);
  int64_t run = runs_along_memory(s) ? s->count : s->y.column_stride == 1 ? s->width : 1;
  return run * size >= LG_MIN_STREAM_RUN && lanes * s->count * size >= LG_MIN_STREAM_BYTES &&
         lg_is_cold(s->y.data, last);
}

static void *last_result(const steps *s) {
  return s->y.data ? lg_tile_at(s->y, s->count - 1, s->width - 1).data : NULL;
}

// The steps of one tile. Results depend on where a scan along memory is cut, so that never varies.
static int64_t tile_depth(const steps *s, bool along) {
  if (along) return PIECE;
  int64_t depth = FLUSH;
  while (depth > 1 && depth * s->width > (s->streams ? PIECE : BUFFER)) depth /= 2;
  return depth;
}

// lg_read_tile, which for a lane that runs `along` memory also makes the steps adjacent.
static lg_tile read_steps(lg_tile buffer, lg_tile from, int64_t rows, int64_t width, bool along) {
  if (!along) return lg_read_tile(buffer, from, rows, width);
  if (from.dtype == buffer.dtype && from.row_stride == buffer.row_stride) return from;
  lg_copy_tile(buffer, from, rows, 1);
  return buffer;
}

static double log_add_exp(double a, double b) {
  if (a == b) return a + M_LN2;
  return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

#define LG_TEMPLATE "cpu/scan.inc"
#include "each_type.h"

static bool run_scan(scan *s) {
  const lg_array *y = s->arrays[0];
  lg_dtype dtype = lg_compute_dtype(y->dtype);
  s->length = LG_SIZE(y, s->dim);
  lg_lanes_init(&s->lanes, s->arrays, 3, lg_dim_bit(s->dim), LG_LOGICAL_ORDER);
  int64_t lanes = s->lanes.size, width = lanes < 4 ? 1 : NARROW;
  if (lanes * s->lanes.rest.size <= NARROW && lanes < NARROW && s->length > 4 * (int64_t)BLOCK) {
    lg_lanes_cut(&s->lanes, 1);
    for (int64_t row = 0; row < s->lanes.groups; row++) {
      LG_OF_TYPE(dtype, scan_in_blocks)(find_steps(s, row));
    }
    return true;
  }
  if (s->lanes.strides[0] == 1 && lanes > NARROW) {
    int64_t share = lg_ceil_div(lanes, lg_ceil_div(lg_threads(), s->lanes.rest.size));
    width = lg_imin(WIDTH, lg_ceil_div(share, NARROW) * NARROW);
    // Inputs that have to be transposed need tiles that are deep as well.
    if (lg_imax(s->lanes.strides[1], s->lanes.strides[2]) > 1) width = lg_imin(width, 64);
  }
  lg_lanes_cut(&s->lanes, width);
  lg_parallel_for(s->lanes.groups, s->lanes.width * s->length * (s->kind == LOG_SUM ? 64 : 3),
                  LG_OF_TYPE(dtype, scan_groups), s);
  return true;
}

LG_CPU_KERNEL(scan) {
  const lg_scan_params *params = launch->params;
  scan s;
  s.kind = (recurrence)params->kind, s.dim = params->dim;
  s.reverse = params->reverse, s.lagged = false, s.products = NULL;
  s.arrays[0] = launch->outputs[0], s.arrays[1] = s.arrays[2] = launch->inputs[0];
  return run_scan(&s);
}

LG_CPU_KERNEL(linear_scan) {
  const lg_linear_scan_params *params = launch->params;
  scan s;
  s.kind = params->absorbing ? ABSORBING : LINEAR, s.dim = params->dim;
  s.reverse = params->reverse, s.lagged = params->lagged, s.products = NULL;
  s.arrays[0] = launch->outputs[0], s.arrays[1] = launch->inputs[1],
  s.arrays[2] = launch->inputs[0];
  return run_scan(&s);
}

LG_CPU_KERNEL(scan_gradient) {
  const lg_linear_scan_params *params = launch->params;
  scan s = {
      .kind = ABSORBING,
      .arrays = {launch->outputs[launch->output_count - 1], launch->inputs[1], launch->inputs[0]},
      .dim = params->dim,
      .reverse = !params->reverse,
      .lagged = true,
      .values = launch->inputs[2],
      .products = launch->outputs[0]};
  return run_scan(&s);
}
