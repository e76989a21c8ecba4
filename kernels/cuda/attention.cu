// Attention by FlashAttention-2's tiling (Dao, 2023), for each head's q {queries, width},
// k {keys, width} and v {keys, value width}. Where the queries are too few to fill the card, the
// keys are split among blocks, and the parts joined afterwards, as in Flash-Decoding.
//
// A block owns ROWS queries, or ROWS keys for the gradients of k and v, and sweeps over the other
// side STEP rows at a time. So no two blocks add to one result. If WIDE, heads wider than WIDTH are
// read in several goes, and blockIdx.y picks the columns of the results. A hidden pair has the
// weight 0, which times an infinity or a NaN spoils a sum, so a block whose result is not finite
// sweeps again, carefully.
#include "cuda/attention_tiles.cuh"

// The blocks that must fit in a processor's registers. Narrow halves need few, and the rest all.
enum { RESIDENT = ROWS > 64 ? 1 : !HALVES || WIDTH > 64 || DROPS ? 2 : 3 };

// For the half types, scores are in powers of two, which one instruction raises.
const T PER_NAT = HALVES ? 1.4426950408889634 : 1;

LG_INLINE T exponential(T x) {
#if defined(__CUDA_ARCH__) && HALVES
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return HALVES ? exp2(x) : exp(x);
#endif
}

LG_INLINE T finite_or_zero(T peak) { return peak == -LG_INFINITY ? 0 : peak; }
LG_INLINE T logsumexp_of(T peak, T mass) {
  return mass == 0 ? LG_INFINITY : peak * (1 / PER_NAT) + log(mass);
}

LG_INLINE T *partial_of(const lg_attention_args &args, lg_i64 head, lg_i64 query, int split) {
  const lg_attention_operand &out = args.operands[LG_ATTENTION_OUT];
  return (T *)args.partials + ((head * out.rows + query) * args.splits + split) * (out.columns + 2);
}

LG_INLINE void store_result(const lg_attention_args &args, lg_i64 head, lg_i64 query, int column,
                            T sum, T peak, T mass) {
  const matrix result(args, LG_ATTENTION_OUT, head);
  lg_store<DTYPE>(result.data, result.at(query, column), mass == 0 ? 0 : sum / mass);
  if (column == 0) matrix(args, LG_ATTENTION_LOGSUMEXP, head)[query] = logsumexp_of(peak, mass);
}

// Over the four threads that share a row.
template <class Combine>
LG_INLINE T across_row(T value, Combine combine) {
  value = combine(value, __shfl_xor_sync(LG_ALL_LANES, value, 1));
  return combine(value, __shfl_xor_sync(LG_ALL_LANES, value, 2));
}
LG_INLINE T row_sum(T value) {
  return across_row(value, [](T a, T b) { return a + b; });
}

// ---- Shared memory. Two steps take turns in it, so that one arrives while the other is used.
// Each has two slots, of a tile and a number for each row. The block's own tiles come last.

enum { SLOT_BYTES = STEP * (STRIDE * sizeof(stored) + sizeof(T)) };

LG_INLINE stored *step_tile(int slot, int turn) {
  return (stored *)(lg_dynamic_shared + (2 * turn + slot) * SLOT_BYTES);
}
LG_INLINE T *step_numbers(int slot, int turn) {
  return (T *)(step_tile(slot, turn) + STEP * STRIDE);
}
LG_INLINE stored *own_tile(int slot) { return step_tile(0, 2) + slot * ROWS * STRIDE; }

// Both functions take a step's first row, and its turn.
template <class Read, class Use>
LG_INLINE void each_step(lg_i64 begin, lg_i64 end, Read read, Use use) {
  int turn = 1;
  LG_NO_UNROLL for (lg_i64 step = begin - STEP; step < end || step < begin; step += STEP) {
    if (step + STEP < end) read(step + STEP, turn ^ 1);
    if (step >= begin) use(step, turn);
    lg_await_copies();
    turn ^= 1;
  }
}

