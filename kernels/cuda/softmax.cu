// Softmax and cross-entropy of DTYPE, and their gradients, along the middle of {outer, length,
// inner}. A team reads a row, or a segment of one, twice: for its online softmax summary (Milakov
// and Gimelshein, 2018), and for the results.
#include "cuda/softmax.h"

typedef lg_computed<DTYPE> T;
enum { PACK = 16 / sizeof(lg_stored<DTYPE>), BATCH = 8 };
// The blocks that must fit in a processor's registers.
enum { RESIDENT = sizeof(T) == 8 ? 2 : 3 };

// N elements of a row: a pack, or else APART by `step`.
template <int N, bool APART = false>
struct values {
  enum { COUNT = N };
  lg_i64 offset, step;
  T items[N];

  LG_INLINE_METHOD values(const void *data, lg_i64 offset, lg_i64 step = 1)
      : offset(offset), step(step) {
    if constexpr (APART) {
      LG_UNROLL for (int j = 0; j < N; j++) items[j] = lg_load<DTYPE>(data, offset + j * step);
    } else {
      lg_load_pack<DTYPE, N>(data, offset, items);
    }
  }

  LG_INLINE_METHOD values same_of(const void *data) const { return values(data, offset, step); }

  LG_INLINE_METHOD void store(void *data) const {
    if constexpr (APART) {
      LG_UNROLL for (int j = 0; j < N; j++) lg_store<DTYPE>(data, offset + j * step, items[j]);
    } else {
      lg_store_pack<DTYPE, N>(data, offset, items);
    }
  }
};

struct row_of_team {
  const lg_softmax_args &args;
  lg_team team;
  lg_i64 start, length;  // of its segment; a team with no row has one of no length

  LG_INLINE_METHOD explicit row_of_team(const lg_softmax_args &args)
      : args(args), team(args.teams) {
    lg_i64 outer = lg_divide(team.row, args.inner);
    start = team.row + (outer * (args.length - 1) + skipped()) * args.inner.size;
    length = team.row < args.rows ? lg_min(args.span, args.length - skipped()) : 0;
  }

  LG_INLINE_METHOD lg_i64 skipped() const { return blockIdx.y * args.span; }

  // Turns `value` from the identity of `combine` into the whole row's, where visit(values) adds to
  // it. False if this pass is only to store the segment's.
  template <class V, class Visit, class Combine>
  LG_INLINE_METHOD bool summarise(V &value, Visit visit, Combine combine) const {
    static_assert(sizeof(V) <= LG_SOFTMAX_SUMMARY_BYTES);
    if (args.pass != LG_SOFTMAX_RESULTS) each(visit);
    V *parts = (V *)args.summaries + team.row * args.segments;
    if (args.pass == LG_SOFTMAX_RESULTS && length) {
      LG_NO_UNROLL for (int i = team.lane; i < args.segments; i += team.size) {
        value = combine(value, parts[i]);
      }
    }
    value = lg_team_reduce(team, value, combine);
    if (args.pass == LG_SOFTMAX_SUMMARIES && length && team.lane == 0) parts[blockIdx.y] = value;
    return args.pass != LG_SOFTMAX_SUMMARIES;
  }

  // Calls visit(values of the input) on this thread's share. It takes whole packs where they are
  // aligned, and otherwise a batch of single elements, so that several loads are in flight.
  template <class Visit>
  LG_INLINE_METHOD void each(Visit visit) const {
    const lg_i64 head = args.packed ? lg_min<lg_i64>(-start & (PACK - 1), length) : length;
    const lg_i64 body = (length - head) / PACK * PACK;
    _Pragma("unroll 2") for (lg_i64 i = team.lane * PACK; i < body; i += team.size * PACK) {
      visit(values<PACK>(args.input, start + head + i));
    }
    lg_i64 i = team.lane;
    LG_NO_UNROLL for (; i + (BATCH - 1) * team.size < head; i += BATCH * team.size) {
      visit(values<BATCH, true>(args.input, start + i * args.inner.size,
                                team.size * args.inner.size));
    }
    LG_NO_UNROLL for (; i < length - body; i += team.size) {
      visit(values<1>(args.input, start + (i < head ? i : i + body) * args.inner.size));
    }
  }
};

// The sum of exp(x) is mass * exp(peak).
struct summary {
  T peak, mass, sum;
};

// exp(x - peak), which is 0 and not NaN while all that has been seen is -inf.
LG_INLINE T weight(T x, T peak) { return exp(x - (peak == -LG_INFINITY ? 0 : peak)); }

