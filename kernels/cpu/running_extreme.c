// "running_extreme": cummax and cummin, with their positions.
#include "lanes.h"

enum { WIDTH = 512 };

// The arrays as {outer, length, inner}. A task takes up to WIDTH of the inner lanes.
typedef struct running {
  const lg_launch *launch;
  int64_t length, inner, strips;
  bool largest;
} running;

#define LG_TEMPLATE "cpu/running_extreme.inc"
#include "each_type.h"

LG_CPU_KERNEL(running_extreme) {
  const lg_extreme_params *params = launch->params;
  const lg_array *y = launch->outputs[0];
  running r = {launch, LG_SIZE(y, params->dim), 1, 0, params->largest};
  for (int dim = params->dim + 1; dim < 0; dim++) r.inner *= LG_SIZE(y, dim);
  r.strips = lg_ceil_div(r.inner, WIDTH);
  lg_parallel_for(lg_array_size(y) / (r.length * r.inner) * r.strips,
                  3 * r.length * lg_imin(r.inner, WIDTH), LG_OF_TYPE(y->dtype, follow_strips), &r);
  return true;
}
