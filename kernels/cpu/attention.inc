// Attention for one type. Buffers with a lane for each query have rows of QUERIES elements.

static block TYPED(block_of)(const attention *a, int64_t index, bool careful) {
  block b = {.query = index * QUERIES, .queries = lg_imin(QUERIES, a->queries - index * QUERIES)};
  b.lanes = LG_WHOLE_VECTORS(b.queries), b.careful = careful;
  return b;
}

// Gives the block's rows of `from` a lane each.
static void TYPED(to_lanes)(T *to, lg_tile from, const block *b, int64_t width, T scale) {
  if (b->queries < b->lanes) memset(to, 0, width * QUERIES * sizeof(T));
  lg_copy_tile(LG_TILE(to, 1, QUERIES), lg_tile_at(from, b->query, 0), b->queries, width);
  for (int64_t row = 0; scale != 1 && row < width; row++) {
    for (int64_t i = 0; i < b->lanes; i++) to[row * QUERIES + i] *= scale;
  }
}

static void TYPED(multiply)(T *c, lg_tile a, const T *b, int64_t stride, int64_t m, int64_t n,
                            int64_t k, bool accumulate) {
  TYPED(lg_gemm_packed)(&(lg_gemm){
      .m = m, .n = n, .k = k, .a = a.data, .a_row_stride = a.row_stride,
      .a_column_stride = a.column_stride, .b = b, .ldb = stride, .c = c, .ldc = stride,
      .accumulate = accumulate});
}

static bool TYPED(all_finite)(const T *values, int64_t rows, int64_t stride, int64_t length) {
  LG_VECTOR zero_if_finite = {0};
  for (int64_t row = 0; row < rows; row++, values += stride) {
    LG_EACH_VECTOR(length, zero_if_finite += LG_LOAD(values + i) * 0);
  }
  return TYPED(lg_sum_lanes)(zero_if_finite) == 0;
}

LG_INLINE T TYPED(absorbing)(T a, T b) { return (a == 0) | (b == 0) ? 0 : a * b; }

// As `multiply`, with the care that the block asks for.
static void TYPED(mix)(const block *at, T *c, lg_tile a, const T *b, int64_t stride, int64_t m,
                       int64_t n, int64_t k, bool accumulate) {
  if (!at->careful) {
    TYPED(multiply)(c, a, b, stride, m, n, k, accumulate);
    return;
  }
  for (int64_t row = 0; row < m; row++, c += stride) {
    if (!accumulate) memset(c, 0, n * sizeof(T));
    for (int64_t j = 0; j < k; j++) {
      T factor = ((const T *)a.data)[row * a.row_stride + j * a.column_stride];
      for (int64_t i = 0; factor != 0 && i < n; i += LG_LANES) {
        LG_VECTOR term = TYPED(lg_load)(b + j * stride + i), sum = TYPED(lg_load)(c + i);
        LG_VECTOR more = TYPED(lg_multiply_add)(TYPED(lg_splat)(factor), term, sum);
        TYPED(lg_store)(c + i, (LG_VECTOR)LG_SELECT(term == 0, sum, more));
      }
    }
  }
}

// A mask of -inf hides even a NaN.
LG_INLINE T TYPED(add_mask)(T score, T added) { return added == -LG_INFINITY ? added : score + added; }

static void TYPED(add_masks)(const lg_tile *head, const block *b, T *restrict scores) {
  lg_tile mask = lg_tile_at(head[MASK], b->query, b->key);
  int64_t lanes = b->lanes & -LG_LANES;
  if (mask.row_stride == 0) {
    for (int64_t key = 0; key < b->keys; key++, scores += QUERIES) {
      T added = ((const T *)mask.data)[key * mask.column_stride];
      for (int64_t i = 0; added != 0 && i < lanes; i++) scores[i] = TYPED(add_mask)(scores[i], added);
    }
    return;
  }
  T added[KEYS * QUERIES];
  if (b->queries < lanes) memset(added, 0, b->keys * QUERIES * sizeof(T));
  lg_copy_tile(LG_TILE(added, 1, QUERIES), mask, b->queries, b->keys);
  for (int64_t row = 0; row < b->keys * QUERIES; row += QUERIES) {
    for (int64_t i = 0; i < lanes; i++) scores[row + i] = TYPED(add_mask)(scores[row + i], added[row + i]);
  }
}

