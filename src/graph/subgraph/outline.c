// Outlining: rewrites a graph's records as a few "call" ops, for a call that the tape or a
// transform must see.
//
// The tape must end up as it would have eagerly: an unused result leaves its parameters with no
// .grad, and one result can be differentiated by another. So the records that lead to the same
// results form a region, and each region is one op. What leads to no differentiable result stays as
// it is, and so do the views that leave a region, which must go on sharing memory.
#include <stdlib.h>
#include <string.h>

#include "autodiff/tape.h"
#include "graph/subgraph/control.h"

// A set of results. Each region is identified by the set that it leads to. The empty set means no
// region.
typedef uint64_t results;
enum { MAX_RESULTS = 64 };

typedef struct value_facts {
  results reaches, gradient_from;
  results used_in;
  bool is_used, is_shared;  // by more than one region, counting the outside
  bool varies;
  const lg_traced_op *maker;
  int listed_for;  // the last region that took it as an input, from 1
} value_facts;

typedef struct buffer_facts {
  results reaches, written_in;
  bool is_written;
} buffer_facts;

typedef struct record_facts {
  results region, gradient_from;
  bool is_emitted;
} record_facts;

typedef struct outlining {
  lg_graph *graph;
  value_facts *values;
  buffer_facts *buffers;
  record_facts *records;
  lg_program *program;
} outlining;

// ---- Regions. These give false if the graph cannot be cut up.

static buffer_facts *buffer_of(const outlining *o, int value) {
  int64_t buffer = lg_place_of(o->graph, value)->buffer;
  return buffer == LG_NONE || !o->graph->buffers.at[buffer].written ? NULL : &o->buffers[buffer];
}

static void note_use(const outlining *o, int value, results region, results reaches) {
  value_facts *v = &o->values[value];
  v->is_shared |= v->is_used && v->used_in != region;
  v->is_used = true;
  v->used_in = region;
  v->reaches |= reaches;
  buffer_facts *buffer = buffer_of(o, value);
  if (buffer) buffer->reaches |= reaches;
}

static bool leaves(const value_facts *v, results region) {
  return v->is_used && (v->is_shared || v->used_in != region);
}

// With no gradient to keep apart, all the results are one.
static bool name_results(const outlining *o) {
  int count = 0;
  LG_EACH(output, o->graph->outputs) {
    if (output->is_leaf || output->edge.node || count == MAX_RESULTS) return false;
    results own = !o->graph->is_differentiable ? 1
                  : output->has_history        ? (results)1 << count++
                                               : 0;
    note_use(o, output->value, 0, own);
    o->values[lg_written_base(o->graph, output->value)].gradient_from |=
        o->graph->is_differentiable ? own : 0;
  }
  return true;
}

// A region may write only to memory that is all its own until then. The outside comes last, so it
// may write to inputs.
static bool writes_stay_in_order(const outlining *o, const lg_traced_op *record, results region) {
  for (int i = 0; !lg_is_alias(record) && i < record->input_count + record->output_count; i++) {
    buffer_facts *buffer = buffer_of(o, record->values[i]);
    if (!buffer) continue;
    bool is_input = o->graph->buffers.at[buffer - o->buffers].origin != LG_MADE;
    if (buffer->is_written && !is_input && buffer->written_in != region) return false;
    if (i < record->input_count || !lg_has_flag(record, LG_OP_WRITES)) continue;
    if (is_input && region) return false;
    *buffer = (buffer_facts){buffer->reaches, region, true};
  }
  return true;
}

static bool reads_only_inputs(const lg_graph *graph, const lg_traced_op *record) {
  for (int i = 0; i < record->input_count; i++)
    if (graph->buffers.at[lg_place_of(graph, record->values[i])->buffer].origin == LG_MADE)
      return false;
  return !lg_touches_written(graph, record);
}

static bool place_record(const outlining *o, const lg_traced_op *record, record_facts *facts) {
  if (record->checkpoint_run ||
      lg_is_collective_op(record->op, record->input_count, record->output_count))
    return false;
  bool writes = lg_has_flag(record, LG_OP_WRITES), varies = false;
  const int *outputs = record->values + record->input_count;
  results reaches = 0;
  for (int i = 0; i < record->output_count; i++) {
    value_facts *v = &o->values[outputs[i]];
    reaches |= writes ? buffer_of(o, outputs[i])->reaches : v->reaches;
    facts->gradient_from |= o->values[lg_written_base(o->graph, outputs[i])].gradient_from;
    varies |= v->varies;
    if (!writes) v->maker = record;
  }
  if (!varies || !lg_passes_on(record, LG_GRADIENTS)) facts->gradient_from = 0;
  // The gradient of a call is dense, so a sparse lookup runs before the regions.
  bool is_sparse = record->op == &lg_sparse_lookup_op && facts->gradient_from;
  if (is_sparse && !reads_only_inputs(o->graph, record)) return false;
  facts->region = is_sparse ? 0 : reaches;
  for (int i = 0; lg_is_alias(record) && i < record->output_count; i++)
    if (leaves(&o->values[outputs[i]], reaches)) facts->region = 0;
  for (int i = 0; i < record->input_count + (writes ? record->output_count : 0); i++) {
    note_use(o, record->values[i], facts->region, reaches);
    o->values[lg_written_base(o->graph, record->values[i])].gradient_from |= facts->gradient_from;
  }
  return writes_stay_in_order(o, record, facts->region);
}

