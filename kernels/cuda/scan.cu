// Scans of DTYPE, of one KIND. A team moves along its row in tiles, with ITEMS a thread: each
// thread sums up its items, the team scans those, and each then runs the recurrence from there.
// A GRADIENT also multiplies each result by its partner at the next position.
#include "cuda/scan.h"

typedef lg_computed<DTYPE> T;

// What a stretch of float32 does is held in float64, whose range has room for the ratio of any two
// states: the stretch's product then underflows only where the recurrence does.
typedef lg_computed<KIND == LG_SCAN_LOG_SUM || DTYPE == LG_INT64 ? DTYPE : LG_FLOAT64> Wide;

// A stretch's own product may still overflow where the recurrence does not. So where a result is
// not finite, the tile is done again in order.
const bool CHECKS = DTYPE != LG_INT64 && (KIND == LG_SCAN_PRODUCT || KIND == LG_SCAN_LINEAR);

template <class U>
struct stretch {
  U term, factor;
};

template <class U>
LG_INLINE stretch<U> nothing() {
  if constexpr (KIND == LG_SCAN_LOG_SUM) return {-LG_INFINITY, 1};
  return {KIND == LG_SCAN_PRODUCT ? 1 : -(U)0, 1};
}

LG_INLINE float times(float a, float b) { return lg_timesf(a, b); }
LG_INLINE double times(double a, double b) { return lg_times(a, b); }

template <class U>
LG_FUNCTION U advance(U state, stretch<U> next, bool absorbing) {
  if constexpr (DTYPE == LG_INT64) {
    return KIND == LG_SCAN_SUM ? lg_addi(state, next.term) : lg_muli(state, next.term);
  } else if constexpr (KIND == LG_SCAN_LOG_SUM) {
    U larger = state > next.term ? state : next.term, gap = fabs(state - next.term);
    return larger + lg_log1p(state == next.term ? (U)1 : lg_exp(-gap));
  } else if constexpr (KIND == LG_SCAN_LINEAR) {
    return (absorbing ? times(next.factor, state) : next.factor * state) + next.term;
  } else {
    return KIND == LG_SCAN_SUM ? state + next.term : state * next.term;
  }
}

LG_FUNCTION stretch<Wide> join(stretch<Wide> a, stretch<Wide> b, bool absorbing) {
  Wide factor = 1;
  if constexpr (KIND == LG_SCAN_LINEAR) factor = a.factor * b.factor;
  return {advance(a.term, b, absorbing), factor};
}

// ---- A thread's items, which start at position `first`. Those from `end` on change nothing.

LG_INLINE void load_items(const lg_scan_args &args, int array, lg_i64 row, lg_i64 first, lg_i64 end,
                          T padding, T *items) {
  const lg_i64 stride = args.strides[array], at = row + first * stride;
  if (ALONG && args.packed[array] && first < end) {
    T pack[ITEMS];
    lg_load_pack<DTYPE, ITEMS>(args.data[array], stride < 0 ? at - (ITEMS - 1) : at, pack);
    LG_UNROLL for (int j = 0; j < ITEMS; j++) items[j] = stride < 0 ? pack[ITEMS - 1 - j] : pack[j];
    return;
  }
  const int count = (int)lg_min<lg_i64>(end > first ? end - first : 0, ITEMS);
  // A lagged scan has no factor for its first position.
  const bool skips = array == LG_SCAN_FACTORS && first == 0;
  LG_UNROLL for (int j = 0; j < ITEMS; j++) {
    bool exists = j < count && !(j == 0 && skips);
    items[j] = exists ? lg_load<DTYPE>(args.data[array], at + j * stride) : padding;
  }
}

LG_INLINE void store_items(const lg_scan_args &args, void *data, lg_i64 row, lg_i64 first,
                           lg_i64 end, const T *items) {
  const lg_i64 stride = args.strides[LG_SCAN_OUTPUT], at = row + first * stride;
  if (first >= end || !data) return;
  if (ALONG && args.packed[LG_SCAN_OUTPUT]) {
    T pack[ITEMS];
    LG_UNROLL for (int j = 0; j < ITEMS; j++) pack[j] =
        stride < 0 ? items[ITEMS - 1 - j] : items[j];
    return lg_store_pack<DTYPE, ITEMS>(data, stride < 0 ? at - (ITEMS - 1) : at, pack);
  }
  const int count = (int)lg_min<lg_i64>(end - first, ITEMS);
  LG_UNROLL for (int j = 0; j < ITEMS; j++) {
    if (j < count) lg_store<DTYPE>(data, at + j * stride, items[j]);
  }
}

struct tile {
  T terms[ITEMS], factors[ITEMS];

