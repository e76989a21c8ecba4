// One call of a plan: finds or makes the memory outside it, and runs its launches.
#include "backend/devices.h"
#include "core/profile.h"
#include "core/views.h"
#include "graph/plan.h"
#include "graph/trace_set.h"

enum { MAX_RECORDINGS = 8 };

// The plans that are running on this thread, one inside another.
static _Thread_local struct {
  lg_trace_set *trace_set;  // the outermost one's
  int depth;
  bool is_recording;
} running;

// ---- Recordings, such as CUDA graphs
//
// A recording has its addresses baked in. Arguments and results move at each call, so they are
// copied through the arena. Gradients and the targets of writes seldom move, and if they do, the
// plan is recorded again.

static bool would_stage(const lg_slot *slot) {
  return slot->used && slot->bytes &&
         (slot->escapes ? slot->grad_of == LG_NONE : slot->origin == LG_ARGUMENT && !slot->written);
}

void lg_choose_recorder(lg_plan *plan) {
  if (plan->parts.count != 1) return;
  const lg_backend *backend = plan->parts.at->device->backend;
  if (!backend->record) return;
  LG_EACH(job, plan->jobs) {
    if ((job->op && job->op->run) || !backend->can_record(lg_kernel_name(job))) return;
  }
  size_t cost = 1;
  for (size_t i = 0; i < plan->slot_count; i++) {
    if (would_stage(&plan->slots[i])) cost += 1 + plan->slots[i].bytes / backend->launch_bytes;
  }
  if (cost >= plan->jobs.count) return;
  plan->recorder = plan->parts.at->device;
  for (size_t i = 0; i < plan->slot_count; i++)
    plan->slots[i].staged = would_stage(&plan->slots[i]);
}

static bool copy_staged(const lg_plan *plan, bool outwards) {
  LG_EACH(index, plan->outside) {
    const lg_slot *slot = &plan->slots[*index];
    if (!slot->staged || slot->escapes != outwards) continue;
    bool in_words = ((uintptr_t)(slot->address + slot->lowest) | slot->bytes) % 4 == 0;
    lg_array outer = {slot->address + slot->lowest,
                      slot->device,
                      in_words ? LG_INT32 : LG_UINT8,
                      1,
                      {(int64_t)slot->bytes / (in_words ? 4 : 1)},
                      {1}};
    lg_array inner = outer;
    inner.data = slot->data + slot->lowest;
    if (!(outwards ? lg_copy_array(&outer, &inner) : lg_copy_array(&inner, &outer))) return false;
  }
  return true;
}

typedef struct launching {
  const lg_plan *plan;
  bool *took_effect;
} launching;

static bool launch_each(void *context) {
  const launching *l = context;
  lg_profile *profile = lg_current_context()->profile;
  LG_EACH(prepared, l->plan->launches) {
    bool done =
        profile ? lg_profile_kernel(profile, prepared->label, prepared->kernel, &prepared->launch)
                : prepared->kernel(&prepared->launch);
    if (!done) return lg_fail_in(prepared->label);
    *l->took_effect |= prepared->has_effect;
  }
  return true;
}

static void forget_recording(lg_plan *plan) {
  if (plan->recording) plan->recorder->backend->forget(plan->recorder, plan->recording);
  plan->recording = NULL;
}

static void start_afresh(lg_plan *plan) {
  forget_recording(plan);
  if (plan->recordings < MAX_RECORDINGS) plan->recordings = 0;
  plan->has_run = false;
}

static bool launch_recorded(lg_plan *plan, bool has_moved, bool *took_effect) {
  lg_device *device = plan->recorder;
  // A recording also fixes the TF32 setting. After a change, the kernels need a first run again.
  if (plan->had_tf32 != lg_has_tf32()) start_afresh(plan);
  plan->had_tf32 = lg_has_tf32();
  if (has_moved) forget_recording(plan);
  const lg_context *context = lg_current_context();
  if (context->profile || context->value_log || running.is_recording)
    return launch_each(&(launching){plan, took_effect});
  if (!plan->recording && plan->has_run && !has_moved && plan->recordings < MAX_RECORDINGS) {
    running.is_recording = true;
    plan->recording =
        device->backend->record(device, launch_each, &(launching){plan, &(bool){false}});
    running.is_recording = false;
    plan->recordings = plan->recording ? plan->recordings + 1 : MAX_RECORDINGS;
  }
  if (!plan->recording) return plan->has_run = launch_each(&(launching){plan, took_effect});
  return *took_effect = device->backend->replay(device, plan->recording);
}

