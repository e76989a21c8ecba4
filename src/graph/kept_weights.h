// Weights that a back end keeps packed from call to call, until they change. The traces of one
// function share them.
#pragma once

#include "backend/nn_primitives.h"
#include "graph/plan.h"

// The packings of a weight, which the plan then holds. A matrix has 0 groups. It gives NULL in
// `kept` if the weight might change between two uses in a call, or is likely to between any two
// calls.
bool lg_keep_weight(lg_plan *plan, const lg_place *weight, int64_t groups, bool transposes,
                    lg_kept_weight **kept);
// These bracket a call. Only between them does a packing know whether its weight has changed, so
// the call that makes a plan keeps nothing.
void lg_watch_weights(const lg_graph *graph);
void lg_stop_watching_weights(const lg_graph *graph);
// A later call packs them again.
void lg_release_packings(const struct lg_trace_set *trace_set);
