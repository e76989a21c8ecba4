// A team is the threads of a block that share a row, like a tile of CUDA's cooperative groups (see
// lg_teams). The functions that pass values must be called by the whole block, so a team with no
// row calls them too. Blocks are 1-D, with a power of two of threads from 32 to 1024.
#pragma once

struct lg_team {
  int size, lane;  // this thread is number `lane` of `size`
  int stride;
  lg_i64 row;  // counted over blockIdx.x

  LG_INLINE_METHOD explicit lg_team(lg_teams teams)
      : size(1 << teams.size_log),
        lane(threadIdx.x >> teams.stride_log & (size - 1)),
        stride(1 << teams.stride_log) {
    unsigned above = threadIdx.x >> (teams.size_log + teams.stride_log) << teams.stride_log;
    row = (lg_i64)blockIdx.x * (blockDim.x >> teams.size_log) + (above | threadIdx.x % stride);
  }
};

// The `value` of another thread of the block. `in_warp` says that a shuffle can reach it, and must
// be the same for all threads.
template <class V>
LG_INLINE V lg_fetch(V value, unsigned thread, bool in_warp) {
  enum { WORDS = (sizeof(V) + 3) / 4 };
  union {
    V value;
    int words[WORDS];
  } both = {value};
  if (in_warp) {
    LG_UNROLL for (int i = 0; i < WORDS; i++) {
      both.words[i] = __shfl_sync(LG_ALL_LANES, both.words[i], thread % 32);
    }
  } else {
    __shared__ int board[WORDS][1024];
    LG_UNROLL for (int i = 0; i < WORDS; i++) board[i][threadIdx.x] = both.words[i];
    __syncthreads();
    LG_UNROLL for (int i = 0; i < WORDS; i++) both.words[i] = board[i][thread];
    __syncthreads();
  }
  return both.value;
}

template <class V>
LG_INLINE V lg_team_broadcast(const lg_team &team, V value, int lane) {
  return lg_fetch(value, threadIdx.x + (lane - team.lane) * team.stride,
                  team.size * team.stride <= 32);
}

// A butterfly all-reduce: every lane gets the result. `combine` must be commutative.
template <class V, class Combine>
LG_INLINE V lg_team_reduce(const lg_team &team, V value, Combine combine) {
  for (int bit = team.stride; bit < team.size * team.stride; bit *= 2) {
    value = combine(value, lg_fetch(value, threadIdx.x ^ bit, bit < 32));
  }
  return value;
}

template <class T>
LG_INLINE T lg_team_sum(const lg_team &team, T value) {
  return lg_team_reduce(team, value, [](T a, T b) { return a + b; });
}

// A butterfly (hypercube) exclusive scan. `prefix` comes in as the identity, and leaves as the
// combination of the lanes before this one. Returns that of all lanes. `then(a, b)` is a followed
// by b.
template <class V, class Then>
LG_INLINE V lg_team_scan(const lg_team &team, V value, V &prefix, Then then) {
  for (int bit = team.stride; bit < team.size * team.stride; bit *= 2) {
    V other = lg_fetch(value, threadIdx.x ^ bit, bit < 32);
    bool later = threadIdx.x & bit;
    if (later) prefix = then(other, prefix);
    value = then(later ? other : value, later ? value : other);
  }
  return value;
}

// Whether `flag` is set in this team or in one that it shares a warp or barrier with.
LG_INLINE bool lg_any_near(const lg_team &team, bool flag) {
  return team.size * team.stride <= 32 ? __any_sync(LG_ALL_LANES, flag) : __syncthreads_or(flag);
}