// Gives the count of regions, or LG_NONE. One comes before any that it leads to.
static int list_regions(const outlining *o, results *regions, results *gradients_from) {
  const lg_graph *graph = o->graph;
  int count = 0;
  if (graph->reseeds || graph->changes_inputs || !name_results(o)) return LG_NONE;
  LG_EACH(buffer, graph->buffers) {
    if (buffer->device != graph->buffers.at->device) return LG_NONE;
  }
  for (size_t i = graph->records.count; i-- > 0;) {
    record_facts *facts = &o->records[i];
    if (!place_record(o, &graph->records.at[i], facts)) return LG_NONE;
    if (!facts->region) continue;
    int k = 0;
    while (k < count && regions[k] != facts->region) k++;
    if (k == 2 * MAX_RESULTS) return LG_NONE;
    if (k == count) regions[count++] = facts->region;
    // A pass must reach all of a region or none of it.
    if (!gradients_from[k]) gradients_from[k] = facts->gradient_from;
    if (facts->gradient_from && facts->gradient_from != gradients_from[k]) return LG_NONE;
  }
  return count;
}

static int by_superset(const void *a, const void *b) {
  return *(const results *)a > *(const results *)b ? -1 : 1;
}

// ---- The new records

static bool emit(const outlining *o, lg_traced_op record) {
  return lg_program_add(o->program, record);
}

// The views and lookups outside any region that lead to `value`.
static bool emit_views(const outlining *o, int value) {
  const lg_traced_op *maker = o->values[value].maker;
  record_facts *facts = maker ? &o->records[maker - o->graph->records.at] : NULL;
  if (!facts || facts->region || facts->is_emitted) return true;
  facts->is_emitted = true;
  for (int i = 0; i < maker->input_count; i++)
    if (!emit_views(o, maker->values[i])) return false;
  return emit(o, *maker);
}

// Gives the value that a record of `op` makes from `value`.
static int emit_unary(const outlining *o, lg_op *op, const void *params, int value) {
  lg_graph *graph = o->graph;
  int *values = lg_region_take(&graph->region, 2 * sizeof(int));
  if (!values || (values[0] = value) == LG_NONE) return LG_NONE;
  lg_place place = *lg_place_of(graph, value);
  values[1] = lg_add_value(graph, place.layout, (int)place.buffer, place.offset);
  lg_traced_op record = {
      .op = op, .params = params, .values = values, .input_count = 1, .output_count = 1};
  return values[1] != LG_NONE && emit(o, record) ? values[1] : LG_NONE;
}

typedef struct boundary {
  int *given, given_count, *wanted, wanted_count;
  bool *is_differentiated;  // for each value
  bool draws;
  int kernels;
} boundary;

// A view that has left a region may be used inside it too, where it is taken again.
static bool is_made_in(const outlining *o, results region, int value) {
  for (const lg_traced_op *maker; (maker = o->values[value].maker); value = maker->values[0]) {
    results own = o->records[maker - o->graph->records.at].region;
    if (own || !lg_is_alias(maker)) return own == region;
  }
  return false;
}

static void find_boundary(const outlining *o, results region, int number, boundary *b) {
  const lg_graph *graph = o->graph;
  for (size_t index = 0; index < graph->records.count; index++) {
    const lg_traced_op *record = &graph->records.at[index];
    if (o->records[index].region != region) continue;
    b->kernels += !lg_is_alias(record);
    for (int i = 0; i < record->input_count; i++) {
      int value = record->values[i];
      value_facts *v = &o->values[value];
      b->is_differentiated[value] |= o->records[index].gradient_from != 0;
      b->draws |= lg_is_key(graph, value);
      if (is_made_in(o, region, value) || v->listed_for == number ||
          graph->values.at[value].number || lg_is_key(graph, value))
        continue;
      v->listed_for = number;
      b->given[b->given_count++] = value;
    }
    for (int i = 0; !lg_has_flag(record, LG_OP_WRITES) && i < record->output_count; i++) {
      int value = record->values[record->input_count + i];
      if (leaves(&o->values[value], region)) b->wanted[b->wanted_count++] = value;
    }
  }
  if (b->draws) b->given[b->given_count++] = LG_FIRST_KEY;
}