LG_INLINE bool all_finite(const fragments<WIDTH> &values) {
  T zero_if_finite = 0;
  EACH_ELEMENT(n, i, WIDTH) zero_if_finite = lg_fma(values[n][i], (T)0, zero_if_finite);
  return zero_if_finite == 0;
}

// The products of the block's own rows of one matrix with a step's rows of another.
struct dots {
  matrix own, other;
  int slot;
  lg_i64 first;

  LG_INLINE_METHOD dots(const matrix &own, const matrix &other, int slot, lg_i64 first)
      : own(own), other(other), slot(slot), first(first) {
    if (!is_wide()) own.read<ROWS>(own_tile(slot), first, 0);
  }

  LG_INLINE_METHOD bool is_wide() const { return WIDE && own.columns > WIDTH; }

  LG_INLINE_METHOD void read(lg_i64 step, int turn) const {
    if (!is_wide()) other.read<STEP>(step_tile(slot, turn), step, 0);
  }

  // Afterwards the step's tile holds the result's columns.
  template <bool CAREFUL>
  LG_INLINE_METHOD void find(fragments<STEP> &c, lg_i64 step, int turn) const {
    stored *tile = step_tile(slot, turn);
    EACH_ELEMENT(n, i, STEP) c[n][i] = 0;
    if (!is_wide()) return add_dots<CAREFUL>(c, own_tile(slot), tile);
    for (int column = 0; column < own.columns; column += WIDTH) {
      own.read<ROWS>(own_tile(slot), first, column);
      other.read<STEP>(tile, step, column);
      lg_await_copies();
      add_dots<CAREFUL>(c, own_tile(slot), tile);
      __syncthreads();
    }
    other.read<STEP>(tile, step, blockIdx.y * WIDTH);
    lg_await_copies();
  }
};

struct sweep {
  const lg_attention_args &args;
  lg_i64 queries, keys, lead, head, first;

  // Heads go in groups that fit in the cache. In each, the blocks with the most to do come first.
  LG_INLINE_METHOD sweep(const lg_attention_args &args, bool owns_keys)
      : args(args),
        queries(args.operands[LG_ATTENTION_Q].rows),
        keys(args.operands[LG_ATTENTION_K].rows),
        lead(args.lead) {
    const lg_u32 heads = (lg_u32)args.heads[0].size, each = gridDim.x / splits() / heads;
    const lg_u32 block = blockIdx.x / splits(), earlier = block / (args.group * each) * args.group;
    const lg_u32 group = lg_min(args.group, heads - earlier), within = block - earlier * each;
    head = earlier + within % group;
    first = (lg_i64)(owns_keys ? within / group : each - 1 - within / group) * ROWS;
    if (!args.operands[LG_ATTENTION_LENGTHS].data) return;
    const matrix lengths(args, LG_ATTENTION_LENGTHS, head);
    const lg_i64 length = ((const lg_i64 *)lengths.data)[lengths.start];
    const lg_i64 unused = length < 0 ? keys : keys - lg_min(length, keys);
    keys -= unused, lead -= unused;
  }

  LG_INLINE_METHOD matrix operator[](int operand) const {
    matrix found(args, operand, head);
    if (operand == LG_ATTENTION_K || operand == LG_ATTENTION_V) found.rows = keys;
    return found;
  }
  LG_INLINE_METHOD lg_i64 keys_seen() const { return lg_min(keys, first + ROWS + lead); }
  LG_INLINE_METHOD lg_u32 splits() const { return SPLIT ? args.splits : 1; }
  LG_INLINE_METHOD int split() const { return blockIdx.x % splits(); }
  // Where a split of the `seen` keys starts, at a multiple of STEP, or where the last ends.
  LG_INLINE_METHOD lg_i64 split_start(lg_i64 seen, int split) const {
    if (!SPLIT) return split ? seen : 0;
    return seen < 0 ? 0 : lg_min(seen, (seen / STEP / splits() + 1) * STEP * split);
  }
  LG_INLINE_METHOD T scale() const { return (T)args.scale * PER_NAT; }
  LG_INLINE_METHOD bool has_mask() const { return args.operands[LG_ATTENTION_MASK].data; }

