// The norms for one type.

// (x - mean) / deviation is (x * unit - centre) * scale + rest. `rest` holds what rounding took from
// the mean, which matters far from zero.
typedef struct {
  LG_VECTOR unit, minus_centre, scale, rest;
} TYPED(standard);

LG_INLINE TYPED(standard) TYPED(standard_of)(const norm *n, int64_t set) {
  lg_moments m = n->moments[set];
  double scale = 1 / sqrt(lg_padded_variance(m, n->params->eps));
  return (TYPED(standard)){TYPED(lg_splat)((T)m.unit), TYPED(lg_splat)(-(T)m.mean),
                           TYPED(lg_splat)((T)scale),
                           TYPED(lg_splat)((T)(((T)m.mean - m.mean) * scale))};
}

#define STANDARD(x) \
  TYPED(lg_multiply_add)(TYPED(lg_multiply_add)(LG_LOAD(x), s.unit, s.minus_centre), s.scale, s.rest)
#define AHEAD(data) __builtin_prefetch((data) + n->ahead + i, 0, 2)
#define INSIDE(value) \
  ((LG_VECTOR)((LG_MASK)(value) & (TYPED(lg_count_lanes)() < count)))

// The means of x * unit - centre and of its square.
LG_INLINE double TYPED(measure)(const norm *n, int64_t set, T unit, T centre, double *square) {
  double total = 0, total_square = 0;
  EACH_PIECE(p, n, set, 0) {
    const T *x = (const T *)n->x + p.offset;
    LG_VECTOR sum = {0}, squares = {0};
    LG_EACH_VECTOR(p.length, {
      if (!square) AHEAD(x);
      LG_VECTOR distance = INSIDE(LG_LOAD(x + i) * unit - centre);
      sum += distance;
      squares = TYPED(lg_multiply_add)(distance, distance, squares);
    });
    total += TYPED(lg_sum_lanes)(sum);
    if (square) total_square += TYPED(lg_sum_lanes)(squares);
  }
  if (square) *square = total_square / (double)set_size(n);
  return total / (double)set_size(n);
}

LG_INLINE lg_moments TYPED(moments_of)(const norm *n, int64_t set, T unit) {
  T centre = n->params->centred ? (T)TYPED(measure)(n, set, unit, 0, NULL) : 0;
  double square, rest = TYPED(measure)(n, set, unit, centre, &square);
  if (!n->params->centred) rest = 0;
  return (lg_moments){centre + rest, square < rest * rest ? 0 : square - rest * rest, unit};
}

static void TYPED(normalize_sets)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const norm local = *(const norm *)state, *n = &local;
  for (int64_t set = begin, group = begin % n->groups; set < end; set++) {
    lg_moments quick = TYPED(moments_of)(n, set, 1);
    T unit = (T)lg_unit_for(quick.variance, n->params->eps, sizeof(T) == 8);
    n->moments[set] = unit == 1 ? quick : lg_better_moments(quick, TYPED(moments_of)(n, set, unit));
    TYPED(standard) s = TYPED(standard_of)(n, set);
    EACH_PIECE(p, n, set, group) {
      const T *x = (const T *)n->x + p.offset, *weight = (const T *)n->weight + p.channel;
      const T *bias = (const T *)n->bias + p.channel;
      T *y = (T *)n->result + p.offset, factor = *weight, shift = *bias;
      if (n->positions == 1) {
        LG_EACH_VECTOR(p.length,
                       LG_STORE(y + i, STANDARD(x + i) * LG_LOAD(weight + i) + LG_LOAD(bias + i)));
      } else {
        LG_EACH_VECTOR(p.length, AHEAD(y); LG_STORE(y + i, STANDARD(x + i) * factor + shift));
      }
    }
    if (++group == n->groups) group = 0;
  }
}

static bool TYPED(normalize)(const lg_launch *launch) {
  norm n = describe(launch, launch->inputs[0]);
  n.weight = launch->inputs[1]->data, n.bias = launch->inputs[2]->data;
  n.moments = (lg_moments *)launch->outputs[1]->data;
  if (set_size(&n) == 0) {
    for (int64_t set = 0; set < n.rows * n.groups; set++) n.moments[set] = (lg_moments){0, 0, 1};
    return true;
  }
  lg_parallel_for(n.rows * n.groups, 4 * set_size(&n) + 256, TYPED(normalize_sets), &n);
  return true;
}

