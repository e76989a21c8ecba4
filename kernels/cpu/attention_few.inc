// Attention for a few queries over a long cache, for one type, after Flash-Decoding (Dao et al.,
// 2023). A task takes one chunk of a head's keys, and the chunks' softmaxes are merged afterwards.
// Keys and values are read once, where they lie, halves too.

// What a chunk gives for one query: the mean of its values by their weights, and then these.
#define HIGHEST(a, partial) (partial)[(a)->value_width]
#define TOTAL(a, partial) (partial)[(a)->value_width + 1]

static T *TYPED(partial_of)(const attention *a, int64_t task, int64_t query) {
  return (T *)a->sums + (task * a->queries + query) * a->sums_size;
}

// Turns the scores of `keys` keys from `first` into weights that sum to 1, or are all 0.
static void TYPED(soften_row)(const attention *a, const lg_tile *head, int64_t query, int64_t first,
                              int64_t keys, T *restrict scores, T *partial) {
  int64_t seen = lg_imax(0, lg_imin(keys, keys_seen(a, query + 1) - first));
  int64_t lanes = LG_WHOLE_VECTORS(keys);
  T scale = (T)a->params->scale, highest = -LG_INFINITY;
  const void *mask = head[MASK].data ? lg_tile_at(head[MASK], query, first).data : NULL;
  for (int64_t key = 0; key < seen; key++) scores[key] *= scale;
  for (int64_t key = seen; key < lanes; key++) scores[key] = -LG_INFINITY;
  for (int64_t key = 0; mask && key < seen; key++) {
    int64_t at = key * head[MASK].column_stride;
    T added = head[MASK].dtype != LG_BOOL ? ((const T *)mask)[at] : ((const char *)mask)[at] ? 0 : -LG_INFINITY;
    scores[key] = TYPED(add_mask)(scores[key], added);
  }
  // The maximum may skip a NaN, which makes the total NaN anyway.
  _Pragma("omp simd reduction(max : highest)") for (int64_t key = 0; key < lanes; key++) {
    highest = scores[key] > highest ? scores[key] : highest;
  }
  T shift = highest == -LG_INFINITY ? 0 : highest;
  for (int64_t key = 0; key < lanes; key++) scores[key] = F(lg_exp)(scores[key] - shift);
  LG_VECTOR sums = {0};
  for (int64_t key = 0; key < lanes; key += LG_LANES) sums += TYPED(lg_load)(scores + key);
  T total = TYPED(lg_sum_lanes)(sums), factor = total == 0 ? 0 : 1 / total;
  for (int64_t key = 0; key < lanes; key++) scores[key] *= factor;
  HIGHEST(a, partial) = highest, TOTAL(a, partial) = total;
}

// out += weight * row, in which a weight of 0 absorbs whatever the row holds.
static void TYPED(add_row)(T *restrict out, T weight, const T *restrict row, int64_t width) {
  if (weight == 0) return;
  for (int64_t i = 0; i < width; i++) out[i] += weight * row[i];
}

static void TYPED(attend_chunk)(const attention *a, const lg_tile *head, int64_t task, T *scores) {
  int64_t chunk = task % a->parts, chunks = count_chunks(a->keys);
  if (chunk >= chunks) return;
  int64_t first = a->keys * chunk / chunks, keys = a->keys * (chunk + 1) / chunks - first;
  T *buffer = scores + a->queries * CHUNK;
  lg_tile q = lg_read_tile(LG_TILE(buffer, a->width, 1), head[Q], a->queries, a->width);
  lg_tile k = lg_tile_at(head[K], first, 0), v = lg_tile_at(head[V], first, 0);
  lg_gemm_serial(&(lg_gemm){.dtype = T_DTYPE, .m = a->queries, .n = keys, .k = a->width,
                            .a = q.data, .a_row_stride = q.row_stride, .a_column_stride = 1,
                            .b = k.data, .b_dtype = k.dtype, .ldb = k.row_stride,
                            .transpose_b = true, .c = scores, .ldc = CHUNK});
  // The product reads the values in columns, which the processor would not fetch ahead.
  int64_t size = (int64_t)lg_dtype_size(v.dtype);
  for (int64_t key = 0; key < keys; key++) lg_prefetch((char *)v.data + key * v.row_stride * size, a->value_width * size);
  for (int64_t i = 0; i < a->queries; i++) {
    TYPED(soften_row)(a, head, i, first, keys, scores + i * CHUNK, TYPED(partial_of)(a, task, i));
  }
  lg_gemm_serial(&(lg_gemm){.dtype = T_DTYPE, .m = a->queries, .n = a->value_width, .k = keys,
                            .a = scores, .a_row_stride = CHUNK, .a_column_stride = 1,
                            .b = v.data, .b_dtype = v.dtype, .ldb = v.row_stride,
                            .c = TYPED(partial_of)(a, task, 0), .ldc = a->sums_size});
  for (int64_t i = 0; i < a->queries; i++) {
    T *out = TYPED(partial_of)(a, task, i);
    if (TYPED(all_finite)(out, 1, 0, a->value_width)) continue;
    memset(out, 0, a->value_width * sizeof(T));
    for (int64_t key = 0; key < keys; key++) {
      lg_copy_tile(LG_TILE(buffer, 0, 1), lg_tile_at(v, key, 0), 1, a->value_width);
      TYPED(add_row)(out, scores[i * CHUNK + key], buffer, a->value_width);
    }
  }
}

