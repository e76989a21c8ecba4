// Sampling at points and in boxes, in float32 if SINGLE, and non-maximum suppression. A thread
// takes one channel of one place, so that neighbours read neighbouring elements. Sums into images
// use atomics.
#include "cuda/atomics.cuh"
#include "cuda/suppression.h"

#define LG_ADD_TO lg_atomic_add
#define LG_STRIP 1
#include "sampling.h"

#if SINGLE
typedef float T;
#define F(name) name##f
#else
typedef double T;
#define F(name) name
#endif

// Calls visit(batch, place, channel).
template <class Visit>
LG_INLINE void each_value(const lg_sampling_args &args, lg_i64 channels, Visit visit) {
  for (lg_i64 i = lg_thread(); i < args.batches * args.places * channels; i += lg_threads()) {
    const lg_i64 place = i / channels;
    visit(place / args.places, place, i - place * channels);
  }
}

#define LG_POINT_ENTRY(name, action)                                        \
  LG_ENTRY(name, lg_sampling_args, LG_BLOCK, 1) {                           \
    each_value(args, args.channels, [&](lg_i64 batch, lg_i64 i, lg_i64 c) { \
      F(lg_sample_point)(&args, action, batch, i, c, c + 1);                \
    });                                                                     \
  }
LG_POINT_ENTRY(sample, LG_GATHER)
LG_POINT_ENTRY(splat, LG_SPLAT)

// A thread takes all the channels of a point.
LG_ENTRY(sample_slopes, lg_sampling_args, LG_BLOCK, 1) {
  each_value(args, 1, [&](lg_i64 batch, lg_i64 i, lg_i64) {
    F(lg_sample_point)(&args, LG_DOT, batch, i, 0, args.channels);
  });
}

LG_ENTRY(roi_align, lg_sampling_args, LG_BLOCK, 1) {
  each_value(args, args.channels, [&](lg_i64 batch, lg_i64 i, lg_i64 c) {
    F(lg_align_bin)(&args, LG_GATHER, batch, i, c, c + 1);
  });
}

LG_ENTRY(roi_splat, lg_sampling_args, LG_BLOCK, 1) {
  each_value(args, args.channels, [&](lg_i64 batch, lg_i64 i, lg_i64 c) {
    F(lg_align_bin)(&args, LG_SPLAT, batch, i, c, c + 1);
  });
}

LG_ENTRY(roi_argmax, lg_sampling_args, LG_BLOCK, 1) {
  each_value(args, args.channels, [&](lg_i64 batch, lg_i64 i, lg_i64 c) {
    F(lg_search_bin)(&args, batch, i, c, c + 1);
  });
}

// A block takes one list of boxes, and its threads meet once for each box that is kept.
LG_ENTRY(nms, lg_suppression_args, LG_SUPPRESSION_BLOCK) {
  const lg_i64 count = args.count, start = blockIdx.x * count;
  const T *boxes = (const T *)args.boxes + 4 * start;
  const lg_i64 *groups = args.groups + start;
  unsigned char *kept = args.kept + start;
  for (lg_i64 b = threadIdx.x; b < count; b += blockDim.x) kept[b] = 1;
  __syncthreads();
  for (lg_i64 a = 0; a < count; a++) {
    if (!kept[a]) continue;
    for (lg_i64 b = a + 1 + threadIdx.x; b < count; b += blockDim.x) {
      if (kept[b] && groups[a] == groups[b] &&
          F(lg_boxes_overlap)(boxes, count, a, b, args.threshold))
        kept[b] = 0;
    }
    __syncthreads();
  }
}