  // A bit for each of this thread's elements of a step, which is set if dropout keeps it.
  template <bool OWNS_KEYS>
  LG_INLINE_METHOD lg_u32 kept(lg_i64 step) const {
    static_assert(STEP / 2 <= 32, "a bit for each element");
    lg_u32 bits = 0;
    LG_NO_UNROLL for (int n = 0; DROPS && n < STEP / 8; n++) LG_UNROLL for (int i = 0; i < 4; i++) {
      const lg_u32 own = (lg_u32)first + row_of(i), other = (lg_u32)step + column_of(n, i);
      const lg_u32 row = lg_dropout_row(args.seeds[head], OWNS_KEYS ? other : own);
      bits |= (lg_u32)lg_dropout_keeps(row, OWNS_KEYS ? own : other, args.dropout) << (4 * n + i);
    }
    return bits;
  }
  LG_INLINE_METHOD void drop(fragments<STEP> &x, lg_u32 kept) const {
    if (DROPS) {
      EACH_ELEMENT(n, i, STEP)
      x[n][i] = kept >> (4 * n + i) & 1 ? x[n][i] * (T)args.dropout_factor : 0;
    }
  }

  // Scales the scores, and hides some.
  template <bool OWNS_KEYS>
  LG_INLINE_METHOD void finish(fragments<STEP> &scores, lg_i64 step) const {
    enum { QUERIES = OWNS_KEYS ? STEP : ROWS, KEYS = OWNS_KEYS ? ROWS : STEP };
    const lg_i64 query = OWNS_KEYS ? step : first, key = OWNS_KEYS ? first : step;
    const int query_count = (int)lg_min<lg_i64>(queries - query, QUERIES);
    const int key_count = (int)lg_min<lg_i64>(keys - key, KEYS);
    const int ahead = (int)lg_min<lg_i64>(query + lead - key, KEYS);
    EACH_ELEMENT(n, i, STEP) scores[n][i] *= scale();
    if (!has_mask() && query_count == QUERIES && key_count == KEYS && ahead >= KEYS - 1) return;
    const auto each_score = [&](auto is_hidden) {
      EACH_ELEMENT(n, i, STEP) {
        const int own = row_of(i), other = column_of(n, i);
        if (OWNS_KEYS ? is_hidden(other, own) : is_hidden(own, other)) scores[n][i] = -LG_INFINITY;
      }
    };
    each_score([&](int q, int k) { return q >= query_count || k >= key_count || k > q + ahead; });
    if (!has_mask()) return;
    const matrix mask = (*this)[LG_ATTENTION_MASK];
    each_score([&](int q, int k) {
      return !mask.is_set(query + lg_min(q, query_count - 1), key + lg_min(k, key_count - 1));
    });
  }
};