static void TYPED(score)(const attention *a, const lg_tile *head, const block *b, const T *q,
                         T *scores) {
  TYPED(multiply)(scores, lg_tile_at(head[K], b->key, 0), q, QUERIES, b->keys, b->lanes, a->width,
                  false);
  bool adds = head[MASK].data && head[MASK].dtype != LG_BOOL;
  if (adds) TYPED(add_masks)(head, b, scores);
  for (int64_t key = b->key; key < b->key + b->keys; key++, scores += QUERIES) {
    int64_t early = a->params->causal ? key - (a->keys - a->queries) - b->query : 0;
    if (early > 0) LG_EACH_VECTOR(early, LG_STORE(scores + i, TYPED(lg_splat)(-LG_INFINITY)));
    if (adds || !head[MASK].data) continue;
    const char *kept = lg_tile_at(head[MASK], b->query, key).data;
    int64_t stride = head[MASK].row_stride;
    if (stride == 0 && *kept) continue;
    for (int64_t i = 0; i < b->queries; i++) scores[i] = kept[i * stride] ? scores[i] : -LG_INFINITY;
  }
}

// Applies dropout, if there is any, to a tile of weights or of their gradients.
static void TYPED(drop)(const attention *a, const block *b, T *restrict tile) {
  if (!a->seeds) return;
  float probability = (float)a->params->dropout;
  T factor = (T)lg_dropout_factor(a->params->dropout);
  lg_u32 rows[QUERIES];
  for (int i = 0; i < QUERIES; i++) rows[i] = lg_dropout_row(a->seed, (lg_u32)(b->query + i));
  int64_t lanes = b->lanes & -LG_LANES;
  for (int64_t key = b->key; key < b->key + b->keys; key++, tile += QUERIES) {
    for (int64_t i = 0; i < lanes; i++) {
      T scaled = tile[i] * factor;
      tile[i] = lg_dropout_keeps(rows[i], (lg_u32)key, probability) ? scaled : 0;
    }
  }
}

// exp(x) for x up to 0, in fewer steps than lg_exp. A weight that would be subnormal is 0.
LG_INLINE T TYPED(weight_of)(T x) {
  const T least = LG_PICK(-87, -708);
  T rounded, p = F(lg_exp_split)(F(lg_at_least)(x, least), &rounded), scale = F(lg_scale)(rounded, 1);
  return x < least ? 0 : F(lg_fma)(p, scale, scale);
}

// Turns scores into weights below the new maximum, and gives the factor for what came before.
static void TYPED(update_softmax)(T *restrict scores, const block *b, T *restrict highest,
                                  T *restrict total, T *restrict factor) {
  T top[QUERIES];
  int64_t lanes = b->lanes & -LG_LANES;
  for (int64_t i = 0; i < lanes; i += LG_LANES) {
    LG_VECTOR most = TYPED(lg_load)(highest + i);
    for (int64_t key = 0; key < b->keys; key++) {
      LG_VECTOR score = TYPED(lg_load)(scores + key * QUERIES + i);
      most = (LG_VECTOR)LG_SELECT(score > most, score, most);
    }
    TYPED(lg_store)(top + i, most);
  }
  for (int64_t i = 0; i < lanes; i++) {
    T before = highest[i];
    highest[i] = top[i];
    top[i] = top[i] == -LG_INFINITY ? 0 : top[i];
    factor[i] = F(lg_exp)(before - top[i]);
  }
  T sum[QUERIES] = {0};
  for (int64_t key = 0; key < b->keys; key++, scores += QUERIES) {
    for (int64_t i = 0; i < lanes; i++) sum[i] += scores[i] = TYPED(weight_of)(scores[i] - top[i]);
  }
  for (int64_t i = 0; i < lanes; i++) total[i] = total[i] * factor[i] + sum[i];
}

