// Attention in tiles, with a running softmax. A block owns ROWS queries, or for their gradients
// ROWS keys, and sweeps over the other side STEP rows at a time. So no two blocks add to one
// result. Heads wider than WIDTH are read in several goes, and blockIdx.y picks the columns of the
// results.
#include "cuda/attention_tiles.cuh"

LG_INLINE T exponential(T x) {
#if defined(__CUDA_ARCH__) && HALVES
  return __expf(x);
#else
  return exp(x);
#endif
}

LG_INLINE T finite_or_zero(T peak) { return peak == -LG_INFINITY ? 0 : peak; }

// Over the four threads that share a row.
template <class Combine>
LG_INLINE T across_row(T value, Combine combine) {
  value = combine(value, __shfl_xor_sync(LG_ALL_LANES, value, 1));
  return combine(value, __shfl_xor_sync(LG_ALL_LANES, value, 2));
}
LG_INLINE T row_sum(T value) {
  return across_row(value, [](T a, T b) { return a + b; });
}

// The products of the block's own rows of one matrix with a step's rows of another.
struct dots {
  matrix own, other;
  stored *own_tile, *other_tile;

  // `slot` is 0 or 1, for the place in shared memory.
  LG_INLINE_METHOD dots(const matrix &own, const matrix &other, int slot, lg_i64 first)
      : own(own), other(other) {
    own_tile = (stored *)lg_dynamic_shared + slot * (ROWS + STEP) * STRIDE;
    other_tile = own_tile + ROWS * STRIDE;
    if (!is_wide()) own.read<ROWS>(own_tile, first, 0);
  }

  LG_INLINE_METHOD bool is_wide() const { return own.columns > WIDTH; }

  // These two come either side of a barrier. Afterwards the other tile holds the result's columns.
  LG_INLINE_METHOD void read(lg_i64 step) const {
    other.read<STEP>(other_tile, step, blockIdx.y * WIDTH * is_wide());
  }
  LG_INLINE_METHOD void find(fragments<STEP> &c, lg_i64 first, lg_i64 step) const {
    EACH_ELEMENT(n, i, STEP) c[n][i] = 0;
    for (int column = 0; column < own.columns; column += WIDTH) {
      if (is_wide()) {
        __syncthreads();
        own.read<ROWS>(own_tile, first, column);
        other.read<STEP>(other_tile, step, column);
        __syncthreads();
      }
      add_dots(c, own_tile, other_tile);
    }
    if (!is_wide()) return;
    __syncthreads();
    read(step);
    __syncthreads();
  }
};

struct sweep {
  const lg_attention_args &args;
  lg_i64 queries, keys, head, first;
  matrix mask;

  // The blocks with the most to do come first.
  LG_INLINE_METHOD sweep(const lg_attention_args &args, bool owns_keys)
      : args(args),
        queries(args.operands[LG_ATTENTION_Q].rows),
        keys(args.operands[LG_ATTENTION_K].rows),
        head(blockIdx.x % (lg_u32)args.heads[0].size),
        first((lg_i64)((owns_keys ? blockIdx.x : gridDim.x - 1 - blockIdx.x) /
                       (lg_u32)args.heads[0].size) *
              ROWS),
        mask(args, LG_ATTENTION_MASK, head) {}

  LG_INLINE_METHOD matrix operator[](int operand) const { return matrix(args, operand, head); }
  LG_INLINE_METHOD lg_i64 keys_seen() const { return lg_min(keys, first + ROWS + args.lead); }

  LG_INLINE_METHOD bool sees(lg_i64 query, lg_i64 key) const {
    return query < queries && key < keys && key <= query + args.lead &&
           (!mask.data || ((const lg_u8 *)mask.data)[mask.at(query, key)]);
  }

  // Scales the scores, and hides some.
  template <bool OWNS_KEYS>
  LG_INLINE_METHOD void finish(fragments<STEP> &scores, lg_i64 step) const {
    const lg_i64 query = OWNS_KEYS ? step : first, key_end = OWNS_KEYS ? first + ROWS : step + STEP;
    EACH_ELEMENT(n, i, STEP) scores[n][i] *= (T)args.scale;
    if (!mask.data && key_end <= keys && key_end - 1 <= query + args.lead) return;
    EACH_ELEMENT(n, i, STEP) {
      const lg_i64 own = first + row_of(i), other = step + column_of(n, i);
      if (!(OWNS_KEYS ? sees(other, own) : sees(own, other))) scores[n][i] = -LG_INFINITY;
    }
  }
};

