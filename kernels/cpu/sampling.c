// Sampling at points and in boxes, and non-maximum suppression. Vectors run across channels.
#include <string.h>

#define LG_ADD_TO(sum, term) (*(sum) += (term))
#define LG_STRIP 128
#include "backend/sampling_primitives.h"
#include "cpu.h"
#include "tile.h"

typedef enum job_kind { POINTS, BINS, MAXIMA } job_kind;

typedef struct job {
  lg_sampling_args args;
  job_kind kind;
  int action;
  int64_t strip;  // the channels of a task that adds to images
} job;

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/sampling.inc"
#include "each_type.h"

static bool run(const lg_launch *launch, job_kind kind, int action) {
  const lg_array *in = launch->inputs[0], *out = launch->outputs[0];
  const lg_array *values = action == LG_DOT ? launch->inputs[2] : action == LG_SPLAT ? in : out;
  job j = {lg_describe_sampling(launch, action == LG_SPLAT ? out : in, values), kind, action, 0};
  if (action == LG_DOT) j.args.slopes = out->data;
  if (kind == MAXIMA) j.args.filled = (unsigned char *)launch->outputs[1]->data;
  bool is_single = in->dtype == LG_FLOAT32;
  int64_t channels = j.args.channels, cost = 100 + (kind == POINTS ? 4 : 16) * channels;
  if (action != LG_SPLAT) {
    lg_parallel_for(j.args.batches * j.args.places, cost, is_single ? read_f32 : read_f64, &j);
    return true;
  }
  // Places overlap, so threads share out the batches and the channels.
  memset(out->data, 0, lg_array_size(out) * lg_dtype_size(out->dtype));
  int64_t parts = lg_parallel_parts(j.args.batches * j.args.places, cost);
  j.strip = 16 * lg_ceil_div(channels, 16 * lg_ceil_div(parts, j.args.batches));
  lg_parallel_for(j.args.batches * lg_ceil_div(channels, j.strip), j.args.places * cost,
                  is_single ? splat_f32 : splat_f64, &j);
  return true;
}

LG_CPU_KERNEL(sample) { return run(launch, POINTS, LG_GATHER); }
LG_CPU_KERNEL(splat) { return run(launch, POINTS, LG_SPLAT); }
LG_CPU_KERNEL(sample_slopes) { return run(launch, POINTS, LG_DOT); }
LG_CPU_KERNEL(roi_align) { return run(launch, BINS, LG_GATHER); }
LG_CPU_KERNEL(roi_splat) { return run(launch, BINS, LG_SPLAT); }
LG_CPU_KERNEL(roi_argmax) { return run(launch, MAXIMA, LG_GATHER); }

LG_CPU_KERNEL(nms) {
  int64_t count = LG_SIZE(launch->outputs[0], -1);
  lg_parallel_for(lg_array_size(launch->outputs[0]) / count, count * count,
                  launch->inputs[0]->dtype == LG_FLOAT32 ? suppress_f32 : suppress_f64,
                  (void *)launch);
  return true;
}