static void TYPED(scale_lanes)(T *restrict rows, int64_t count, const block *b, const T *factor) {
  for (int64_t row = 0; row < count; row++, rows += QUERIES) {
    for (int64_t i = 0; i < b->lanes; i += LG_LANES) {
      TYPED(lg_store)(rows + i, TYPED(lg_load)(rows + i) * TYPED(lg_load)(factor + i));
    }
  }
}

// Stores a query's logsumexp, and gives the factor that makes its weights sum to 1.
static T TYPED(finish_query)(const lg_tile *head, int64_t query, T highest, T total) {
  ((T *)head[LOGSUMEXP].data)[query * head[LOGSUMEXP].row_stride] =
      total == 0 ? LG_INFINITY : highest + F(lg_log)(total);
  return total == 0 ? 0 : 1 / total;
}

// Returns whether the results are finite.
static bool TYPED(attend_block)(const attention *a, const lg_tile *head, block b, T *scores) {
  T *q = scores + KEYS * QUERIES, *out = q + a->width * QUERIES;
  T highest[QUERIES], total[QUERIES], factor[QUERIES];
  TYPED(to_lanes)(q, head[Q], &b, a->width, (T)a->params->scale);
  memset(out, 0, a->value_width * QUERIES * sizeof(T));
  for (int i = 0; i < QUERIES; i++) highest[i] = -LG_INFINITY, total[i] = 0;
  EACH_KEY_BLOCK(a, b) {
    TYPED(score)(a, head, &b, q, scores);
    TYPED(update_softmax)(scores, &b, highest, total, factor);
    TYPED(drop)(a, &b, scores);
    if (b.key) TYPED(scale_lanes)(out, a->value_width, &b, factor);
    TYPED(mix)(&b, out, lg_tile_transposed(lg_tile_at(head[V], b.key, 0)), scores, QUERIES,
               a->value_width, b.lanes, b.keys, true);
  }
  for (int64_t i = 0; i < b.lanes; i++) {
    factor[i] = i < b.queries ? TYPED(finish_query)(head, b.query + i, highest[i], total[i]) : 0;
  }
  TYPED(scale_lanes)(out, a->value_width, &b, factor);
  lg_copy_tile(lg_tile_at(head[OUT], b.query, 0), LG_TILE(out, 1, QUERIES), b.queries,
               a->value_width);
  return TYPED(all_finite)(out, a->value_width, QUERIES, b.queries);
}

static void TYPED(attend_blocks)(void *state, int64_t begin, int64_t end, int thread) {
  attention own = *(const attention *)state, *a = &own;
  T *buffer = (T *)a->buffers + thread * a->buffer_size;
  for (int64_t task = begin; task < end; task++) {
    lg_tile head[OPERANDS];
    find_head(a, task / a->parts, head);
    int64_t index = balanced_block(task % a->parts, a->parts);
    if (!TYPED(attend_block)(a, head, TYPED(block_of)(a, index, false), buffer))
      TYPED(attend_block)(a, head, TYPED(block_of)(a, index, true), buffer);
  }
}

static bool TYPED(attend)(const lg_launch *launch) {
  attention a = {.arrays = {[OUT] = launch->outputs[0], [LOGSUMEXP] = launch->outputs[1]}};
  describe(&a, launch, launch->inputs);
  int64_t widths = a.width + a.value_width;
  a.parts = lg_ceil_div(a.queries, QUERIES);
  a.buffer_size = (KEYS + widths) * QUERIES;
  lg_workspace work = {.device = launch->device};
  a.buffers = lg_workspace_take(&work, lg_threads(), a.buffer_size, T_DTYPE);
  if (!a.buffers) return false;
  int64_t cost = (lg_imin(a.queries, QUERIES) + 8) * (a.keys + 8) * (widths / 8 + 8);
  lg_parallel_for(a.heads.size * a.parts, cost, TYPED(attend_blocks), &a);
  return lg_workspace_release(&work);
}