// ---- Launching

static bool find_arenas(lg_plan *plan, lg_trace_set *trace_set, int depth) {
  if (plan->epoch == trace_set->epoch && plan->depth == depth) return true;
  LG_EACH(part, plan->parts) {
    if (!lg_holds_data(part->device)) continue;
    if (!(part->arena = lg_trace_set_block(trace_set, part->device, depth, part->arena_bytes)))
      return false;
  }
  for (lg_slot *slot = plan->slots; slot < plan->slots + plan->slot_count; slot++) {
    if (!lg_is_in_arena(slot) || !lg_holds_data(slot->device)) continue;
    slot->data = lg_part_on(plan, slot->device)->arena + slot->arena_offset - slot->lowest;
  }
  LG_EACH(patch, plan->arena_patches) {
    patch->array->data = plan->slots[patch->buffer].data + patch->bytes;
  }
  // A recording also has the addresses of the plans that ran inside it, whichever block has moved.
  start_afresh(plan);
  plan->epoch = trace_set->epoch;
  plan->depth = depth;
  return true;
}

static bool launch_in_arenas(lg_plan *plan, const int64_t *keys, bool *took_effect) {
  bool has_moved = false;
  LG_EACH(index, plan->outside) {
    lg_slot *slot = &plan->slots[*index];
    if (slot->staged || !slot->used) continue;
    if (slot->origin == LG_KEYS) {
      if (slot->data && !slot->device->backend->upload(slot->device, slot->data, keys, slot->bytes))
        return false;
      continue;
    }
    has_moved |= slot->data != slot->address;
    slot->data = slot->address;
  }
  LG_EACH(patch, plan->patches) patch->array->data = plan->slots[patch->buffer].data + patch->bytes;
  if (!plan->recorder) return launch_each(&(launching){plan, took_effect});
  return copy_staged(plan, false) && launch_recorded(plan, has_moved, took_effect) &&
         copy_staged(plan, true);
}

// Each buffer outside the plan must have its `address`. A kernel may call this for another plan.
static bool launch_all(lg_plan *plan, const int64_t *keys, bool *took_effect) {
  int depth = running.depth++;
  if (depth == 0) running.trace_set = plan->graph->trace_set;
  bool ok =
      find_arenas(plan, running.trace_set, depth) && launch_in_arenas(plan, keys, took_effect);
  running.depth = depth;
  return ok;
}

bool lg_run_plan_at(lg_graph *graph, lg_trace_set *arena, char *const *data,
                    bool (*again)(void *state), void *state) {
  lg_plan *plan = lg_built_plan_of(graph);
  size_t count = graph->argument_count + graph->results.count;
  lg_slot **slots = plan ? lg_scratch(count, sizeof(lg_slot *)) : NULL;
  if (!slots) return false;
  for (int i = 0; i < graph->argument_count; i++)
    slots[i] = &plan->slots[lg_place_of(graph, graph->inputs.at[i].value)->buffer];
  for (size_t i = 0; i < graph->results.count; i++)
    slots[graph->argument_count + i] = &plan->slots[plan->outputs[graph->results.at[i]].buffer];
  LG_EACH(index, plan->outside) {
    const lg_storage *captured = graph->buffers.at[*index].storage;
    if (captured) plan->slots[*index].address = captured->data;
  }
  int depth = running.depth++;
  if (depth == 0) running.trace_set = arena;
  bool ok = find_arenas(plan, running.trace_set, depth), took_effect = false;
  while (ok) {
    for (size_t i = 0; i < count; i++) slots[i]->address = data[i];
    ok = launch_in_arenas(plan, NULL, &took_effect);
    if (!ok || !again || !again(state)) break;
  }
  running.depth = depth;
  return ok;
}

// ---- Memory outside the plan

// The .grad that a call is about to replace, if nothing else refers to it or its memory. It can be
// reused.
static lg_tensor *spare_grad(const lg_plan *plan, const lg_slot *slot, lg_tensor *const *inputs) {
  if (slot->grad_of == LG_NONE) return NULL;
  lg_tensor *grad = inputs[slot->grad_of]->grad;
  const lg_storage *storage = grad ? grad->storage : NULL;
  bool is_spare = storage && grad->object.references == 1 && storage->object.references == 1 &&
                  !storage->borrowed && storage->data && storage->bytes == slot->bytes &&
                  storage->device == slot->device &&
                  plan->graph->inputs.at[slot->grad_of].grad_found == LG_GRAD_UNREAD;
  return is_spare ? grad : NULL;
}

