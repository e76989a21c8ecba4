// What a compiled product or convolution does besides its sums: an epilogue, and a kept weight.
#pragma once

#include "nn.h"

// What is done to a sum before it leaves the cache. NULL leaves a step out, and `shift` may come
// without `mean` and `scale`.
typedef struct lg_epilogue {
  bool clamps;
  const void *mean, *scale, *shift, *residual;
  float bounds_f32[2];
  double bounds_f64[2];
} lg_epilogue;

LG_INLINE bool lg_has_steps(const lg_epilogue *e) { return e->shift || e->residual || e->clamps; }

LG_INLINE const void *lg_optional_input(const lg_launch *launch, int position) {
  return position ? launch->inputs[position]->data : NULL;
}

// These two take a launch with lg_epilogue_params.

LG_INLINE lg_epilogue lg_epilogue_of(const lg_launch *launch) {
  const lg_epilogue_params *p = launch->params;
  return (lg_epilogue){.clamps = p->clamps,
                       .mean = lg_optional_input(launch, p->norm),
                       .scale = lg_optional_input(launch, p->norm ? p->norm + 1 : 0),
                       .shift = lg_optional_input(launch, p->shift),
                       .residual = lg_optional_input(launch, p->residual),
                       .bounds_f32 = {(float)p->low, (float)p->high},
                       .bounds_f64 = {p->low, p->high}};
}

LG_INLINE lg_packed_weight *lg_packings_of(const lg_launch *launch) {
  lg_kept_weight *kept = ((const lg_epilogue_params *)launch->params)->kept;
  return kept && kept->is_watched ? kept->packings : NULL;
}

// Packs piece number `index` of the weight.
typedef void (*lg_pack_task)(const void *state, int64_t index, void *to);
// The weight as `count` pieces of `size` elements, packed again only if it has changed. NULL if
// `kept` is, or with `work->failed` set if memory has run out.
#define lg_keep_packed LG_ISA_NAME(lg_keep_packed)
const void *lg_keep_packed(lg_packed_weight *kept, lg_workspace *work, lg_dtype dtype,
                           int64_t count, int64_t size, lg_pack_task pack, const void *state);

#define LG_FLOATS_ONLY
#define LG_TEMPLATE "cpu/epilogue.inc"
#include "each_type.h"
