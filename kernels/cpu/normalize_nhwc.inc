// normalize_nhwc.c's loops for one type.

LG_INLINE T *TYPED(table_of)(const norm *n, int64_t row, table which) {
  return (T *)n->tables + (row * TABLES + which) * n->width;
}

// These are for the vector of channels at `i`, in the task's row.
#define ENTRY(which) TYPED(lg_load)(tables + (which) * n->width + i)
#define DISTANCE(x, unit, centre) (LG_LOAD(x) * (unit) - (centre))

// Runs a statement for each of a block's `length` pixels, with `at` its offset and `chain` the sum
// that it belongs to.
#define EACH_PIXEL(...)                                          \
  do {                                                           \
    int64_t at = i, left = length;                               \
    for (; left >= CHAINS; left -= CHAINS) {                     \
      LG_UNROLL for (int chain = 0; chain < CHAINS; chain++) {   \
        __VA_ARGS__;                                             \
        at += n->channels;                                       \
      }                                                          \
    }                                                            \
    for (const int chain = 0; left > 0; left--) {                \
      __VA_ARGS__;                                               \
      at += n->channels;                                         \
    }                                                            \
  } while (0)
#define TOTAL(sums) (((sums)[0] + (sums)[1]) + ((sums)[2] + (sums)[3]))
// A block is read down its columns, which the processor does not foresee. So the next is asked for.
#define AHEAD(data) __builtin_prefetch((data) + n->block * n->channels + at)

// Each channel's mean and sum of squared deviations, of x times its unit.
static void TYPED(measure_parts)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const norm local = *(const norm *)state, *n = &local;
  for (int64_t task = begin; task < end; task++) {
    const T *tables = TYPED(table_of)(n, task / n->parts, 0);
    double *means = memset(sums_of(n, task), 0, 2 * n->width * sizeof(double));
    int64_t start = first_pixel(n, task), stop = first_pixel(n, task + 1);
    for (int64_t first = start; first < stop; first += n->block) {
      const T *x = (const T *)n->x + first * n->channels;
      int64_t length = lg_imin(n->block, stop - first);
      double before = (double)(first - start), each = 1 / (double)length;
      double share = (double)length / (before + (double)length);
      LG_EACH_VECTOR(n->channels, {
        LG_VECTOR unit = ENTRY(UNIT), rough[CHAINS] = {0}, sums[CHAINS] = {0}, squares[CHAINS] = {0};
        EACH_PIXEL(rough[chain] = TYPED(lg_multiply_add)(LG_LOAD(x + at), unit, rough[chain]));
        LG_VECTOR centre = TOTAL(rough) * (T)each;
        EACH_PIXEL({
          AHEAD(x);
          LG_VECTOR distance = DISTANCE(x + at, unit, centre);
          sums[chain] += distance;
          squares[chain] = TYPED(lg_multiply_add)(distance, distance, squares[chain]);
        });
        T found[3][LG_LANES];
        TYPED(lg_store)(found[0], centre);
        TYPED(lg_store)(found[1], TOTAL(sums));
        TYPED(lg_store)(found[2], TOTAL(squares));
        LG_SIMD for (int j = 0; j < LG_LANES; j++) {
          double rest = found[1][j] / (double)length, spread = found[2][j] - rest * found[1][j];
          merge(&means[i + j], &means[n->width + i + j], before, found[0][j] + rest,
                spread < 0 ? 0 : spread, share);
        }
      });
    }
  }
}

// Sets a set's entries in the first four tables.
static void TYPED(list_standard)(const norm *n, int64_t row, int64_t group, lg_moments m) {
  double scale = 1 / sqrt(lg_padded_variance(m, n->params->eps));
  T entries[] = {[UNIT] = (T)m.unit, [CENTRE] = (T)m.mean, [SCALE] = (T)scale,
                 [REST] = (T)(((T)m.mean - m.mean) * scale)};
  for (int64_t i = group * n->members; i < (group + 1) * n->members; i++) {
    LG_UNROLL for (table which = UNIT; which <= REST; which++) TYPED(table_of)(n, row, which)[i] = entries[which];
  }
}

#define EACH_SET(row, group, set)                          \
  for (int64_t row = 0, set = 0; row < n->rows; row++) \
    for (int64_t group = 0; group < n->groups; group++, set++)