LG_ENTRY(attention, lg_attention_args, LG_ATTENTION_THREADS) {
  const sweep s(args, false);
  const dots scoring(s[LG_ATTENTION_Q], s[LG_ATTENTION_K], 0, s.first);
  const matrix v = s[LG_ATTENTION_V];
  stored *v_tile = scoring.other_tile + STEP * STRIDE;
  fragments<WIDTH> out = {};
  T peak[2] = {-LG_INFINITY, -LG_INFINITY}, mass[2] = {0, 0};
  for (lg_i64 key = 0; key < s.keys_seen(); key += STEP) {
    fragments<STEP> scores;
    __syncthreads();
    scoring.read(key);
    v.read<STEP>(v_tile, key, blockIdx.y * WIDTH);
    __syncthreads();
    scoring.find(scores, s.first, key);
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
    add_mixture(out, scores, v_tile);
  }
  const matrix logsumexp = s[LG_ATTENTION_LOGSUMEXP];
  LG_UNROLL for (int row = 0; row < 2; row++) {
    const T total = row_sum(mass[row]);
    const lg_i64 query = s.first + row_of(2 * row);
    mass[row] = total == 0 ? 0 : 1 / total;
    if (query < s.queries && blockIdx.y == 0 && threadIdx.x % 4 == 0) {
      logsumexp[query] = total == 0 ? LG_INFINITY : peak[row] + log(total);
    }
  }
  EACH_ELEMENT(n, i, WIDTH) out[n][i] *= mass[i / 2];
  s[LG_ATTENTION_OUT].write(out, s.first);
}

// For a few queries against a cache: a block for each, and a thread for each of LG_BLOCK keys at a
// time. A value has at most LG_BLOCK columns.
LG_ENTRY(attention_of_one, lg_attention_args, LG_BLOCK) {
  __shared__ T weights[LG_BLOCK];
  const sweep s(args, true);
  const lg_i64 query = s.first / ROWS, seen = lg_min(s.keys, query + 1 + args.lead);
  const matrix q = s[LG_ATTENTION_Q], k = s[LG_ATTENTION_K], v = s[LG_ATTENTION_V];
  const lg_team block(lg_teams{8, 0});
  const int shares = LG_BLOCK / v.columns, share = block.lane / v.columns;
  const int column = block.lane % v.columns;
  T peak = -LG_INFINITY, mass = 0, out = 0;
  for (lg_i64 first = 0; first < seen; first += LG_BLOCK) {
    const lg_i64 key = first + block.lane;
    T score = -LG_INFINITY;
    if (s.sees(query, key)) {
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
      score *= (T)args.scale;
    }
    const T before = peak;
    peak = lg_team_reduce(block, fmax(peak, score), [](T a, T b) { return fmax(a, b); });
    const T factor = exponential(before - finite_or_zero(peak));
    weights[block.lane] = exponential(score - finite_or_zero(peak));
    mass = mass * factor + weights[block.lane];
    out *= factor;
    __syncthreads();
    const int count = share < shares ? (int)lg_min<lg_i64>(LG_BLOCK, seen - first) : 0;
    _Pragma("unroll 4") for (int i = share; i < count; i += shares) {
      out = lg_fma(weights[i], v.load(first + i, column), out);
    }
    __syncthreads();
  }
  weights[block.lane] = out;
  mass = lg_team_sum(block, mass);
  __syncthreads();
  if (share > 0) return;
  for (int i = 1; i < shares; i++) out += weights[i * v.columns + column];
  const matrix result = s[LG_ATTENTION_OUT];
  lg_store<DTYPE>(result.data, result.at(query, column), mass == 0 ? 0 : out / mass);
  if (column == 0) s[LG_ATTENTION_LOGSUMEXP][query] = mass == 0 ? LG_INFINITY : peak + log(mass);
}