#if PART == LG_ATTENTION_VALUE
template <bool CAREFUL>
LG_INLINE bool attempt(const lg_attention_args &args) {
  const sweep s(args, false);
  const dots scoring(s[LG_ATTENTION_Q], s[LG_ATTENTION_K], 0, s.first);
  const matrix v = s[LG_ATTENTION_V];
  fragments<WIDTH> out = {};
  T peak[2] = {-LG_INFINITY, -LG_INFINITY}, mass[2] = {0, 0};
  const auto read = [&](lg_i64 key, int turn) {
    scoring.read(key, turn);
    v.read<STEP>(step_tile(1, turn), key, blockIdx.y * WIDTH);
  };
  const lg_i64 begin = s.split_start(s.keys_seen(), s.split());
  each_step(begin, s.split_start(s.keys_seen(), s.split() + 1), read, [&](lg_i64 key, int turn) {
    const lg_u32 kept = s.kept<false>(key);
    fragments<STEP> scores;
    scoring.find<false>(scores, key, turn);
    s.finish<false>(scores, key);
    T top[2] = {peak[0], peak[1]}, factor[2];
    EACH_ELEMENT(n, i, STEP) top[i / 2] = fmax(top[i / 2], scores[n][i]);
    LG_UNROLL for (int row = 0; row < 2; row++) {
      const T before = peak[row];
      peak[row] = across_row(top[row], [](T a, T b) { return fmax(a, b); });
      top[row] = finite_or_zero(peak[row]);
      factor[row] = exponential(before - top[row]);
      mass[row] *= factor[row];
    }
    EACH_ELEMENT(n, i, STEP) mass[i / 2] += scores[n][i] = exponential(scores[n][i] - top[i / 2]);
    EACH_ELEMENT(n, i, WIDTH) out[n][i] *= factor[i / 2];
    s.drop(scores, kept);
    add_mixture<CAREFUL>(out, scores, step_tile(1, turn));
  });
#if SPLIT
  LG_UNROLL for (int row = 0; row < 2; row++) {
    const T total = row_sum(mass[row]);
    const lg_i64 query = s.first + row_of(2 * row);
    if (query >= s.queries) continue;
    T *partial = partial_of(args, s.head, query, s.split());
    if (blockIdx.y == 0 && threadIdx.x % 4 == 0)
      partial[v.columns] = peak[row], partial[v.columns + 1] = total;
    EACH_ELEMENT(n, i, WIDTH) {
      const int column = blockIdx.y * WIDTH + column_of(n, i);
      if (i / 2 == row && column < v.columns) partial[column] = out[n][i];
    }
  }
#else
  const matrix logsumexp = s[LG_ATTENTION_LOGSUMEXP];
  LG_UNROLL for (int row = 0; row < 2; row++) {
    const T total = row_sum(mass[row]);
    const lg_i64 query = s.first + row_of(2 * row);
    mass[row] = total == 0 ? 0 : 1 / total;
    if (query < s.queries && blockIdx.y == 0 && threadIdx.x % 4 == 0) {
      logsumexp[query] = logsumexp_of(peak[row], total);
    }
  }
  EACH_ELEMENT(n, i, WIDTH) out[n][i] *= mass[i / 2];
  s[LG_ATTENTION_OUT].write(out, s.first, 1);
#endif
  return all_finite(out);
}

#elif PART == LG_ATTENTION_OF_ONE
// For a few queries against a cache: a block for each, and a thread for each of LG_BLOCK keys at a
// time. A value has at most LG_BLOCK columns.
LG_ENTRY(attention, lg_attention_args, LG_BLOCK) {
  __shared__ T weights[LG_BLOCK];
  const sweep s(args, true);
  const lg_i64 query = s.first / ROWS, seen = lg_min(s.keys, query + 1 + s.lead);
  const lg_i64 end = s.split_start(seen, s.split() + 1);
  const matrix q = s[LG_ATTENTION_Q], k = s[LG_ATTENTION_K], v = s[LG_ATTENTION_V];
  const matrix mask = s[LG_ATTENTION_MASK];
  const lg_team block(lg_teams{8, 0});
  const int shares = LG_BLOCK / v.columns, share = block.lane / v.columns;
  const int column = block.lane % v.columns;
  T peak = -LG_INFINITY, mass = 0, out = 0;
  for (lg_i64 first = s.split_start(seen, s.split()); first < end; first += LG_BLOCK) {
    const lg_i64 key = first + block.lane;
    T score = -LG_INFINITY;
    if (key < end && (!s.has_mask() || mask.is_set(query, key))) {
      score = 0;
      for (int j = 0; j < q.columns; j += k.packed ? PACK : 1) {
        T items[PACK];
        if (!k.packed) {
          score = lg_fma(q.load(query, j), k.load(key, j), score);
          continue;
        }
        lg_load_pack<DTYPE, PACK>(k.data, k.at(key, j), items);
        LG_UNROLL for (int i = 0; i < PACK; i++) score =
            lg_fma(q.load(query, j + i), items[i], score);
      }
      score *= s.scale();
    }
    const T before = peak;
    peak = lg_team_reduce(block, fmax(peak, score), [](T a, T b) { return fmax(a, b); });
    const T factor = exponential(before - finite_or_zero(peak));
    weights[block.lane] = exponential(score - finite_or_zero(peak));
    mass = mass * factor + weights[block.lane];
    out *= factor;
    __syncthreads();
    const int count = share < shares ? (int)lg_min<lg_i64>(LG_BLOCK, end - first) : 0;
    _Pragma("unroll 4") for (int i = share; i < count; i += shares) {
      out = add_term<true>(weights[i], v.load(first + i, column), out);
    }
    __syncthreads();
  }
  weights[block.lane] = out;
  mass = lg_team_sum(block, mass);
  __syncthreads();
  if (share > 0) return;
  for (int i = 1; i < shares; i++) out += weights[i * v.columns + column];
  if (!SPLIT) return store_result(args, s.head, query, column, out, peak, mass);
  T *partial = partial_of(args, s.head, query, s.split());
  partial[column] = out;
  if (column == 0) partial[v.columns] = peak, partial[v.columns + 1] = mass;
}