// If any set's squares leave the range, all are measured again, each in its own unit.
static void TYPED(find_moments)(norm *n) {
  T *entries = n->tables;
  for (int64_t i = 0; i < n->rows * TABLES * n->width; i++) entries[i] = 1;
  for (bool again = false, needs_units = false;; again = true) {
    run_tasks(n, TYPED(measure_parts));
    merge_parts(n);
    EACH_SET(row, group, set) {
      T *units = TYPED(table_of)(n, row, UNIT) + group * n->members;
      lg_moments found = moments_of(n, row, group, *units), *kept = &n->moments[set];
      if (again) {
        if (*units != 1) *kept = lg_better_moments(*kept, found);
        continue;
      }
      *kept = found;
      T unit = (T)lg_unit_for(found.variance, n->params->eps, sizeof(T) == 8);
      for (int64_t i = 0; unit != 1 && i < n->members; i++) units[i] = unit, needs_units = true;
    }
    if (again || !needs_units) return;
  }
}

typedef struct {
  bool is_used, is_relu;
  LG_VECTOR low, high;
} TYPED(clamp);

LG_INLINE TYPED(clamp) TYPED(clamp_of)(const norm *n) {
  if (!n->clamp) return (TYPED(clamp)){0};
  return (TYPED(clamp)){true, n->clamp->is_relu, TYPED(lg_splat)((T)n->clamp->low), TYPED(lg_splat)((T)n->clamp->high)};
}

// What the clamp's gradient leaves of g.
LG_INLINE LG_VECTOR TYPED(mask_seed)(TYPED(clamp) c, LG_VECTOR g, LG_VECTOR distance, LG_VECTOR gain, LG_VECTOR shift) {
  if (!c.is_used) return g;
  LG_VECTOR y = TYPED(lg_multiply_add)(distance, gain, shift);
  return (LG_VECTOR)((LG_MASK)g & (c.is_relu ? ~(y <= c.low) : (y >= c.low) & (y <= c.high)));
}

static void TYPED(normalize_parts)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const norm local = *(const norm *)state, *n = &local;
  const TYPED(clamp) c = TYPED(clamp_of)(n);
  for (int64_t task = begin; task < end; task++) {
    const T *tables = TYPED(table_of)(n, task / n->parts, 0);
    int64_t stop = first_pixel(n, task + 1) * n->channels;
    for (int64_t at = first_pixel(n, task) * n->channels; at < stop; at += n->channels) {
      LG_EACH_VECTOR(n->channels, {
        LG_VECTOR distance = DISTANCE((const T *)n->x + at + i, ENTRY(UNIT), ENTRY(CENTRE));
        LG_VECTOR y = TYPED(lg_multiply_add)(distance, ENTRY(GAIN), ENTRY(SHIFT));
        if (c.is_used) y = TYPED(lg_vector_at_most)(TYPED(lg_vector_at_least)(y, c.low), c.high);
        LG_STORE((T *)n->result + at + i, y);
      });
    }
  }
}

static void TYPED(list_tables)(const norm *n) {
  EACH_SET(row, group, set) TYPED(list_standard)(n, row, group, n->moments[set]);
  for (int64_t row = 0; n->bias && row < n->rows; row++) {
    const T *weight = n->weight, *bias = n->bias, *tables = TYPED(table_of)(n, row, 0);
    LG_EACH_VECTOR(n->channels, {
      LG_STORE(TYPED(table_of)(n, row, GAIN) + i, ENTRY(SCALE) * LG_LOAD(weight + i));
      LG_STORE(TYPED(table_of)(n, row, SHIFT) + i, ENTRY(REST) * LG_LOAD(weight + i) + LG_LOAD(bias + i));
    });
  }
}

static void TYPED(normalize)(norm *n) {
  TYPED(find_moments)(n);
  TYPED(list_tables)(n);
  run_tasks(n, TYPED(normalize_parts));
}

// ---- The gradient

