// Layer, RMS, group and batch norm of DTYPE, over x {batch, groups, members, positions}, and their
// vjp. A set is the elements that share one mean and variance (see backend/nn_primitives.h).
//
// A team (see teams.cuh) measures one part of a set by the corrected two-pass algorithm (Chan,
// Golub and LeVeque, 1983), and the parts' moments are then merged in float64. A thread takes PACK
// adjacent elements at a time, which are all of one channel, or else one each of adjacent channels.
// ROWS says that each set is one row with a channel for each element, as in layer norm.
// NHWC says that x is channels-last.
#include "cuda/normalize.h"

typedef lg_computed<DTYPE> T;
enum { COMPUTED = sizeof(T) == 8 ? LG_FLOAT64 : LG_FLOAT32 };

// The packs that a thread keeps in registers. It reads any others again in each pass.
enum { HELD = ROWS ? LG_NORM_HELD(PACK) : 0 };
// Blocks per multiprocessor, for __launch_bounds__. Without it, ptxas spills registers to fit more.
enum { RESIDENT = ROWS ? 2 : sizeof(T) == 8 || NHWC ? 3 : 4 };

template <class V>
struct pair {
  V first, second;
};

template <class V>
LG_INLINE pair<V> sum_pairs(const lg_team &team, pair<V> own) {
  return lg_team_reduce(team, own, [](pair<V> a, pair<V> b) {
    return pair<V>{a.first + b.first, a.second + b.second};
  });
}

// (x - mean) / deviation. `rest` holds what rounding took from the mean.
struct standard {
  T unit, centre, scale, rest;
  LG_INLINE_METHOD T of(T x) const { return lg_fma(lg_fma(x, unit, -centre), scale, rest); }
};

LG_INLINE standard standard_of(lg_moments m, double eps) {
  T scale = 1 / sqrt((T)lg_padded_variance(m, eps));
  return {(T)m.unit, (T)m.mean, scale, (T)((T)m.mean - m.mean) * scale};
}

struct place {
  lg_i64 offset, channel;
  int turn;  // HELD for a pack that is not held
};

struct share {
  const lg_normalize_args &args;
  lg_team team;
  lg_i64 set, part, group, begin, end;
  bool active, leads;  // the team has a set; this thread writes that set's results

  LG_INLINE_METHOD explicit share(const lg_normalize_args &args) : args(args), team(args.teams) {
    set = lg_divide(team.row, args.parts);
    part = team.row - set * args.parts.size;
    active = set < args.count;
    // Channels-last, neighbouring teams take neighbouring sets, so that their reads coalesce.
    if (NHWC && active) part = team.row / args.count, set = team.row % args.count;
    group = set - lg_divide(set, args.groups) * args.groups.size;
    begin = part * args.chunk;
    end = active ? lg_min(begin + args.chunk, args.length) : begin;
    leads = active && begin == 0 && team.lane == 0;
  }

  // Calls visit(the place of a pack) for the thread's packs that are held, or for them all.
  template <class Visit>
  LG_INLINE_METHOD void each_held(Visit visit) const {
    const int count = (int)(end - begin);
    LG_UNROLL for (int turn = 0; turn < HELD; turn++) {
      const int i = (team.lane + turn * team.size) * PACK;
      if (i < count) visit(place{set * args.length + begin + i, begin + i, turn});
    }
  }

  template <class Visit>
  LG_INLINE_METHOD void each(Visit visit) const {
    each_held(visit);
    _Pragma("unroll (ROWS ? 1 : 4)") for (lg_i64 i = begin + (team.lane + HELD * team.size) * PACK;
                                          i < end; i += team.size * PACK) {
      if (NHWC) {
        const lg_i64 pixel = lg_divide(i, args.members), row = set - group;
        const lg_i64 channel = (group - pixel) * args.members.size + i;
        visit(place{row * args.run.size + pixel * args.groups.size * args.members.size + channel,
                    channel, HELD});
        continue;
      }
      const lg_i64 run = ROWS ? 0 : lg_divide(i, args.run), within = i - run * args.run.size;
      const lg_i64 channel =
          ROWS ? i : group * args.members.size + lg_divide(within, args.positions);
      visit(place{(run * args.groups.size + set) * args.run.size + within, channel, HELD});
    }
  }