// One block of queries: finds its gradient, and adds to those of the keys and values. Returns
// whether its own is finite.
static bool TYPED(differentiate_block)(const attention *a, const lg_tile *head, block b, T *buffer,
                                       T *by_k, T *by_v) {
  int64_t width = LG_WHOLE_VECTORS(a->width), value_width = LG_WHOLE_VECTORS(a->value_width);
  T *restrict weights = buffer, *restrict by_scores = weights + KEYS * QUERIES;
  T *q = by_scores + KEYS * QUERIES, *by_q = q + width * QUERIES, *q_rows = by_q + width * QUERIES;
  T *g = q_rows + width * QUERIES, *g_rows = g + value_width * QUERIES;
  T logsumexp[QUERIES], delta[QUERIES] = {0}, scale = (T)a->params->scale;
  int64_t lanes = b.lanes & -LG_LANES;
  TYPED(to_lanes)(q, head[Q], &b, a->width, scale);
  TYPED(to_lanes)(g, head[G], &b, a->value_width, 1);
  TYPED(to_lanes)(g_rows, head[OUT], &b, a->value_width, 1);
  for (int64_t row = 0; row < a->value_width * QUERIES; row += QUERIES) {
    for (int64_t i = 0; i < lanes; i++) delta[i] += TYPED(absorbing)(g[row + i], g_rows[row + i]);
  }
  TYPED(to_lanes)(logsumexp, head[LOGSUMEXP], &b, 1, 1);
  lg_copy_tile(LG_TILE(q_rows, width, 1), lg_tile_at(head[Q], b.query, 0), b.queries, a->width);
  lg_copy_tile(LG_TILE(g_rows, value_width, 1), lg_tile_at(head[G], b.query, 0), b.queries,
               a->value_width);
  memset(by_q, 0, a->width * QUERIES * sizeof(T));
  EACH_KEY_BLOCK(a, b) {
    TYPED(score)(a, head, &b, q, weights);
    TYPED(mix)(&b, by_scores, lg_tile_at(head[V], b.key, 0), g, QUERIES, b.keys, lanes,
               a->value_width, false);
    TYPED(drop)(a, &b, by_scores);
    for (int64_t row = 0; b.careful && row < b.keys * QUERIES; row += QUERIES) {
      for (int64_t i = 0; i < lanes; i++) {
        T score = weights[row + i];
        weights[row + i] = score == -LG_INFINITY ? 0 : F(lg_exp)(score - logsumexp[i]);
        by_scores[row + i] = TYPED(absorbing)(weights[row + i], by_scores[row + i] - delta[i]) * scale;
      }
    }
    for (int64_t row = 0; !b.careful && row < b.keys * QUERIES; row += QUERIES) {
      for (int64_t i = 0; i < lanes; i++) {
        T weight = weights[row + i] = F(lg_exp)(weights[row + i] - logsumexp[i]);
        by_scores[row + i] = weight * (by_scores[row + i] - delta[i]) * scale;
      }
    }
    TYPED(drop)(a, &b, weights);
    TYPED(mix)(&b, by_v + b.key * value_width, LG_TILE(weights, QUERIES, 1), g_rows, value_width,
               b.keys, value_width, b.queries, true);
    TYPED(mix)(&b, by_k + b.key * width, LG_TILE(by_scores, QUERIES, 1), q_rows, width, b.keys,
               width, b.queries, true);
    TYPED(mix)(&b, by_q, lg_tile_transposed(lg_tile_at(head[K], b.key, 0)), by_scores, QUERIES,
               a->width, lanes, b.keys, true);
  }
  lg_copy_tile(lg_tile_at(head[BY_Q], b.query, 0), LG_TILE(by_q, 1, QUERIES), b.queries, a->width);
  return TYPED(all_finite)(by_q, a->width, QUERIES, b.queries);
}

static void TYPED(store_key_gradients)(const attention *a, const lg_tile *head, const T *sums) {
  int64_t width = LG_WHOLE_VECTORS(a->width), value_width = LG_WHOLE_VECTORS(a->value_width);
  if (a->keys == 0) return;
  lg_copy_tile(head[BY_K], LG_TILE(sums, width, 1), a->keys, a->width);
  lg_copy_tile(head[BY_V], LG_TILE(sums + a->keys * width, value_width, 1), a->keys, a->value_width);
}