  LG_INLINE_METHOD void load(const lg_scan_args &args, const lg_i64 *rows, lg_i64 first,
                             lg_i64 end) {
    load_items(args, LG_SCAN_TERMS, rows[LG_SCAN_TERMS], first, end, nothing<T>().term, terms);
    if (KIND != LG_SCAN_LINEAR) return;
    load_items(args, LG_SCAN_FACTORS, rows[LG_SCAN_FACTORS], first, end, 1, factors);
    if (first == 0) factors[0] = 1;
  }

  template <class U>
  LG_INLINE_METHOD stretch<U> item(int j) const {
    return {terms[j], KIND == LG_SCAN_LINEAR ? factors[j] : 1};
  }

  LG_INLINE_METHOD void run(T state, T *results, bool absorbing) const {
    LG_UNROLL for (int j = 0; j < ITEMS; j++) results[j] = state =
        advance(state, item<T>(j), absorbing);
  }
};

template <class U>
LG_INLINE bool is_finite(U x) {
  return x - x == 0;
}

LG_ENTRY(scan, lg_scan_args, LG_BLOCK) {
  const lg_team team(args.teams);
  const bool has_row = team.row < args.rows.size, absorbing = args.absorbing;
  if (args.pass == LG_SCAN_MARKED && !__syncthreads_or(has_row && args.marks[team.row])) return;
  lg_i64 rows[LG_SCAN_ARRAYS];
  lg_locate(args.rows, has_row ? team.row : 0, rows);
  const lg_i64 begin = blockIdx.y * args.span, stop = lg_min(begin + args.span, args.length);
  const lg_i64 end = has_row ? stop : 0, segment = team.row * gridDim.y + blockIdx.y;
  const int width = team.size * ITEMS;
  const auto then = [=](stretch<Wide> a, stretch<Wide> b) { return join(a, b, absorbing); };

  // From the start of the segment; its term is the state.
  stretch<Wide> done = nothing<Wide>();
  if (args.pass == LG_SCAN_SEGMENTS && has_row && begin > 0) {
    done.term = ((const Wide *)args.states)[segment - 1];
  }
  tile next;
  next.load(args, rows, begin + team.lane * ITEMS, end);
  for (lg_i64 start = begin; start < stop; start += width) {
    const lg_i64 first = start + team.lane * ITEMS;
    const tile now = next;
    next.load(args, rows, first + width, end);
#if GRADIENT
    T partners[ITEMS];
    const lg_i64 stride = args.strides[LG_SCAN_OUTPUT],
                 after = rows[LG_SCAN_OUTPUT] + (first + 1) * stride;
    const lg_i64 paired_end = args.pass == LG_SCAN_TOTALS ? 0 : lg_min(end, args.length - 1);
    const int paired = (int)lg_min<lg_i64>(paired_end > first ? paired_end - first : 0, ITEMS);
    LG_UNROLL for (int j = 0; j < ITEMS; j++) {
      partners[j] = j < paired ? lg_load<DTYPE>(args.partners, after + j * stride) : 0;
    }
#endif

    stretch<Wide> own = now.item<Wide>(0), before = nothing<Wide>();
    LG_UNROLL for (int j = 1; j < ITEMS; j++) own = then(own, now.item<Wide>(j));
    const Wide state = done.term;
    done = then(done, lg_team_scan(team, own, before, then));
    if (args.pass == LG_SCAN_TOTALS) continue;

    T results[ITEMS];
    now.run((T)advance(state, before, absorbing), results, absorbing);
    if constexpr (CHECKS) {
      bool finite = is_finite(done.term);
      LG_UNROLL for (int j = 0; j < ITEMS; j++) finite &= is_finite(results[j]);
      if (args.pass == LG_SCAN_SEGMENTS) {
        if (!finite && has_row) atomicMax(&args.marks[team.row], 1);
      } else if (lg_any_near(team, !finite && state == state)) {
        T carried = (T)state;
        for (int lane = 0; lane < team.size; lane++) {
          if (lane == team.lane) now.run(carried, results, absorbing);
          carried = lg_team_broadcast(team, results[ITEMS - 1], lane);
        }
        done.term = carried;
      }
    }
    store_items(args, args.data[LG_SCAN_OUTPUT], rows[LG_SCAN_OUTPUT], first, end, results);
#if GRADIENT
    LG_UNROLL for (int j = 0; j < ITEMS; j++) {
      results[j] = j < paired                  ? times(partners[j], results[j])
                   : args.data[LG_SCAN_OUTPUT] ? 0
                                               : results[j];
    }
    store_items(args, args.products, rows[LG_SCAN_OUTPUT], first, end, results);
#endif
  }

  if (args.pass == LG_SCAN_TOTALS && has_row && team.lane == 0) {
    ((Wide *)args.total_terms)[segment] = done.term;
    if (KIND == LG_SCAN_LINEAR) ((Wide *)args.total_factors)[segment] = done.factor;
  }
}