  LG_INLINE_METHOD void load_channels(const void *data, lg_i64 channel, T *values) const {
    if (ROWS || args.positions.size == 1 || NHWC) {
      lg_load_pack<COMPUTED, PACK>(data, channel, values);
    } else {
      LG_UNROLL for (int j = 0; j < PACK; j++) values[j] = ((const T *)data)[channel];
    }
  }

  LG_INLINE_METHOD void put_partial(pair<double> sums) const {
    if (active && team.lane == 0)
      ((pair<double> *)args.partials)[set * args.parts.size + part] = sums;
  }

  // The sum over the set's parts of term(partial, its number of elements).
  template <class Term>
  LG_INLINE_METHOD pair<double> sum_partials(Term term) const {
    pair<double> own = {0, 0};
    for (lg_i64 i = team.lane; active && i < args.parts.size; i += team.size) {
      pair<double> one = term(((const pair<double> *)args.partials)[set * args.parts.size + i],
                              (double)lg_min(args.chunk, args.length - i * args.chunk));
      own = {own.first + one.first, own.second + one.second};
    }
    return sum_pairs(team, own);
  }
};

// An array with the layout of x.
struct operand {
  const lg_stored<DTYPE> *data;
  lg_pack<lg_stored<DTYPE>, PACK> held[HELD + 1];

  LG_INLINE_METHOD operand(const share &s, const void *array)
      : data((const lg_stored<DTYPE> *)array) {
    s.each_held([&](place at) { held[at.turn] = *(decltype(&held[0]))(data + at.offset); });
  }

  LG_INLINE_METHOD void load(place at, T *values) const {
    if (at.turn == HELD) return lg_load_pack<DTYPE, PACK>(data, at.offset, values);
    LG_UNROLL for (int j = 0; j < PACK; j++) values[j] =
        lg_element<DTYPE>::widen(held[at.turn].items[j]);
  }
};

// The moments of the team's own part.
LG_INLINE lg_moments measure(const share &s, const operand &input, T unit) {
  const T count = (T)(s.end - s.begin);
  T centre = 0;
  if (s.args.centred) {
    s.each([&](place at) {
      T x[PACK];
      input.load(at, x);
      LG_UNROLL for (int j = 0; j < PACK; j++) centre = lg_fma(x[j], unit, centre);
    });
    centre = lg_team_sum(s.team, centre) / count;
  }
  pair<T> sums = {0, 0};
  s.each([&](place at) {
    T x[PACK];
    input.load(at, x);
    LG_UNROLL for (int j = 0; j < PACK; j++) {
      const T distance = lg_fma(x[j], unit, -centre);
      sums = {sums.first + distance, lg_fma(distance, distance, sums.second)};
    }
  });
  sums = sum_pairs(s.team, sums);
  const T rest = s.args.centred ? sums.first / count : 0, square = sums.second / count;
  return {(double)centre + rest, square < rest * rest ? 0 : square - rest * rest, unit};
}

// The moments of a whole set, from each part's mean and standard deviation.
LG_INLINE lg_moments merge(const share &s, double unit) {
  const double length = (double)s.args.length;
  const auto weighted = [&](pair<double> p, double n) {
    return pair<double>{p.first * unit * n, 0};
  };
  const double rough = s.sum_partials(weighted).first / length;
  const pair<double> sums = s.sum_partials([&](pair<double> p, double n) {
    const double distance = p.first * unit - rough, deviation = p.second * unit;
    return pair<double>{distance * n, (deviation * deviation + distance * distance) * n};
  });
  const double rest = sums.first / length, square = sums.second / length;
  return {rough + rest, square < rest * rest ? 0 : square - rest * rest, unit};
}

LG_ENTRY(normalize, lg_normalize_args, LG_BLOCK, RESIDENT + (ROWS && sizeof(T) == 4)) {
  const share s(args);
  const operand input(s, args.x);
  lg_moments moments;
  T unit = 1;
  LG_NO_UNROLL for (bool again = false;; again = true) {
    const lg_moments found = args.stages & LG_NORM_SUM ? measure(s, input, unit) : merge(s, unit);
    moments = again ? lg_better_moments(moments, found) : found;
    unit = s.active ? (T)lg_unit_for(found.variance, args.eps, sizeof(T) == 8) : 1;
    if (again || !lg_any_near(s.team, unit != 1)) break;
  }
  if (args.stages == LG_NORM_SUM) {
    return s.put_partial({moments.mean / moments.unit, sqrt(moments.variance) / moments.unit});
  }
  if (s.leads) args.moments[s.set] = moments;
  const standard form = standard_of(moments, args.eps);
  s.each([&](place at) {
    T x[PACK], weight[PACK], bias[PACK];
    input.load(at, x);
    s.load_channels(args.weight, at.channel, weight);
    s.load_channels(args.bias, at.channel, bias);
    LG_UNROLL for (int j = 0; j < PACK; j++) x[j] = lg_fma(form.of(x[j]), weight[j], bias[j]);
    lg_store_pack<DTYPE, PACK>(args.result, at.offset, x);
  });
}