// Every `parts`-th block of a head, from `first`. Returns whether all the gradients are finite.
static bool TYPED(differentiate_part)(const attention *a, const lg_tile *head, int64_t first,
                                      bool careful, T *buffer, T *by_k) {
  int64_t width = LG_WHOLE_VECTORS(a->width), value_width = LG_WHOLE_VECTORS(a->value_width);
  T *by_v = (T *)memset(by_k, 0, a->sums_size * sizeof(T)) + a->keys * width;
  for (int64_t i = first; i * QUERIES < a->queries; i += a->parts) {
    block b = TYPED(block_of)(a, i, careful);
    if (!TYPED(differentiate_block)(a, head, b, buffer, by_k, by_v) && !careful) return false;
  }
  return TYPED(all_finite)(by_k, a->keys, width, a->width) &&
         TYPED(all_finite)(by_v, a->keys, value_width, a->value_width);
}

static void TYPED(differentiate_parts)(void *state, int64_t begin, int64_t end, int thread) {
  attention own = *(const attention *)state, *a = &own;
  T *buffer = memset((T *)a->buffers + thread * a->buffer_size, 0, a->buffer_size * sizeof(T));
  for (int64_t task = begin; task < end; task++) {
    lg_tile head[OPERANDS];
    find_head(a, task / a->parts, head);
    T *sums = (T *)a->sums + (a->parts > 1 ? task : thread) * a->sums_size;
    if (!TYPED(differentiate_part)(a, head, task % a->parts, false, buffer, sums))
      TYPED(differentiate_part)(a, head, task % a->parts, true, buffer, sums);
    if (a->parts == 1) TYPED(store_key_gradients)(a, head, sums);
  }
}

static bool TYPED(differentiate)(const lg_launch *launch) {
  const lg_array *const *in = launch->inputs, *const *out = launch->outputs;
  attention a = {.arrays = {[G] = in[0], [OUT] = in[1], [LOGSUMEXP] = in[2], [BY_Q] = out[0],
                            [BY_K] = out[1], [BY_V] = out[2]}};
  describe(&a, launch, in + 3);
  for (int i = BY_K; a.params->has_lengths && i <= BY_V; i++) {
    memset(a.arrays[i]->data, 0, lg_array_size(a.arrays[i]) * sizeof(T));
  }
  int64_t widths = LG_WHOLE_VECTORS(a.width) + LG_WHOLE_VECTORS(a.value_width);
  a.parts = lg_imax(1, lg_imin(GRADIENT_TASKS / a.heads.size, a.queries / (2 * QUERIES)));
  a.buffer_size = (2 * KEYS + 3 * widths) * QUERIES, a.sums_size = a.keys * widths;
  int64_t tasks = a.heads.size * a.parts;
  lg_workspace work = {.device = launch->device};
  a.buffers = lg_workspace_take(&work, lg_threads(), a.buffer_size, T_DTYPE);
  a.sums = lg_workspace_take(&work, a.parts > 1 ? tasks : lg_threads(), a.sums_size, T_DTYPE);
  if (work.failed) return lg_workspace_release(&work);
  int64_t cost = (a.queries / a.parts + 8) * (a.keys + 8) * (widths / 4 + 8);
  lg_parallel_for(tasks, cost, TYPED(differentiate_parts), &a);
  for (int64_t index = 0; a.parts > 1 && index < a.heads.size; index++) {
    T *sums = (T *)a.sums + index * a.parts * a.sums_size;
    for (int64_t part = 1; part < a.parts; part++) {
      for (int64_t i = 0; i < a.sums_size; i++) sums[i] += sums[part * a.sums_size + i];
    }
    lg_tile head[OPERANDS];
    find_head(&a, index, head);
    TYPED(store_key_gradients)(&a, head, sums);
  }
  return lg_workspace_release(&work);
}
