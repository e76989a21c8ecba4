// Loop-invariant code motion: hoists out of a scan's body what does not depend on the carry. What
// depends on constants alone is done once, and the product of each x with a constant matrix becomes
// one large product.
#include <string.h>

#include "graph/subgraph/control.h"

// A hoisted value takes memory for every step, so it may be only this much larger than a step's
// carries and xs.
enum { MAX_GROWTH = 4 };

// When a value can be computed, from the earliest.
typedef enum stage { ANY_TIME, BEFORE, WITH_XS, IN_STEP } stage;

typedef struct hoisting {
  lg_subgraph *f;
  int carry_count, first_constant;
  int64_t max_size;
  unsigned char *stages;         // for each value
  int *values, counts[IN_STEP];  // those that are hoisted: WITH_XS first, and then BEFORE
} hoisting;

static bool is_product(const hoisting *h, const lg_traced_op *record) {
  if (!lg_record_runs(record, "linear") && !lg_record_runs(record, "matmul")) return false;
  for (int i = 1; i < record->input_count; i++)
    if (h->stages[record->values[i]] > BEFORE) return false;
  return lg_place_of(h->f->graph, record->values[record->input_count])->layout->ndim == 2;
}

static stage stage_of(const hoisting *h, const lg_traced_op *record) {
  const lg_graph *graph = h->f->graph;
  if (lg_has_effect(record) || lg_touches_written(graph, record)) return IN_STEP;
  stage latest = ANY_TIME;
  for (int i = 0; i < record->input_count; i++)
    if (h->stages[record->values[i]] > latest) latest = h->stages[record->values[i]];
  if (latest != WITH_XS) return latest;
  const lg_array *result = lg_place_of(graph, record->values[record->input_count])->layout;
  bool batches_well = lg_is_alias(record) || lg_record_runs(record, "map") || is_product(h, record);
  return batches_well && lg_array_size(result) <= h->max_size && result->ndim < LG_MAX_DIMS
             ? WITH_XS
             : IN_STEP;
}

// From the outputs backwards, hoists the first values that are worth it. Views and the maps of an
// x cost next to nothing in the loop.
static void choose(hoisting *h, bool *is_read, bool *is_hoisted) {
  const lg_graph *graph = h->f->graph;
  for (int slot = h->f->input_count; slot < lg_slot_count(h->f); slot++)
    is_read[lg_slot_value(h->f, slot)] = true;
  for (const lg_traced_op *record = graph->records.at + graph->records.count;
       record-- != graph->records.at;) {
    const int *outputs = record->values + record->input_count;
    stage when = stage_of(h, record);
    bool leaves = when == BEFORE ? !lg_is_alias(record) : when == WITH_XS && is_product(h, record);
    bool is_used = when == IN_STEP;
    for (int i = 0; i < record->output_count; i++) {
      is_used |= is_read[outputs[i]];
      is_hoisted[outputs[i]] = leaves && is_read[outputs[i]];
    }
    for (int i = 0; is_used && !leaves && i < record->input_count; i++)
      is_read[record->values[i]] = true;
  }
}

static bool analyse(hoisting *h, lg_subgraph *f, const lg_derivation *how) {
  size_t count = f->graph->values.count;
  *h = (hoisting){.f = f, .stages = lg_scratch(count, 1), .values = lg_scratch(count, sizeof(int))};
  bool *is_read = lg_scratch(count, 2), *is_hoisted = is_read + count;
  if (!h->stages || !h->values || !is_read) return false;
  h->carry_count = (int)how->options[0];
  h->first_constant = h->carry_count + lg_count_marked(how->marked, f->input_count);
  for (int i = 0; i < f->input_count; i++) {
    h->stages[lg_slot_value(f, i)] = i < h->carry_count ? IN_STEP
                                     : how->marked[i]   ? WITH_XS
                                                        : BEFORE;
    if (i < h->first_constant && how->options[1])
      h->max_size += MAX_GROWTH * lg_array_size(lg_slot_type(f, i));
  }
  LG_EACH(record, f->graph->records) {
    stage when = stage_of(h, record);
    for (int i = 0; i < record->output_count; i++)
      h->stages[record->values[record->input_count + i]] = when;
  }
  choose(h, is_read, is_hoisted);
  int *next = h->values;
  for (stage when = WITH_XS; when >= BEFORE; when--) {
    for (size_t value = 0; value < count; value++) {
      if (!is_hoisted[value] || h->stages[value] != when) continue;
      *next++ = (int)value;
      h->counts[when]++;
    }
  }
  return true;
}

// From the xs and the constants to the hoisted values.
static lg_subgraph *make_prologue(lg_subgraph *f, const lg_derivation *how) {
  hoisting h;
  int *given = lg_scratch(f->input_count, sizeof(int)), count = 0;
  if (!given || !analyse(&h, f, how)) return NULL;
  for (int i = h.carry_count; i < f->input_count; i++) given[count++] = lg_slot_value(f, i);
  return lg_extract(f->arena, &(lg_part){f->graph, given, h.values, count,
                                         h.counts[WITH_XS] + h.counts[BEFORE], SIZE_MAX});
}

// The hoisted values are inputs between the xs and the constants.
static lg_subgraph *make_rest(lg_subgraph *f, const lg_derivation *how) {
  hoisting h;
  if (!analyse(&h, f, how)) return NULL;
  int hoisted = h.counts[WITH_XS] + h.counts[BEFORE];
  int *values = lg_scratch(lg_slot_count(f) + hoisted, sizeof(int));
  if (!values) return NULL;
  memcpy(values + h.first_constant, h.values, hoisted * sizeof(int));
  for (int slot = 0; slot < lg_slot_count(f); slot++)
    values[slot < h.first_constant ? slot : slot + hoisted] = lg_slot_value(f, slot);
  int given_count = f->input_count + hoisted;
  return lg_extract(f->arena, &(lg_part){f->graph, values, values + given_count, given_count,
                                         f->output_count, 0});
}

lg_tensor **lg_apply_hoisted(const lg_control *scan, lg_tensor *const *inputs) {
  lg_subgraph *f = scan->body;
  lg_derivation *how =
      lg_derivation_new(f, NULL, scan->carry_count, scan->saving != LG_RECOMPUTE_ALL);
  if (!how) return NULL;
  memset(how->marked + scan->carry_count, true, scan->xs_count);
  lg_subgraph *prologue = lg_derive(f, how, make_prologue);
  if (!prologue) return NULL;
  if (!prologue->output_count || !scan->length) return lg_apply_control(scan, inputs);

  int first_constant = scan->carry_count + scan->xs_count, hoisted = prologue->output_count;
  lg_tensor **all = lg_tensor_list(f->input_count + hoisted);
  bool *is_stacked = lg_scratch(lg_slot_count(prologue), sizeof(bool));
  if (!all || !is_stacked) return NULL;
  memset(is_stacked, true, scan->xs_count);
  if (!lg_spread_to_outputs(prologue, LG_BATCHES, 0, is_stacked) ||
      !lg_subgraph_apply_batched(prologue, is_stacked, scan->length, inputs + scan->carry_count,
                                 all + first_constant))
    return NULL;
  for (int i = 0; i < f->input_count; i++) all[i < first_constant ? i : i + hoisted] = inputs[i];
  lg_control rest = *scan;
  rest.body = lg_derive(f, how, make_rest);
  rest.xs_count += lg_count_marked(is_stacked + prologue->input_count, hoisted);
  return lg_apply_control(&rest, all);
}
