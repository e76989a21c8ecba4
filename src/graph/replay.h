// Applying a graph's records to tensors, one by one, so that the tape and the transforms see them.
#pragma once

#include "graph/graph.h"

typedef struct lg_replay {
  const lg_graph *graph;
  lg_tensor **values;  // held
  // The draws' keys as numbers, or else the first draw's as a tensor.
  const int64_t *keys;
  lg_tensor *first_key;
  bool took_effect;  // an input has been written to
} lg_replay;

// `tensors` has its inputs, and then its targets or room for its results.
bool lg_apply_record(const lg_traced_op *record, lg_tensor **tensors);

// No value has a tensor yet, but for those that the graph closes over.
bool lg_replay_begin(lg_replay *replay, const lg_graph *graph);
void lg_replay_give(lg_replay *replay, int value, lg_tensor *x);
bool lg_replay_record(lg_replay *replay, const lg_traced_op *record);
// Applies all of a program, and lets go of each value after its last use.
bool lg_replay_program(lg_replay *replay, lg_program *program);
// It belongs to the pool.
lg_tensor *lg_replay_value(const lg_replay *replay, int value);
void lg_replay_end(lg_replay *replay);
