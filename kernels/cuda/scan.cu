// Scans of DTYPE, of one KIND, along {rows, length}, by reduce-then-scan. A team moves along its
// row in tiles, with ITEMS a thread: each thread sums up its items, the team scans those, and each
// then runs the recurrence from there. A GRADIENT also multiplies each result by its partner at the
// next position.
#include "cuda/extended.cuh"
#include "cuda/scan.h"

typedef lg_computed<DTYPE> T;

// What a stretch of float32 does is held in float64, whose range has room for the ratio of any two
// states: the stretch's product then underflows only where the recurrence does.
const bool WIDENS = DTYPE != LG_INT64 && KIND != LG_SCAN_LOG_SUM && KIND != LG_SCAN_MAXIMUM;
typedef lg_computed<WIDENS ? LG_FLOAT64 : DTYPE> Total;
// If EXTENDED, float64 is slow on this card, and only the totals of segments are stored in it.
#if EXTENDED
typedef lg_extended Wide;
#else
typedef Total Wide;
#endif

// A stretch's own product may still overflow where the recurrence does not. So where a result is
// not finite, the tile is done again in order.
const bool CHECKS = DTYPE != LG_INT64 && (KIND == LG_SCAN_PRODUCT || KIND == LG_SCAN_LINEAR);

template <class U>
struct stretch {
  U term, factor;
};

template <class U>
LG_INLINE stretch<U> nothing() {
  if constexpr (KIND == LG_SCAN_MAXIMUM && DTYPE == LG_INT64)
    return {LG_I64_MIN, (T)1};
  else if constexpr (KIND == LG_SCAN_LOG_SUM || KIND == LG_SCAN_MAXIMUM)
    return {-LG_INFINITY, (T)1};
  return {KIND == LG_SCAN_PRODUCT ? (T)1 : -(T)0, (T)1};
}

LG_INLINE float times(float a, float b) { return lg_timesf(a, b); }
template <class U>
LG_INLINE U times(U a, U b) {
  return lg_times(a, b);
}