LG_INLINE bool summarise(const row_of_team &row, summary &own) {
  own = {-LG_INFINITY, 0, 0};
  const auto visit = [&](auto x) {
    T peak = own.peak, mass = 0;
    LG_UNROLL for (int j = 0; j < x.COUNT; j++) peak = fmax(peak, x.items[j]);
    LG_UNROLL for (int j = 0; j < x.COUNT; j++) {
      mass += weight(x.items[j], peak);
      own.sum += x.items[j];
    }
    own.mass = lg_fma(own.mass, weight(own.peak, peak), mass);
    own.peak = peak;
  };
  return row.summarise(own, visit, [](summary a, summary b) {
    T peak = fmax(a.peak, b.peak);
    return summary{peak, a.mass * weight(a.peak, peak) + b.mass * weight(b.peak, peak),
                   a.sum + b.sum};
  });
}

LG_ENTRY(softmax, lg_softmax_args, LG_BLOCK, RESIDENT) {
  const row_of_team row(args);
  summary all;
  if (!summarise(row, all)) return;
  const T scale = args.log ? log(all.mass) : 1 / all.mass;
  row.each([&](auto x) {
    LG_UNROLL for (int j = 0; j < x.COUNT; j++) {
      T shifted = x.items[j] - all.peak;
      x.items[j] = args.log ? shifted - scale : exp(shifted) * scale;
    }
    x.store(args.output);
  });
}

LG_ENTRY(softmax_gradient, lg_softmax_args, LG_BLOCK, RESIDENT) {
  const row_of_team row(args);
  T sum = 0;
  const auto visit = [&](auto y) {
    auto g = y.same_of(args.gradient);
    LG_UNROLL for (int j = 0; j < y.COUNT; j++) sum +=
        args.log ? g.items[j] : g.items[j] * y.items[j];
  };
  if (!row.summarise(sum, visit, [](T a, T b) { return a + b; })) return;
  row.each([&](auto y) {
    auto g = y.same_of(args.gradient);
    LG_UNROLL for (int j = 0; j < y.COUNT; j++) {
      g.items[j] = args.log ? g.items[j] - exp(y.items[j]) * sum : (g.items[j] - sum) * y.items[j];
    }
    g.store(args.output);
  });
}

// The offset of the row's labelled logit, or -1 if the label is ignored or out of range.
LG_INLINE lg_i64 find_label(const row_of_team &row) {
  const lg_softmax_args &args = row.args;
  const lg_i64 label = args.labels[row.team.row];
  if (args.ignores && label == args.ignore_index) return -1;
  if (label >= 1 && label <= args.length) return row.start - row.skipped() + label - 1;
  if (row.team.lane == 0) lg_raise(args.reporter, label, args.length);
  return -1;
}

LG_ENTRY(cross_entropy, lg_softmax_args, LG_BLOCK, RESIDENT) {
  const row_of_team row(args);
  summary all;
  if (!summarise(row, all)) return;
  if (row.team.row >= args.rows || row.team.lane != 0 || blockIdx.y > 0) return;
  const lg_i64 labelled = find_label(row);
  const T smoothing = (T)args.smoothing, spread = log(all.mass);
  T loss = labelled < 0 ? 0 : all.peak - lg_load<DTYPE>(args.input, labelled) + spread;
  if (labelled >= 0 && smoothing != 0) {
    loss = (1 - smoothing) * loss + smoothing * (all.peak - all.sum / (T)args.length + spread);
  }
  lg_store_any(args.loss_dtype, args.output, row.team.row, loss);
}

LG_ENTRY(cross_entropy_gradient, lg_softmax_args, LG_BLOCK, RESIDENT) {
  const row_of_team row(args);
  summary all;
  if (!summarise(row, all)) return;
  if (row.team.row >= args.rows) return;
  const lg_i64 labelled = find_label(row);
  const T g = lg_load_any<T>(args.loss_dtype, args.gradient, row.team.row), scale = 1 / all.mass;
  const T elsewhere = (T)args.smoothing / (T)args.length,
          at_label = 1 - (T)args.smoothing + elsewhere;
  row.each([&](auto x) {
    const int step = (int)x.step;
    const int hit =
        labelled < x.offset ? -1 : (int)lg_min<lg_i64>(labelled - x.offset, x.COUNT * step);
    LG_UNROLL for (int j = 0; j < x.COUNT; j++) {
      T excess = exp(x.items[j] - all.peak) * scale - (j * step == hit ? at_label : elsewhere);
      x.items[j] = labelled < 0 ? 0 : g * excess;
    }
    x.store(args.output);
  });
}