#elif PART == LG_ATTENTION_JOIN
// A warp for each element of the result, and a lane for each split.
LG_ENTRY(join_splits, lg_attention_args, LG_BLOCK) {
  const lg_attention_operand &result = args.operands[LG_ATTENTION_OUT];
  const lg_team warp(lg_teams{5, 0});
  const int columns = result.columns, column = (int)(warp.row % columns);
  const lg_i64 query = warp.row / columns % result.rows, head = warp.row / columns / result.rows;
  const int splits = head < args.heads[0].size ? args.splits : 0;
  T peak = -LG_INFINITY, mass = 0, out = 0;
  for (int i = warp.lane; i < splits; i += warp.size) {
    peak = fmax(peak, partial_of(args, head, query, i)[columns]);
  }
  peak = lg_team_reduce(warp, peak, [](T a, T b) { return fmax(a, b); });
  for (int i = warp.lane; i < splits; i += warp.size) {
    const T *partial = partial_of(args, head, query, i);
    const T factor = exponential(partial[columns] - finite_or_zero(peak));
    mass = lg_fma(factor, partial[columns + 1], mass);
    out = add_term<true>(factor, partial[column], out);
  }
  mass = lg_team_sum(warp, mass), out = lg_team_sum(warp, out);
  if (splits && warp.lane == 0) store_result(args, head, query, column, out, peak, mass);
}

#else
// One step of either gradient: the weights, and the gradient of the scaled scores. `of_query` gives
// an element's logsumexp, for slot 0, or its delta.
template <bool CAREFUL, bool OWNS_KEYS, class OfQuery>
LG_INLINE void differentiate(const sweep &s, const dots &scoring, const dots &mixing, lg_i64 step,
                             int turn, fragments<STEP> &weights, fragments<STEP> &by_scores,
                             OfQuery of_query) {
  const lg_u32 kept = s.kept<OWNS_KEYS>(step);
  scoring.find<false>(weights, step, turn);
  s.finish<OWNS_KEYS>(weights, step);
  mixing.find<CAREFUL>(by_scores, step, turn);
  s.drop(by_scores, kept);
  EACH_ELEMENT(n, i, STEP) {
    const T score = weights[n][i], excess = by_scores[n][i] - of_query(1, n, i);
    weights[n][i] = CAREFUL && score == -LG_INFINITY
                        ? 0
                        : exponential(lg_fma(of_query(0, n, i), -PER_NAT, score));
    by_scores[n][i] = CAREFUL ? add_term<true>(weights[n][i], excess, 0) : weights[n][i] * excess;
  }
  if (OWNS_KEYS) s.drop(weights, kept);
}

#if PART == LG_ATTENTION_BY_QUERIES
// A query's delta is the product of its result with that result's gradient. This is one thread's
// quarter of it.
template <bool CAREFUL>
LG_INLINE T share_of_delta(const matrix &out, const matrix &g, lg_i64 query) {
  T sum = 0;
  if (out.packed && g.packed) {
    for (int j = threadIdx.x % 4 * PACK; j < out.columns; j += 4 * PACK) {
      T a[PACK], b[PACK];
      lg_load_pack<DTYPE, PACK>(out.data, out.at(query, j), a);
      lg_load_pack<DTYPE, PACK>(g.data, g.at(query, j), b);
      LG_UNROLL for (int i = 0; i < PACK; i++) sum = add_term<CAREFUL>(a[i], b[i], sum);
    }
    return sum;
  }
  LG_NO_UNROLL for (int j = threadIdx.x % 4; j < out.columns; j += 4) {
    sum = add_term<CAREFUL>(out.load(query, j), g.load(query, j), sum);
  }
  return sum;
}