// Adds to the gradients of the weight and the bias, and finds that of x.
static void TYPED(differentiate_set)(const norm *n, int64_t set, int64_t group, T *by_weight,
                                     T *by_bias) {
  TYPED(standard) s = TYPED(standard_of)(n, set);
  double total = 0, along = 0;  // of g * weight, and of that times the standardised x
  EACH_PIECE(p, n, set, group) {
    const T *x = (const T *)n->x + p.offset, *g = (const T *)n->g + p.offset;
    const T *weight = (const T *)n->weight + p.channel;
    T *weight_sums = by_weight + p.channel, *bias_sums = by_bias + p.channel;
    LG_VECTOR plain = {0}, tilted = {0};
    if (n->positions == 1) {
      LG_EACH_VECTOR(p.length, {
        LG_VECTOR seed = LG_LOAD(g + i), product = INSIDE(seed * STANDARD(x + i));
        plain = TYPED(lg_multiply_add)(seed, LG_LOAD(weight + i), plain);
        tilted = TYPED(lg_multiply_add)(product, LG_LOAD(weight + i), tilted);
        LG_STORE(weight_sums + i, LG_LOAD(weight_sums + i) + product);
        LG_STORE(bias_sums + i, LG_LOAD(bias_sums + i) + seed);
      });
      total += TYPED(lg_sum_lanes)(plain), along += TYPED(lg_sum_lanes)(tilted);
    } else {
      LG_EACH_VECTOR(p.length, {
        AHEAD(x), AHEAD(g);
        plain += LG_LOAD(g + i);
        tilted = TYPED(lg_multiply_add)(LG_LOAD(g + i), INSIDE(STANDARD(x + i)), tilted);
      });
      T plain_sum = TYPED(lg_sum_lanes)(plain), tilted_sum = TYPED(lg_sum_lanes)(tilted);
      *bias_sums += plain_sum, *weight_sums += tilted_sum;
      total += (double)*weight * plain_sum, along += (double)*weight * tilted_sum;
    }
  }
  T mean_seed = n->params->centred ? (T)(total / (double)set_size(n)) : 0;
  T slope = (T)(along / (double)set_size(n));
  EACH_PIECE(p, n, set, group) {
    const T *x = (const T *)n->x + p.offset, *g = (const T *)n->g + p.offset;
    const T *weight = (const T *)n->weight + p.channel;
    T *result = (T *)n->result + p.offset;
    LG_VECTOR shared = TYPED(lg_splat)(*weight);
    LG_EACH_VECTOR(p.length, {
      AHEAD(result);
      LG_VECTOR seed = LG_LOAD(g + i) * (n->positions == 1 ? LG_LOAD(weight + i) : shared);
      LG_STORE(result + i, (seed - mean_seed - STANDARD(x + i) * slope) * s.scale * s.unit);
    });
  }
}

#undef STANDARD
#undef AHEAD
#undef INSIDE

// A task is one group in one part of the rows.
static void TYPED(differentiate_parts)(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const norm n = *(const norm *)state;
  int64_t channels = n.groups * n.members;
  for (int64_t task = begin; task < end; task++) {
    int64_t part = task / n.groups, group = task % n.groups;
    T *sums = (T *)n.sums + 2 * part * channels;
    for (int64_t row = n.rows * part / n.parts; row < n.rows * (part + 1) / n.parts; row++) {
      TYPED(differentiate_set)(&n, row * n.groups + group, group, sums, sums + channels);
    }
  }
}

static bool TYPED(normalize_gradient)(const lg_launch *launch) {
  norm n = describe(launch, launch->inputs[1]);
  n.g = launch->inputs[0]->data, n.weight = launch->inputs[2]->data;
  n.moments = (lg_moments *)launch->inputs[3]->data;
  n.parts = lg_imax(WEIGHT_TASKS / n.groups, lg_ceil_div(n.rows, PART_ROWS));
  n.parts = lg_imax(1, lg_imin(n.parts, n.rows / 4));
  int64_t channels = n.groups * n.members, size = 2 * channels;
  lg_workspace work = {.device = launch->device};
  T *sums = n.sums = lg_workspace_take(&work, n.parts, size, T_DTYPE);
  if (!sums) return false;
  memset(sums, 0, n.parts * size * sizeof(T));
  if (set_size(&n)) {
    int64_t cost = (6 * set_size(&n) + 256) * n.rows / n.parts;
    lg_parallel_for(n.parts * n.groups, cost, TYPED(differentiate_parts), &n);
  }
  for (int64_t left = n.parts; left > 1; left -= left / 2) {
    const T *upper = sums + (left - left / 2) * size;
    for (int64_t i = 0; i < left / 2 * size; i++) sums[i] += upper[i];
  }
  memcpy(launch->outputs[1]->data, sums, channels * sizeof(T));
  memcpy(launch->outputs[2]->data, sums + channels, channels * sizeof(T));
  return lg_workspace_release(&work);
}
