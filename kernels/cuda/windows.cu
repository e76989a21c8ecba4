// Pooling in NCHW or NHWC, and im2col and col2im. There is a thread for each element of the output.
// The vjps gather and never scatter, so their sums have a fixed order.
#include "cuda/windows.h"

typedef lg_computed<DTYPE> T;

// Takes the last position off a row-major index.
LG_INLINE int take(lg_i64 &index, const lg_extent &size) {
  lg_i64 rest = lg_divide(index, size);
  int position = (int)(index - rest * size.size);
  index = rest;
  return position;
}

LG_INLINE void take(lg_i64 &index, const lg_extent (&sizes)[3], int (&at)[3]) {
  LG_UNROLL for (int axis = 2; axis >= 0; axis--) at[axis] = take(index, sizes[axis]);
}

LG_INLINE lg_i64 volume(const lg_extent (&sizes)[3]) {
  return sizes[0].size * sizes[1].size * sizes[2].size;
}

// Along an axis, the image position that a tap of a window reads, or -1.
LG_INLINE int reads(const lg_windows_args &args, int axis, int window, int tap) {
  const lg_u32 at = (lg_u32)window * (lg_u32)args.stride[axis].size - args.padding[axis] +
                    (lg_u32)tap * args.dilation[axis];
  return at < (lg_u32)args.image[axis].size ? (int)at : -1;
}

// Along one axis, calls visit(tap, position) for each tap that links `at` to a position. `at` is in
// the output grid and the position in the image, or the reverse if BACK.
template <bool BACK, class Visit>
LG_INLINE void each_tap_along(const lg_windows_args &args, int axis, int at, Visit visit) {
  const int taps = (int)args.taps[axis].size, stride = (int)args.stride[axis].size;
  const int dilation = args.dilation[axis], padded = at + args.padding[axis];
  if (!BACK) {
    LG_NO_UNROLL for (int tap = 0; tap < taps; tap++) {
      const int position = reads(args, axis, at, tap);
      if (position >= 0) visit(tap, position);
    }
    return;
  }
  int window =
      lg_min((int)lg_divide((lg_u32)padded, args.stride[axis]), (int)args.grid[axis].size - 1);
  LG_NO_UNROLL for (; window >= 0; window--) {
    const int distance = padded - window * stride,
              tap = dilation == 1 ? distance : distance / dilation;
    if (tap >= taps) break;
    if (tap * dilation == distance) visit(tap, window);
  }
}

// The same over all the axes, with both row-major.
template <bool BACK, class Visit>
LG_INLINE void each_tap(const lg_windows_args &args, const int (&at)[3], Visit visit) {
  const lg_extent *sizes = BACK ? args.grid : args.image;
  each_tap_along<BACK>(args, 0, at[0], [&](int i, int slice) {
    each_tap_along<BACK>(args, 1, at[1], [&](int j, int row) {
      each_tap_along<BACK>(args, 2, at[2], [&](int k, int column) {
        visit((i * args.taps[1].size + j) * args.taps[2].size + k,
              (slice * (int)sizes[1].size + row) * (int)sizes[2].size + column);
      });
    });
  });
}

// One channel of one image. Its positions lie `pitch` apart, which is 1 unless it is channels-last.
struct plane {
  lg_i64 outer, inner, pitch;
  LG_INLINE_METHOD lg_i64 at(const lg_extent (&sizes)[3], int position) const {
    return (outer * volume(sizes) + position) * pitch + inner;
  }
};

// Stores value(plane, position, offset) for each element of an output of planes of `sizes`.
template <class Value>
LG_INLINE void each_output(const lg_windows_args &args, const lg_extent (&sizes)[3], Value value) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    lg_i64 outer = lg_divide(i, args.pitch);
    const lg_i64 inner = i - outer * args.pitch.size;
    int at[3];
    take(outer, sizes, at);
    lg_store<DTYPE>(args.output, i, value(plane{outer, inner, args.pitch.size}, at, i));
  }
}

LG_ENTRY(max_pool, lg_windows_args, LG_BLOCK, 4) {
  each_output(args, args.grid, [&](plane p, const int(&at)[3], lg_i64 offset) {
    T best = 0;
    int chosen = 0;
    each_tap<false>(args, at, [&](lg_i64, int position) {
      T value = lg_load<DTYPE>(args.input, p.at(args.image, position));
      if (!chosen || !(value <= best || best != best)) best = value, chosen = position + 1;
    });
    args.positions[offset] = chosen;
    return best;
  });
}

template <bool BACK>
LG_INLINE void sum_windows(const lg_windows_args &args) {
  each_output(args, BACK ? args.image : args.grid, [&](plane p, const int(&at)[3], lg_i64) {
    const lg_i64 own = (at[0] * args.image[1].size + at[1]) * args.image[2].size + at[2] + 1;
    const auto sum_times = [&](T factor) {
      T sum = 0;
      each_tap<BACK>(args, at, [&](lg_i64, int position) {
        const lg_i64 offset = p.at(BACK ? args.grid : args.image, position);
        if (BACK && args.positions && args.positions[offset] != own) return;
        sum += lg_load<DTYPE>(args.input, offset) * factor;
      });
      return sum;
    };
    // A sum may overflow where the average does not.
    const T sum = sum_times(1);
    return sum - sum == 0 ? sum * (T)args.scale : sum_times((T)args.scale);
  });
}

LG_ENTRY(sum_pool, lg_windows_args, LG_BLOCK, 4) { sum_windows<false>(args); }
// With positions, only from the windows that chose this one.
LG_ENTRY(unpool, lg_windows_args, LG_BLOCK, 4) { sum_windows<true>(args); }

// The columns are {planes, taps, batch, grid}. The images are {batch, image, planes} if `channels`,
// which is then the planes, is above 1; or else {planes, image}, with a batch of 1.
LG_ENTRY(unfold, lg_windows_args, LG_BLOCK, 4) {
  each_output(args, args.grid, [&](plane p, const int(&at)[3], lg_i64) {
    lg_i64 channel = p.outer;
    int tap[3], image = take(channel, args.batch);
    take(channel, args.taps, tap);
    const bool is_nhwc = args.channels.size > 1;
    lg_i64 offset = is_nhwc ? image : image + channel;
    LG_UNROLL for (int axis = 0; axis < 3; axis++) {
      int position = reads(args, axis, at[axis], tap[axis]);
      if (position < 0) return (T)0;
      offset = offset * args.image[axis].size + position;
    }
    return lg_load<DTYPE>(args.input, is_nhwc ? offset * args.channels.size + channel : offset);
  });
}

LG_ENTRY(fold, lg_windows_args, LG_BLOCK, 4) {
  each_output(args, args.image, [&](plane p, const int(&at)[3], lg_i64) {
    const int image = take(p.outer, args.batch);
    const lg_i64 first = (p.outer + p.inner) * volume(args.taps);
    T sum = 0;
    each_tap<true>(args, at, [&](lg_i64 tap, int position) {
      sum += lg_load<DTYPE>(
          args.input, ((first + tap) * args.batch.size + image) * volume(args.grid) + position);
    });
    return sum;
  });
}

LG_ENTRY(add_bias, lg_windows_args, LG_BLOCK, 4) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    lg_i64 pixel = i;
    T bias = lg_load<DTYPE>(args.input, take(pixel, args.channels));
    lg_store<DTYPE>(args.output, i, lg_load<DTYPE>(args.output, i) + bias);
  }
}