// With no `standards`, a set is one whole channel, so its sums are also the gradients of the weight
// and the bias.
LG_ENTRY(normalize_gradient, lg_normalize_args, LG_BLOCK, RESIDENT) {
  const share s(args);
  const operand input(s, args.x), seeds(s, args.g);
  const lg_i64 set = s.active ? s.set : 0;
  const standard form = standard_of(args.moments[set], args.eps);
  const bool one_channel = !args.standards;
  pair<double> sums;
  if (args.stages & LG_NORM_SUM) {
    pair<T> own = {0, 0};
    s.each([&](place at) {
      T x[PACK], g[PACK], weight[PACK];
      input.load(at, x);
      seeds.load(at, g);
      s.load_channels(args.weight, at.channel, weight);
      LG_UNROLL for (int j = 0; j < PACK; j++) {
        T seed = one_channel ? g[j] : g[j] * weight[j];
        own = {own.first + seed, lg_fma(seed, form.of(x[j]), own.second)};
      }
    });
    own = sum_pairs(s.team, own);
    sums = {own.first, own.second};
    if (args.stages == LG_NORM_SUM) return s.put_partial(sums);
  } else {
    sums = s.sum_partials([](pair<double> partial, double) { return partial; });
  }
  if (s.leads && one_channel) {
    ((T *)args.by_bias)[set] = (T)sums.first, ((T *)args.by_weight)[set] = (T)sums.second;
  } else if (s.leads) {
    ((standard *)args.standards)[set] = form;
  }
  const T share_of = (one_channel ? ((const T *)args.weight)[set] : 1) / (T)args.length;
  const T mean_seed = args.centred ? (T)sums.first * share_of : 0,
          slope = (T)sums.second * share_of;
  s.each([&](place at) {
    T x[PACK], g[PACK], weight[PACK];
    input.load(at, x);
    seeds.load(at, g);
    s.load_channels(args.weight, at.channel, weight);
    LG_UNROLL for (int j = 0; j < PACK; j++) {
      g[j] = (g[j] * weight[j] - mean_seed - form.of(x[j]) * slope) * form.scale * form.unit;
    }
    lg_store_pack<DTYPE, PACK>(args.result, at.offset, g);
  });
}

// The gradients of the weight and the bias, with a team for each channel in each part of the batch.
LG_ENTRY(normalize_channels, lg_normalize_args, LG_BLOCK) {
  const lg_team team(args.teams);
  const lg_i64 part = team.row / args.count, channel = team.row % args.count;
  const bool active = part < (args.stages == LG_NORM_FINISH ? 1 : args.parts.size);
  const lg_i64 group = lg_divide(channel, args.members);
  pair<T> own = {0, 0}, *partials = (pair<T> *)args.partials;
  if (active && args.stages & LG_NORM_SUM) {
    const lg_i64 end = lg_min((part + 1) * args.chunk, args.length);
    _Pragma("unroll 4") for (lg_i64 i = part * args.chunk + team.lane; i < end; i += team.size) {
      const lg_i64 row = lg_divide(i, args.positions);
      const lg_i64 offset = NHWC ? i * args.count + channel
                                 : i + (row * (args.count - 1) + channel) * args.positions.size;
      const standard form = ((const standard *)args.standards)[row * args.groups.size + group];
      const T g = lg_load<DTYPE>(args.g, offset);
      own = {own.first + g, lg_fma(g, form.of(lg_load<DTYPE>(args.x, offset)), own.second)};
    }
  } else if (active) {
    for (lg_i64 i = team.lane; i < args.parts.size; i += team.size) {
      const pair<T> one = partials[i * args.count + channel];
      own = {own.first + one.first, own.second + one.second};
    }
  }
  own = sum_pairs(team, own);
  if (!active || team.lane != 0) return;
  if (args.stages == LG_NORM_SUM) {
    partials[team.row] = own;
  } else {
    ((T *)args.by_bias)[channel] = own.first, ((T *)args.by_weight)[channel] = own.second;
  }
}