static void TYPED(attend_chunks)(void *state, int64_t begin, int64_t end, int thread) {
  attention own = *(const attention *)state, *a = &own;
  lg_tile head[OPERANDS];
  for (int64_t task = begin; task < end; task++) {
    if (task == begin || task % a->parts == 0) find_head(a, task / a->parts, head);
    TYPED(attend_chunk)(a, head, task, (T *)a->buffers + thread * a->buffer_size);
  }
}

static void TYPED(merge_chunks)(void *state, int64_t begin, int64_t end, int thread) {
  attention own = *(const attention *)state, *a = &own;
  T *out = (T *)a->buffers + thread * a->buffer_size;
  for (int64_t index = begin; index < end; index++) {
    lg_tile head[OPERANDS];
    find_head(a, index, head);
    int64_t first = index * a->parts, last = first + count_chunks(a->keys);
    for (int64_t query = 0; query < a->queries; query++) {
      T highest = -LG_INFINITY, total = 0;
      for (int64_t task = first; task < last; task++) {
        highest = F(fmax)(highest, HIGHEST(a, TYPED(partial_of)(a, task, query)));
      }
      if (highest == -LG_INFINITY) highest = 0;
      for (int64_t task = first; task < last; task++) {
        T *partial = TYPED(partial_of)(a, task, query);
        total += TOTAL(a, partial) *= F(lg_exp)(HIGHEST(a, partial) - highest);
      }
      T factor = TYPED(finish_query)(head, query, highest, total);
      memset(out, 0, a->value_width * sizeof(T));
      for (int64_t task = first; task < last; task++) {
        const T *partial = TYPED(partial_of)(a, task, query);
        TYPED(add_row)(out, TOTAL(a, partial) * factor, partial, a->value_width);
      }
      lg_copy_tile(lg_tile_at(head[OUT], query, 0), LG_TILE(out, 0, 1), 1, a->value_width);
    }
  }
}

static bool TYPED(attend_few)(const lg_launch *launch) {
  attention a = {.arrays = {[OUT] = launch->outputs[0], [LOGSUMEXP] = launch->outputs[1]}};
  describe(&a, launch, launch->inputs);
  int64_t widths = a.width + a.value_width;
  a.parts = count_chunks(a.keys);
  a.buffer_size = LG_WHOLE_VECTORS(a.queries * (CHUNK + widths)) + 64 / sizeof(T);
  a.sums_size = LG_WHOLE_VECTORS(a.value_width + 2);
  lg_workspace work = {.device = launch->device};
  a.buffers = lg_workspace_take(&work, lg_threads(), a.buffer_size, T_DTYPE);
  a.sums = lg_workspace_take(&work, a.heads.size * a.parts * a.queries, a.sums_size, T_DTYPE);
  if (work.failed) return lg_workspace_release(&work);
  int64_t cost = (a.queries + 8) * (a.keys / a.parts + 8) * (widths / 8 + 8);
  lg_parallel_for(a.heads.size * a.parts, cost, TYPED(attend_chunks), &a);
  lg_parallel_for(a.heads.size, a.queries * (a.parts + 2) * (a.value_width + 64), TYPED(merge_chunks), &a);
  return lg_workspace_release(&work);
}

#undef HIGHEST
#undef TOTAL