// One step of either gradient: the weights, and the gradient of the unscaled scores. `of_query`
// gives an element's logsumexp and level.
template <bool OWNS_KEYS, class OfQuery>
LG_INLINE void differentiate(const sweep &s, const dots &scoring, const dots &mixing, lg_i64 step,
                             fragments<STEP> &weights, fragments<STEP> &by_scores,
                             OfQuery of_query) {
  __syncthreads();
  scoring.read(step);
  mixing.read(step);
  __syncthreads();
  scoring.find(weights, s.first, step);
  mixing.find(by_scores, s.first, step);
  s.finish<OWNS_KEYS>(weights, step);
  EACH_ELEMENT(n, i, STEP) {
    T logsumexp, level;
    of_query(n, i, logsumexp, level);
    weights[n][i] = exponential(weights[n][i] - logsumexp);
    by_scores[n][i] = weights[n][i] * (by_scores[n][i] - level) * (T)s.args.scale;
  }
}

// It also stores each query's level, the product of its result with that result's gradient.
LG_ENTRY(attention_by_queries, lg_attention_args, LG_ATTENTION_THREADS) {
  const sweep s(args, false);
  const dots scoring(s[LG_ATTENTION_Q], s[LG_ATTENTION_K], 0, s.first);
  const dots mixing(s[LG_ATTENTION_G], s[LG_ATTENTION_V], 1, s.first);
  const matrix out = s[LG_ATTENTION_OUT];
  T logsumexps[2], levels[2] = {0, 0};
  LG_UNROLL for (int row = 0; row < 2; row++) {
    const lg_i64 query = s.first + row_of(2 * row);
    const bool exists = query < s.queries;
    for (int j = threadIdx.x % 4; exists && j < out.columns; j += 4) {
      levels[row] = lg_fma(out.load(query, j), mixing.own.load(query, j), levels[row]);
    }
    levels[row] = row_sum(levels[row]);
    logsumexps[row] = exists ? s[LG_ATTENTION_LOGSUMEXP][query] : LG_INFINITY;
    if (exists && blockIdx.y == 0 && threadIdx.x % 4 == 0)
      s[LG_ATTENTION_LEVEL][query] = levels[row];
  }
  fragments<WIDTH> by_q = {};
  for (lg_i64 key = 0; key < s.keys_seen(); key += STEP) {
    fragments<STEP> weights, by_scores;
    differentiate<false>(s, scoring, mixing, key, weights, by_scores,
                         [&](int, int i, T &logsumexp, T &level) {
                           logsumexp = logsumexps[i / 2], level = levels[i / 2];
                         });
    add_mixture(by_q, by_scores, scoring.other_tile);
  }
  s[LG_ATTENTION_BY_Q].write(by_q, s.first);
}

LG_ENTRY(attention_by_keys, lg_attention_args, LG_ATTENTION_THREADS) {
  const sweep s(args, true);
  const dots scoring(s[LG_ATTENTION_K], s[LG_ATTENTION_Q], 0, s.first);
  const dots mixing(s[LG_ATTENTION_V], s[LG_ATTENTION_G], 1, s.first);
  const matrix logsumexps = s[LG_ATTENTION_LOGSUMEXP], levels = s[LG_ATTENTION_LEVEL];
  fragments<WIDTH> by_k = {}, by_v = {};
  for (lg_i64 first = s.first > args.lead ? s.first - args.lead : 0; first < s.queries;
       first += STEP) {
    fragments<STEP> weights, by_scores;
    differentiate<true>(s, scoring, mixing, first, weights, by_scores,
                        [&](int n, int i, T &logsumexp, T &level) {
                          const lg_i64 query = first + column_of(n, i);
                          logsumexp = query < s.queries ? logsumexps[query] : LG_INFINITY;
                          level = query < s.queries ? levels[query] : 0;
                        });
    add_mixture(by_v, weights, mixing.other_tile);
    add_mixture(by_k, by_scores, scoring.other_tile);
  }
  s[LG_ATTENTION_BY_K].write(by_k, s.first);
  s[LG_ATTENTION_BY_V].write(by_v, s.first);
}