// It also stores the deltas.
template <bool CAREFUL>
LG_INLINE bool attempt(const lg_attention_args &args) {
  const sweep s(args, false);
  const dots scoring(s[LG_ATTENTION_Q], s[LG_ATTENTION_K], 0, s.first);
  const dots mixing(s[LG_ATTENTION_G], s[LG_ATTENTION_V], 1, s.first);
  const matrix out = s[LG_ATTENTION_OUT], logsumexps = s[LG_ATTENTION_LOGSUMEXP];
  const matrix deltas = s[LG_ATTENTION_DELTA];
  T numbers[2][2];
  LG_UNROLL for (int row = 0; row < 2; row++) {
    const lg_i64 query = s.first + row_of(2 * row);
    const bool exists = query < s.queries;
    numbers[0][row] = exists ? logsumexps[query] : 0;
    numbers[1][row] = row_sum(exists ? share_of_delta<CAREFUL>(out, mixing.own, query) : 0);
    if (exists && blockIdx.y == 0 && threadIdx.x % 4 == 0) deltas[query] = numbers[1][row];
  }
  fragments<WIDTH> by_q = {};
  const auto read = [&](lg_i64 key, int turn) { scoring.read(key, turn), mixing.read(key, turn); };
  each_step(0, s.keys_seen(), read, [&](lg_i64 key, int turn) {
    fragments<STEP> weights, by_scores;
    differentiate<CAREFUL, false>(s, scoring, mixing, key, turn, weights, by_scores,
                                  [&](int slot, int, int i) { return numbers[slot][i / 2]; });
    add_mixture<CAREFUL>(by_q, by_scores, step_tile(0, turn));
  });
  s[LG_ATTENTION_BY_Q].write(by_q, s.first, (T)args.scale);
  return all_finite(by_q);
}

#else
template <bool CAREFUL>
LG_INLINE bool attempt(const lg_attention_args &args) {
  const sweep s(args, true);
  const dots scoring(s[LG_ATTENTION_K], s[LG_ATTENTION_Q], 0, s.first);
  const dots mixing(s[LG_ATTENTION_V], s[LG_ATTENTION_G], 1, s.first);
  const matrix logsumexps = s[LG_ATTENTION_LOGSUMEXP], deltas = s[LG_ATTENTION_DELTA];
  fragments<WIDTH> by_k = {}, by_v = {};
  const auto read = [&](lg_i64 query, int turn) {
    scoring.read(query, turn), mixing.read(query, turn);
    logsumexps.read_numbers(step_numbers(0, turn), query);
    deltas.read_numbers(step_numbers(1, turn), query);
  };
  const lg_i64 begin = s.first > s.lead ? s.first - s.lead : 0;
  each_step(begin, s.first < s.keys ? s.queries : 0, read, [&](lg_i64 query, int turn) {
    fragments<STEP> weights, by_scores;
    differentiate<CAREFUL, true>(
        s, scoring, mixing, query, turn, weights, by_scores,
        [&](int slot, int n, int i) { return step_numbers(slot, turn)[column_of(n, i)]; });
    add_mixture<CAREFUL>(by_v, weights, step_tile(1, turn));
    add_mixture<CAREFUL>(by_k, by_scores, step_tile(0, turn));
  });
  s[LG_ATTENTION_BY_K].write(by_k, s.first, (T)args.scale);
  s[LG_ATTENTION_BY_V].write(by_v, s.first, 1);
  return all_finite(by_k) && all_finite(by_v);
}
#endif
#endif

#if PART != LG_ATTENTION_OF_ONE && PART != LG_ATTENTION_JOIN
// An attempt stores its results, and returns whether they are finite.
LG_ENTRY(attention, lg_attention_args, THREADS, RESIDENT) {
  if (__syncthreads_or(!attempt<false>(args))) attempt<true>(args);
}
#endif
