// "softmax" along one dimension, "cross_entropy" of logits {..., classes} and labels {...}, and
// their vjps. This is the three-pass safe softmax: the maximum, the sum of exp(x - maximum), and
// the quotient.
//
// Each works on a panel, which is rows of LANES elements. A panel holds either LANES distributions
// side by side, or a single long one that is padded at its end.
#include "lanes.h"

enum { LANES = 16, SHORT = 96 };

typedef struct distributions {
  const lg_array *arrays[3];
  int64_t dim, length;
  int64_t rows;  // of a panel
  bool side_by_side, log;
  lg_lanes lanes;
  lg_shares scratch;
  // For cross-entropy.
  const lg_cross_entropy_params *params;
  const int64_t *labels;
  const lg_array *per_label;  // the losses, or their gradient
} distributions;

typedef struct group {
  int64_t width, offsets[LG_MAX_LANE_ARRAYS];
} group;

static lg_tile tile_of(const distributions *d, const group *g, int array) {
  return lg_lanes_tile(&d->lanes, array, d->arrays[array], d->dim, g->offsets);
}

// Where element `step` of a lane lies in a panel.
static int64_t place_of(const distributions *d, int64_t step, int64_t lane) {
  return d->side_by_side ? step * LANES + lane : step;
}

static bool is_ignored(const distributions *d, int64_t label) {
  return d->params->ignores && label == d->params->ignore_index;
}

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/softmax.inc"
#include "each_type.h"

static bool run_panels(distributions *d, const lg_launch *launch, int arrays, lg_range_task task) {
  d->length = LG_SIZE(d->arrays[0], d->dim);
  lg_lanes_init(&d->lanes, d->arrays, arrays, lg_dim_bit(d->dim), LG_LOGICAL_ORDER);
  d->side_by_side = d->lanes.size >= 4 && (d->length <= SHORT || d->lanes.strides[0] == 1);
  lg_lanes_cut(&d->lanes, d->side_by_side ? LANES : 1);
  d->rows = d->side_by_side ? d->length : lg_ceil_div(d->length, LANES);
  size_t panel = lg_dtype_size(lg_compute_dtype(d->arrays[0]->dtype)) * LANES * d->rows;
  return lg_parallel_with_scratch(launch->device, &d->scratch, (arrays == 3 ? 2 : 1) * panel,
                                  d->lanes.groups, d->rows * LANES * 10, task, d);
}

LG_CPU_KERNEL(softmax) {
  const lg_softmax_params *params = launch->params;
  distributions d;
  d.dim = params->dim, d.log = params->log;
  d.arrays[0] = launch->inputs[0], d.arrays[1] = launch->outputs[0];
  return run_panels(&d, launch, 2, LG_OF_FLOAT_TYPE(d.arrays[0]->dtype, softmax));
}

LG_CPU_KERNEL(softmax_gradient) {
  const lg_softmax_params *params = launch->params;
  distributions d;
  d.dim = params->dim, d.log = params->log;
  d.arrays[0] = launch->inputs[1], d.arrays[1] = launch->outputs[0],
  d.arrays[2] = launch->inputs[0];
  return run_panels(&d, launch, 3, LG_OF_FLOAT_TYPE(d.arrays[0]->dtype, softmax_gradient));
}

static bool take_labels(distributions *d, const lg_launch *launch, const lg_array *labels) {
  d->params = launch->params, d->labels = (const int64_t *)labels->data, d->dim = -1;
  int64_t classes = LG_SIZE(d->arrays[0], -1), count = lg_array_size(labels);
  for (int64_t i = 0; i < count; i++) {
    int64_t label = d->labels[i];
    if ((label < 1 || label > classes) && !is_ignored(d, label)) {
      return lg_fail_position("label", label, classes);
    }
  }
  return true;
}

LG_CPU_KERNEL(cross_entropy) {
  distributions d;
  d.arrays[0] = launch->inputs[0], d.per_label = launch->outputs[0];
  return take_labels(&d, launch, launch->inputs[1]) &&
         run_panels(&d, launch, 1, LG_OF_FLOAT_TYPE(d.arrays[0]->dtype, cross_entropy));
}

LG_CPU_KERNEL(cross_entropy_gradient) {
  distributions d;
  d.arrays[0] = launch->inputs[1], d.arrays[1] = launch->outputs[0],
  d.per_label = launch->inputs[0];
  return take_labels(&d, launch, launch->inputs[2]) &&
         run_panels(&d, launch, 2, LG_OF_FLOAT_TYPE(d.arrays[0]->dtype, cross_entropy_gradient));
}