// Each channel's sums of g, and of g times the standardised x.
static void TYPED(sum_parts)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const norm local = *(const norm *)state, *n = &local;
  const TYPED(clamp) c = TYPED(clamp_of)(n);
  for (int64_t task = begin; task < end; task++) {
    const T *tables = TYPED(table_of)(n, task / n->parts, 0);
    double *sums = memset(sums_of(n, task), 0, 2 * n->width * sizeof(double));
    int64_t stop = first_pixel(n, task + 1);
    for (int64_t first = first_pixel(n, task); first < stop; first += n->block) {
      const T *x = (const T *)n->x + first * n->channels, *g = (const T *)n->g + first * n->channels;
      int64_t length = lg_imin(n->block, stop - first);
      LG_EACH_VECTOR(n->channels, {
        LG_VECTOR unit = ENTRY(UNIT), centre = ENTRY(CENTRE), scale = ENTRY(SCALE), rest = ENTRY(REST);
        LG_VECTOR plain[CHAINS] = {0}, tilted[CHAINS] = {0};
        EACH_PIXEL({
          AHEAD(x), AHEAD(g);
          LG_VECTOR distance = DISTANCE(x + at, unit, centre);
          LG_VECTOR seed = TYPED(mask_seed)(c, LG_LOAD(g + at), distance, ENTRY(GAIN), ENTRY(SHIFT));
          plain[chain] += seed;
          tilted[chain] = TYPED(lg_multiply_add)(seed, TYPED(lg_multiply_add)(distance, scale, rest), tilted[chain]);
        });
        T found[2][LG_LANES];
        TYPED(lg_store)(found[0], TOTAL(plain));
        TYPED(lg_store)(found[1], TOTAL(tilted));
        LG_SIMD for (int j = 0; j < LG_LANES; j++) {
          sums[i + j] += found[0][j], sums[n->width + i + j] += found[1][j];
        }
      });
    }
  }
}

static void TYPED(differentiate_parts)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const norm local = *(const norm *)state, *n = &local;
  const TYPED(clamp) c = TYPED(clamp_of)(n);
  for (int64_t task = begin; task < end; task++) {
    const T *tables = TYPED(table_of)(n, task / n->parts, 0), *weight = n->weight;
    int64_t stop = first_pixel(n, task + 1) * n->channels;
    for (int64_t at = first_pixel(n, task) * n->channels; at < stop; at += n->channels) {
      LG_EACH_VECTOR(n->channels, {
        LG_VECTOR unit = ENTRY(UNIT), scale = ENTRY(SCALE);
        LG_VECTOR distance = DISTANCE((const T *)n->x + at + i, unit, ENTRY(CENTRE));
        LG_VECTOR seed = TYPED(mask_seed)(c, LG_LOAD((const T *)n->g + at + i), distance, ENTRY(GAIN), ENTRY(SHIFT));
        seed = TYPED(lg_multiply_add)(seed, LG_LOAD(weight + i), ENTRY(LEVEL));
        LG_STORE((T *)n->result + at + i, TYPED(lg_multiply_add)(distance * scale, ENTRY(SLOPE), seed) * scale * unit);
      });
    }
  }
}

// Leaves each row's sums in the place of its first part's.
static void TYPED(differentiate)(norm *n) {
  memset(n->tables, 0, n->rows * TABLES * n->width * sizeof(T));
  TYPED(list_tables)(n);
  run_tasks(n, TYPED(sum_parts));
  for (int64_t task = 0; task < n->rows * n->parts; task++) {
    if (task % n->parts) add_sums(n, task - task % n->parts, task);
  }
  double count = (double)(n->pixels * n->members);
  EACH_SET(row, group, set) {
    const double *sums = sums_of(n, row * n->parts);
    const T *weight = n->weight;
    int64_t first = group * n->members;
    double level = 0, slope = 0;
    for (int64_t i = first; i < first + n->members; i++)
      level -= weight[i] * sums[i], slope -= weight[i] * sums[n->width + i];
    level = (level + slope * TYPED(table_of)(n, row, REST)[first]) / count, slope /= count;
    for (int64_t i = first; i < first + n->members; i++)
      TYPED(table_of)(n, row, LEVEL)[i] = (T)level, TYPED(table_of)(n, row, SLOPE)[i] = (T)slope;
  }
  run_tasks(n, TYPED(differentiate_parts));
}

#undef ENTRY
#undef DISTANCE
#undef EACH_PIXEL
#undef TOTAL
#undef AHEAD
#undef EACH_SET