static bool make_storage(const lg_plan *plan, lg_slot *slot, lg_tensor *const *inputs) {
  lg_tensor *spare = spare_grad(plan, slot, inputs);
  slot->storage =
      lg_pool_add(spare ? lg_hold(spare->storage) : lg_storage_new(slot->device, slot->bytes));
  if (!slot->storage) return false;
  if (!spare && lg_holds_data(slot->device))
    slot->storage->data = lg_allocate(slot->device, slot->bytes);
  slot->address = slot->storage->data;
  return slot->address || !lg_holds_data(slot->device);
}

static bool find_memory(const lg_plan *plan, int buffer, lg_tensor *const *inputs) {
  lg_slot *slot = &plan->slots[buffer];
  if (slot->escapes) return make_storage(plan, slot, inputs);
  if (slot->origin == LG_KEYS) return true;
  const lg_tensor *x = inputs[plan->graph->buffers.at[buffer].input];
  slot->storage = x->storage;
  slot->address = slot->origin == LG_CAPTURED ? x->storage->data : x->data;
  if (slot->address || !lg_holds_data(slot->device)) return true;
  return lg_fail("a placeholder, or a tensor made while tracing, has no values outside its trace");
}

// Whether a spare gradient is already just the tensor that is wanted.
static bool is_as_wanted(const lg_tensor *grad, const lg_slot *slot, const lg_place *place) {
  return grad && grad->storage == slot->storage && grad->object.references == 1 &&
         !grad->edge.node && !grad->grad && grad->offset == place->offset &&
         grad->dtype == place->layout->dtype && lg_same_shape(&grad->array, place->layout) &&
         lg_same_strides(&grad->array, place->layout);
}

static lg_tensor *make_output(const lg_plan *plan, size_t index, lg_tensor *const *inputs) {
  const lg_output *output = &plan->graph->outputs.at[index];
  if (output->input != LG_NONE) return lg_pool_add(lg_hold(inputs[output->input]));
  const lg_place *place = &plan->outputs[index];
  const lg_slot *slot = &plan->slots[place->buffer];
  lg_tensor *grad = slot->escapes && slot->grad_of != LG_NONE ? inputs[slot->grad_of]->grad : NULL;
  if (!output->edge.node && is_as_wanted(grad, slot, place)) return lg_pool_add(lg_hold(grad));
  lg_tensor *y = lg_blank_tensor();
  if (!y) return NULL;
  y->array = *place->layout;
  y->offset = place->offset;
  if (slot->origin == LG_ARGUMENT || slot->origin == LG_GRADIENT) {
    y->offset += inputs[plan->graph->buffers.at[place->buffer].input]->offset;
  }
  lg_share_storage(y, slot->storage);
  return lg_give_spent_history(plan->graph, output, inputs, y) ? y : NULL;
}

// All that can fail for want of memory comes before the first launch.
bool lg_run_plan(lg_graph *graph, lg_tensor *const *inputs, lg_tensor **outputs,
                 bool *took_effect) {
  lg_plan *plan = lg_built_plan_of(graph);
  if (!plan) return false;
  const int64_t *keys = NULL;
  if ((graph->key_draws.count || graph->draws || graph->reseeds) && !(keys = lg_draw_keys(graph)))
    return false;
  LG_EACH(buffer, plan->outside) {
    if (!find_memory(plan, *buffer, inputs)) return false;
  }
  for (size_t i = 0; i < graph->outputs.count; i++) {
    if (!(outputs[i] = make_output(plan, i, inputs))) return false;
  }
  LG_EACH(output, graph->outputs) {
    if (output->base != LG_NONE && !output->edge.node)
      lg_tie_view(outputs[output - graph->outputs.at], outputs[output->base]);
  }
  bool ok = launch_all(plan, keys, took_effect);
  LG_EACH(buffer, plan->outside) {
    const lg_slot *slot = &plan->slots[*buffer];
    if (slot->written && (ok || *took_effect)) slot->storage->version = lg_next_sequence();
  }
  return ok;
}
