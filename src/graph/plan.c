// Lowers a graph, takes it through the passes, and prepares its launches.
#include "graph/plan.h"

#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "graph/trace_set.h"
#include "ops/ops.h"

// Roughly the time of one run of a compiler. A new size starts with the kernels that are already
// built, and compiles the missing ones once running without them has cost this much.
static const double COMPILER_NANOSECONDS = 1e8;

const char *lg_kernel_name(const lg_graph_node *node) {
  return !node->op ? "fused" : node->op->kernel ? node->op->kernel : node->op->name;
}

bool lg_runs_kernel(const lg_graph_node *node, const char *name) {
  return strcmp(lg_kernel_name(node), name) == 0;
}

const lg_map_params *lg_as_map(const lg_graph_node *node) {
  return lg_runs_kernel(node, "map") ? node->params : NULL;
}

static bool is_watching(const lg_graph *graph) {
  return graph->watches && lg_current_context()->value_log;
}

static bool lower_record(lg_plan *plan, const lg_traced_op *record, int index) {
  for (int i = 0; i < record->part_count; i++)
    if (!lower_record(plan, &plan->graph->parts.at[record->first_part + i], index)) return false;
  if (!record->op || record->op->view || record->op->flags & LG_OP_OWN_RULES) return true;
  if (record->op == &lg_watch_op && !is_watching(plan->graph)) return true;
  int count = record->input_count + record->output_count;
  lg_graph_node node = {record->op,
                        record->params,
                        record->device,
                        lg_region_take(&plan->region, count * sizeof(lg_place)),
                        record->input_count,
                        record->output_count,
                        record->in_backward,
                        record->checkpoint_run,
                        0,
                        index};
  if (!node.places) return false;
  for (int i = 0; i < count; i++) node.places[i] = *lg_place_of(plan->graph, record->values[i]);
  return LG_PUSH(plan->nodes, node);
}

static bool lower(lg_plan *plan) {
  const lg_graph *graph = plan->graph;
  plan->slots = lg_region_take(&plan->region, graph->buffers.count * sizeof(lg_slot));
  plan->outputs = lg_region_take(&plan->region, graph->outputs.count * sizeof(lg_place));
  if (!plan->slots || !plan->outputs) return false;
  LG_EACH(buffer, graph->buffers) {
    plan->slots[plan->slot_count++] =
        (lg_slot){.origin = buffer->origin,
                  .device = buffer->device,
                  .bytes = buffer->bytes,
                  .written = buffer->written,
                  .grad_of = LG_NONE,
                  .lowest = buffer->lowest,
                  .data = buffer->storage ? buffer->storage->data : NULL};
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    plan->outputs[i] = *lg_place_of(graph, graph->outputs.at[i].value);
    lg_slot *slot = &plan->slots[plan->outputs[i].buffer];
    slot->escapes = slot->origin == LG_MADE;
  }
  LG_EACH(record, graph->records) {
    if (!lower_record(plan, record, (int)(record - graph->records.at))) return false;
  }
  return true;
}

static void find_gradients(lg_plan *plan) {
  LG_EACH(input, plan->graph->inputs) {
    if (input->grad_output == LG_NONE) continue;
    plan->slots[plan->outputs[input->grad_output].buffer].grad_of =
        (int)(input - plan->graph->inputs.at);
  }
}

static void free_folded(lg_plan *plan, bool in_use_too) {
  for (lg_slot *slot = plan->slots; slot != plan->slots + plan->slot_count; slot++) {
    if (!slot->folded || (slot->used && slot->origin == LG_CONSTANT && !in_use_too)) continue;
    lg_deallocate(slot->device, slot->folded, slot->bytes);
    slot->folded = NULL;
  }
}

static lg_plan *make_plan(lg_graph *graph) {
  if (!graph->trace_set && !(graph->trace_set = lg_trace_set_new())) return NULL;
  lg_plan *plan = lg_calloc(1, sizeof *plan);
  if (!plan) return NULL;
  plan->graph = graph;
  plan->avoids_compiler = graph->unfused_because ||
                          (lg_is_new_size(graph) && graph->lost_nanoseconds < COMPILER_NANOSECONDS);
  bool ok = lower(plan) && lg_simplify(plan) && lg_fuse(plan);
  if (ok) find_gradients(plan);
  if (ok && lg_plan_memory(plan)) {
    free_folded(plan, false);
    return plan;
  }
  lg_plan_free(plan);
  return NULL;
}

lg_plan *lg_plan_of(lg_graph *graph) {
  if (!graph->is_whole) return LG_FAIL_NULL("the trace is not complete");
  lg_plan **plan = &graph->plans[is_watching(graph)];
  return *plan ? *plan : (*plan = make_plan(graph));
}

void lg_plan_free(lg_plan *plan) {
  if (!plan) return;
  if (plan->recording) plan->recorder->backend->forget(plan->recorder, plan->recording);
  LG_EACH(part, plan->parts) {
    if (part->prepared) part->device->backend->release_fused(part->prepared);
  }
  free_folded(plan, true);
  LG_EACH(entry, plan->weights) lg_drop(*entry);
  void *vectors[] = {plan->nodes.at,    plan->jobs.at,          plan->parts.at,
                     plan->launches.at, plan->patches.at,       plan->outside.at,
                     plan->arrays.at,   plan->arena_patches.at, plan->weights.at};
  for (int i = 0; i < LG_COUNT(vectors); i++) free(vectors[i]);
  lg_table_free(&plan->array_indices);
  lg_region_free(&plan->region);
  free(plan);
}

// ---- Launches

static bool moves(const lg_slot *slot) {
  return !slot->staged &&
         (slot->escapes || slot->origin == LG_ARGUMENT || slot->origin == LG_GRADIENT);
}