static int emit_input(const outlining *o, const boundary *b, int value) {
  lg_graph *graph = o->graph;
  if (value != LG_FIRST_KEY) {
    bool needs_cut = o->values[value].varies && !b->is_differentiated[value];
    return needs_cut ? emit_unary(o, NULL, NULL, value) : value;
  }
  lg_device *device = graph->buffers.at->device;
  lg_map_params params = lg_key_params(device);
  const void *kept = lg_region_copy(&graph->region, &params, sizeof params);
  return kept ? emit_unary(o, &lg_key_op, kept, lg_key_value(graph, 0, device)) : LG_NONE;
}

static bool emit_call(const outlining *o, const boundary *b) {
  lg_graph *graph = o->graph;
  lg_part part = {graph, b->given, b->wanted, b->given_count, b->wanted_count, SIZE_MAX};
  lg_control call = {
      .body = lg_extract(graph->trace_set, &part), .op = &lg_call_op, .saving = LG_SAVE_AS_EAGER};
  int *values = lg_region_take(&graph->region, (b->given_count + b->wanted_count) * sizeof(int));
  const void *params = lg_region_copy(&graph->region, &call, sizeof call);
  if (!call.body || !values || !params) return false;
  for (int i = 0; i < b->given_count; i++)
    if ((values[i] = emit_input(o, b, b->given[i])) == LG_NONE) return false;
  memcpy(values + b->given_count, b->wanted, b->wanted_count * sizeof(int));
  return emit(o, (lg_traced_op){.op = &lg_call_op,
                                .params = params,
                                .values = values,
                                .input_count = b->given_count,
                                .output_count = b->wanted_count,
                                .recording = true});
}

static bool emit_records(const outlining *o, results region) {
  for (size_t i = 0; i < o->graph->records.count; i++) {
    const record_facts *facts = &o->records[i];
    if (facts->region == region && !facts->is_emitted && !emit(o, o->graph->records.at[i]))
      return false;
  }
  return true;
}

static bool emit_region(const outlining *o, results region, int number, size_t value_count) {
  boundary b = {.given = lg_scratch(value_count + 1, sizeof(int)),
                .wanted = lg_scratch(value_count, sizeof(int)),
                .is_differentiated = lg_scratch(value_count, sizeof(bool))};
  if (!b.given || !b.wanted || !b.is_differentiated) return false;
  find_boundary(o, region, number, &b);
  for (int i = 0; i < b.given_count - b.draws; i++)
    if (!emit_views(o, b.given[i])) return false;
  return b.kernels > 1 ? emit_call(o, &b) : emit_records(o, region);
}

static bool outline(outlining *o) {
  lg_graph *graph = o->graph;
  size_t value_count = graph->values.count;
  bool *varies = lg_scratch(value_count, sizeof(bool));
  o->values = lg_scratch(value_count, sizeof(value_facts));
  o->buffers = lg_scratch(graph->buffers.count, sizeof(buffer_facts));
  o->records = lg_scratch(graph->records.count, sizeof(record_facts));
  if (!varies || !o->values || !o->buffers || !o->records) return false;
  LG_EACH(input, graph->inputs) varies[input->value] = input->requires_grad;
  lg_spread(graph, LG_GRADIENTS, varies);
  for (size_t i = 0; i < value_count; i++) o->values[i].varies = varies[i];

  results regions[2 * MAX_RESULTS], gradients_from[2 * MAX_RESULTS] = {0};
  int count = list_regions(o, regions, gradients_from);
  if (count == LG_NONE) memset(o->records, 0, graph->records.count * sizeof(record_facts));
  if (count > 1) qsort(regions, count, sizeof *regions, by_superset);
  for (int i = 0; i < count; i++)
    if (!emit_region(o, regions[i], i + 1, value_count)) return false;
  return emit_records(o, 0);
}

lg_program *lg_outline(lg_graph *graph) {
  if (graph->is_outlined) return &graph->outlined;
  if (!graph->trace_set && !(graph->trace_set = lg_trace_set_new())) return NULL;
  size_t mark = lg_pool_mark();
  graph->is_outlined = outline(&(outlining){.graph = graph, .program = &graph->outlined});
  lg_pool_drain(mark);
  if (!graph->is_outlined) lg_program_free(&graph->outlined);
  return graph->is_outlined ? &graph->outlined : NULL;
}