template <class U>
LG_FUNCTION U advance(U state, stretch<U> next, bool absorbing) {
  if constexpr (KIND == LG_SCAN_MAXIMUM) {
    return next.term >= state || next.term != next.term ? next.term : state;
  } else if constexpr (DTYPE == LG_INT64) {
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
  Wide factor = (T)1;
  if constexpr (KIND == LG_SCAN_LINEAR) factor = a.factor * b.factor;
  return {advance(a.term, b, absorbing), factor};
}

// ---- A thread's items, which start at position `first`. Only `count` of them exist.

typedef lg_stored<DTYPE> stored;
typedef lg_pack<stored, ITEMS> pack;

LG_INLINE int count_items(lg_i64 first, lg_i64 end) {
  return (int)lg_min<lg_i64>(end > first ? end - first : 0, ITEMS);
}

// One row of an array. Item j is the element at position first + j + shift.
struct line {
  stored *data;
  lg_i64 stride;
  bool packed;
  int shift;

  LG_INLINE_METHOD line(const lg_scan_args &args, int array, const void *start, const lg_i64 *rows,
                        int shift = 0)
      : data((stored *)start + rows[array]),
        stride(args.strides[array]),
        packed(ALONG && args.packed[array]),
        shift(shift) {}

  LG_INLINE_METHOD pack &pack_at(lg_i64 first) const {
    return *(pack *)(stride < 0 ? data - first - (ITEMS - 1) : data + first);
  }

  LG_INLINE_METHOD void store(lg_i64 first, int count, const T *items) const {
    if (packed && count) {
      pack whole;
      LG_UNROLL for (int j = 0; j < ITEMS; j++) {
        whole.items[j] = lg_element<DTYPE>::narrow(stride < 0 ? items[ITEMS - 1 - j] : items[j]);
      }
      pack_at(first) = whole;
      return;
    }
    stored *to = data + first * stride;
    LG_UNROLL for (int j = 0; j < ITEMS; j++, to += stride) {
      if (j < count) *to = lg_element<DTYPE>::narrow(items[j]);
    }
  }
};

// Items as they come from memory. Nothing touches them until `unpack`, so nothing waits for them.
struct arrival {
  pack raw = {};
  stored neighbour = 0;

  LG_INLINE_METHOD void load(const line &from, lg_i64 first, int count) {
    const bool lacks_first = first + from.shift < 0;
    if (from.packed && count) {
      raw = from.pack_at(first);
      if (from.shift < 0 && !lacks_first) neighbour = from.data[(first - 1) * from.stride];
      if (from.shift > 0 && count == ITEMS) neighbour = from.data[(first + ITEMS) * from.stride];
      return;
    }
    const stored *at = from.data + (first + from.shift) * from.stride;
    LG_UNROLL for (int j = 0; j < ITEMS; j++, at += from.stride) {
      if (j < count && !(j == 0 && lacks_first)) raw.items[j] = *at;
    }
  }

  LG_INLINE_METHOD void unpack(const line &from, int count, T padding, T *items) const {
    const bool reversed = from.packed && from.stride < 0;
    const auto item = [&](int j) {
      return j < 0 || j == ITEMS ? neighbour : reversed ? raw.items[ITEMS - 1 - j] : raw.items[j];
    };
    const int shift = from.packed ? from.shift : 0;
    LG_UNROLL for (int j = 0; j < ITEMS; j++) {
      const stored x = shift < 0 ? item(j - 1) : shift > 0 ? item(j + 1) : item(j);
      items[j] = j < count ? lg_element<DTYPE>::widen(x) : padding;
    }
  }
};

// Items that do not exist change nothing.
struct tile {
  T terms[ITEMS], factors[ITEMS];

  template <class U>
  LG_INLINE_METHOD stretch<U> item(int j) const {
    return {terms[j], KIND == LG_SCAN_LINEAR ? factors[j] : 1};
  }

  // Or the compiler keeps every item's conversion in registers, for the rare path that repeats it.
  LG_INLINE_METHOD void forget_conversions() {
#if defined(__CUDA_ARCH__) && EXTENDED
    LG_UNROLL for (int j = 0; j < ITEMS; j++) asm volatile("" : "+f"(terms[j]), "+f"(factors[j]));
#endif
  }

  template <class U>
  LG_INLINE_METHOD U run(U state, T *results, bool absorbing) const {
    LG_UNROLL for (int j = 0; j < ITEMS; j++) {
      state = advance(state, item<U>(j), absorbing);
      results[j] = (T)state;
    }
    return state;
  }
};

template <class U>
LG_INLINE bool is_finite(U x) {
  return x - x == 0;
}
template <class U>
LG_INLINE bool is_nan(U x) {
  return x != x;
}
LG_INLINE bool is_finite(lg_extended x) { return is_finite(x.high); }
LG_INLINE bool is_nan(lg_extended x) { return is_nan(x.high); }

LG_ENTRY(scan, lg_scan_args, LG_BLOCK, 2) {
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
    done.term = (Wide)((const Total *)args.states)[segment - 1];
  }
  const line terms(args, LG_SCAN_TERMS, args.data[LG_SCAN_TERMS], rows);
  const line factors(args, LG_SCAN_FACTORS, args.data[LG_SCAN_FACTORS], rows,
                     GRADIENT || args.lagged ? -1 : 0);
  const line output(args, LG_SCAN_OUTPUT, args.data[LG_SCAN_OUTPUT], rows);
  const line partners(args, LG_SCAN_OUTPUT, args.partners, rows, 1);
  const line products(args, LG_SCAN_OUTPUT, args.products, rows);
  arrival next_terms, next_factors, next_partners;
  const auto load = [&](lg_i64 first) {
    next_terms.load(terms, first, count_items(first, end));
    if (KIND == LG_SCAN_LINEAR) next_factors.load(factors, first, count_items(first, end));
  };
  load(begin + team.lane * ITEMS);
  for (lg_i64 start = begin; start < stop; start += width) {
    const lg_i64 first = start + team.lane * ITEMS;
    const int count = count_items(first, end),
              paired = count_items(first, lg_min(end, args.length - 1));
    tile now;
    next_terms.unpack(terms, count, nothing<T>().term, now.terms);
    next_factors.unpack(factors, count, 1, now.factors);
    if (first == 0) now.factors[0] = 1;
    if (GRADIENT && args.pass != LG_SCAN_TOTALS) next_partners.load(partners, first, paired);
    load(first + width);

    stretch<Wide> own = now.item<Wide>(0), before = nothing<Wide>();
    LG_UNROLL for (int j = 1; j < ITEMS; j++) own = then(own, now.item<Wide>(j));
    const Wide state = done.term;
    done = then(done, lg_team_scan(team, own, before, then));
    if (args.pass == LG_SCAN_TOTALS) continue;

    T results[ITEMS];
    const Wide entering = advance(state, before, absorbing);
    if constexpr (KIND == LG_SCAN_LINEAR) {
      now.run((T)entering, results, absorbing);
    } else {
      // A sum or product may leave the range of T and come back.
      now.run(entering, results, absorbing);
    }
    if constexpr (CHECKS) {
      bool finite = is_finite(done.term);
      LG_UNROLL for (int j = 0; j < ITEMS; j++) finite &= is_finite(results[j]);
      if (args.pass == LG_SCAN_SEGMENTS) {
        if (!finite && has_row) atomicMax(&args.marks[team.row], 1);
      } else if (lg_any_near(team, !finite && !is_nan(state))) {
        Wide carried = state;
        for (int lane = 0; lane < team.size; lane++) {
          now.forget_conversions();
          if (lane == team.lane) carried = now.run(carried, results, absorbing);
          carried = lg_team_broadcast(team, carried, lane);
        }
        done.term = carried;
      }
    }
    const bool has_output = !GRADIENT || args.data[LG_SCAN_OUTPUT];
    if (has_output) output.store(first, count, results);
#if GRADIENT
    T others[ITEMS];
    next_partners.unpack(partners, ITEMS, 0, others);
    LG_UNROLL for (int j = 0; j < ITEMS; j++) {
      results[j] = j < paired ? times(others[j], results[j]) : has_output ? 0 : results[j];
    }
    products.store(first, count, results);
#endif
  }

  if (args.pass == LG_SCAN_TOTALS && has_row && team.lane == 0) {
    ((Total *)args.total_terms)[segment] = (Total)done.term;
    if (KIND == LG_SCAN_LINEAR) ((Total *)args.total_factors)[segment] = (Total)done.factor;
  }
}