static const lg_array *array_at(lg_plan *plan, const lg_place *place) {
  if (place->buffer == LG_NONE || !lg_holds_data(place->layout->device)) return place->layout;
  const lg_slot *slot = &plan->slots[place->buffer];
  int64_t bytes = place->offset * lg_part_size(place->layout->dtype);
  // Where it lies: in a buffer that moves, at an offset in the arena, or at an address.
  enum { IN_ARENA = -2, AT_ADDRESS = -3 };
  bool is_in_arena = lg_is_in_arena(slot);
  char *data = is_in_arena || moves(slot) ? NULL : slot->data + bytes;
  lg_place key = *place;
  if (!moves(slot)) {
    key.offset = is_in_arena ? (int64_t)slot->arena_offset - slot->lowest + bytes : (intptr_t)data;
    key.buffer = is_in_arena ? IN_ARENA : AT_ADDRESS;
  }
  int *index = lg_table_at(&plan->array_indices, &key, sizeof key);
  if (!index || *index != LG_NONE) return index ? plan->arrays.at[*index] : NULL;
  lg_array *array = lg_region_copy(&plan->region, place->layout, sizeof *array);
  if (!array || !LG_PUSH(plan->arrays, array)) return NULL;
  array->data = data;
  lg_patch patch = {array, place->buffer, bytes};
  if (moves(slot) && !LG_PUSH(plan->patches, patch)) return NULL;
  if (is_in_arena && !LG_PUSH(plan->arena_patches, patch)) return NULL;
  *index = (int)plan->arrays.count - 1;
  return array;
}

bool lg_prepare_launch(lg_plan *plan, const lg_graph_node *node, lg_launch *launch) {
  int count = node->input_count + node->output_count;
  const lg_array **arrays = lg_region_take(&plan->region, count * sizeof(lg_array *));
  if (!arrays) return false;
  for (int i = 0; i < count; i++) {
    if (!(arrays[i] = array_at(plan, &node->places[i]))) return false;
  }
  *launch = (lg_launch){node->device,      node->params,      arrays, arrays + node->input_count,
                        node->input_count, node->output_count};
  return true;
}

static bool list_outside(lg_plan *plan) {
  for (size_t i = 0; i < plan->slot_count; i++) {
    const lg_slot *slot = &plan->slots[i];
    bool is_outside = slot->escapes || (slot->origin != LG_MADE && slot->origin != LG_CONSTANT);
    if (is_outside && !LG_PUSH(plan->outside, (int)i)) return false;
  }
  return true;
}

static bool add_launch(lg_plan *plan, const lg_graph_node *job) {
  lg_prepared_launch prepared = {.label = job->op ? lg_op_label(job->op, job->params)
                                                  : "a fused kernel"};
  prepared.has_effect = lg_is_collective(job);
  bool has_work = job->output_count == 0;
  LG_EACH_OUTPUT(output, job) {
    has_work |= lg_array_size(output->layout) > 0;
    prepared.has_effect |= plan->slots[output->buffer].origin != LG_MADE;
  }
  if (!has_work || !lg_holds_data(job->device)) return true;
  prepared.kernel =
      job->op ? lg_op_kernel(job->op, job->device) : lg_find_kernel(job->device, "fused");
  return lg_prepare_launch(plan, job, &prepared.launch) && LG_PUSH(plan->launches, prepared);
}

static bool prepare_fused(lg_plan *plan, lg_device_part *part) {
  const lg_backend *backend = part->device->backend;
  if (!backend->prepare_fused) return true;
  LG_ARRAY_OF(lg_launch *) fused = {0};
  lg_kernel kernel = lg_find_kernel(part->device, "fused");
  bool ok = true;
  LG_EACH(prepared, plan->launches) {
    if (prepared->kernel == kernel && prepared->launch.device == part->device)
      ok = ok && LG_PUSH(fused, &prepared->launch);
  }
  ok = ok && (!fused.count || (part->prepared = backend->prepare_fused(fused.at, fused.count)));
  free(fused.at);
  return ok;
}

static bool prepare_launches(lg_plan *plan) {
  if (!list_outside(plan)) return false;
  LG_EACH(job, plan->jobs) {
    if (!add_launch(plan, job)) return false;
  }
  LG_EACH(part, plan->parts) {
    if (!prepare_fused(plan, part)) return false;
  }
  return plan->is_built = true;
}

void lg_forget_plans(lg_graph *graph) {
  for (int i = 0; i < LG_COUNT(graph->plans); i++) {
    lg_plan_free(graph->plans[i]);
    graph->plans[i] = NULL;
  }
}

// Also adds the time that this call loses by running unfused.
static bool is_worth_compiling(lg_graph *graph, const lg_plan *plan) {
  return plan->lost_nanoseconds && !graph->unfused_because &&
         (graph->lost_nanoseconds += plan->lost_nanoseconds) >= COMPILER_NANOSECONDS;
}

lg_plan *lg_built_plan_of(lg_graph *graph) {
  lg_plan *plan = lg_plan_of(graph);
  if (plan && is_worth_compiling(graph, plan)) {
    lg_forget_plans(graph);
    plan = lg_plan_of(graph);
  }
  if (!plan || plan->is_built || prepare_launches(plan)) return plan;
  lg_forget_plans(graph);
  if (lg_error_status() == LG_OUT_OF_MEMORY || graph->unfused_because) return NULL;

  // There is no working compiler.
  const char *reason = lg_error_message();
  graph->unfused_because = lg_region_copy(&graph->region, reason, strlen(reason) + 1);
  return graph->unfused_because ? lg_built_plan_of(graph) : NULL;
}
