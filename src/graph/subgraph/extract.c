// Cuts a subgraph out of a graph, by tracing a replay of the records that it needs.
#include <string.h>

#include "graph/replay.h"
#include "graph/subgraph/subgraph.h"

bool lg_record_runs(const lg_traced_op *record, const char *kernel) {
  const lg_op *op = record->op;
  return op && strcmp(lg_op_kernel_name(op), kernel) == 0;
}

bool lg_touches_written(const lg_graph *graph, const lg_traced_op *record) {
  for (int i = 0; i < record->input_count + record->output_count; i++) {
    int64_t buffer = lg_place_of(graph, record->values[i])->buffer;
    if (buffer != LG_NONE && graph->buffers.at[buffer].written) return true;
  }
  return false;
}

typedef struct value_facts {
  bool is_given, is_needed;
  bool views_given;  // so it already holds what the graph wrote there
} value_facts;

typedef struct liveness {
  const lg_part *part;
  value_facts *values;
  bool *buffers, *records;
} liveness;

static void need(const liveness *live, int value) {
  int64_t buffer = lg_place_of(live->part->graph, value)->buffer;
  if (buffer == LG_NONE || live->values[value].is_given) return;
  live->values[value].is_needed = true;
  live->buffers[buffer] |= !live->values[value].views_given;
}

static bool is_live(const liveness *live, size_t index) {
  const lg_graph *graph = live->part->graph;
  const lg_traced_op *record = &graph->records.at[index];
  bool is_used = lg_has_effect(record) && index >= live->part->first_effect;
  for (int i = 0; i < record->output_count; i++) {
    int value = record->values[record->input_count + i];
    is_used |= lg_has_flag(record, LG_OP_WRITES) ? live->buffers[lg_place_of(graph, value)->buffer]
                                                 : live->values[value].is_needed;
  }
  return is_used;
}

static void find_live(const liveness *live) {
  const lg_part *part = live->part;
  const lg_graph *graph = part->graph;
  for (int i = 0; i < part->given_count; i++)
    if (part->given[i] != LG_FIRST_KEY)
      live->values[part->given[i]] = (value_facts){true, false, true};
  LG_EACH(record, graph->records) {
    for (int i = 0; lg_is_alias(record) && i < record->output_count; i++)
      live->values[record->values[record->input_count + i]].views_given |=
          live->values[record->values[0]].views_given;
  }
  for (int i = 0; i < part->wanted_count; i++) need(live, part->wanted[i]);
  for (size_t index = graph->records.count; index-- > 0;) {
    if (!(live->records[index] = is_live(live, index))) continue;
    const lg_traced_op *record = &graph->records.at[index];
    int read = record->input_count + (lg_has_flag(record, LG_OP_WRITES) ? record->output_count : 0);
    for (int i = 0; i < read; i++) need(live, record->values[i]);
  }
}

static bool replay_live(const void *state, lg_tensor *const *inputs, lg_tensor **outputs) {
  const liveness *live = state;
  const lg_part *part = live->part;
  lg_replay replay;
  bool ok = lg_replay_begin(&replay, part->graph);
  for (int i = 0; ok && i < part->given_count; i++) {
    if (part->given[i] == LG_FIRST_KEY) replay.first_key = inputs[i];
    if (part->given[i] != LG_FIRST_KEY) lg_replay_give(&replay, part->given[i], inputs[i]);
  }
  for (size_t i = 0; ok && i < part->graph->records.count; i++)
    ok = !live->records[i] || lg_replay_record(&replay, &part->graph->records.at[i]);
  for (int i = 0; ok && i < part->wanted_count; i++)
    ok = (outputs[i] = lg_replay_value(&replay, part->wanted[i]));
  lg_replay_end(&replay);
  return ok;
}

lg_subgraph *lg_extract(lg_trace_set *arena, const lg_part *part) {
  const lg_graph *graph = part->graph;
  liveness live = {part, lg_scratch(graph->values.count, sizeof(value_facts)),
                   lg_scratch(graph->buffers.count, sizeof(bool)),
                   lg_scratch(graph->records.count, sizeof(bool))};
  lg_tensor **examples = lg_tensor_list(part->given_count);
  if (!live.values || !live.buffers || !live.records || !examples) return NULL;
  find_live(&live);
  for (int i = 0; i < part->given_count; i++) {
    examples[i] = part->given[i] == LG_FIRST_KEY
                      ? lg_placeholder(NULL, 0, LG_INT64, graph->buffers.at->device)
                      : lg_placeholder_like(lg_place_of(graph, part->given[i])->layout);
  }
  return lg_trace_subgraph(arena, replay_live, &live, examples, part->given_count,
                           part->wanted_count);
}
