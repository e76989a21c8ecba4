#include "graph/fused_job.h"

#include <string.h>

// Gives a canonical place the loop's shape. A reduction's result has size 1 where it is reduced.
static bool give_shape(lg_graph *graph, lg_place *place, const lg_array *space, lg_dims *reduced) {
  if (place->buffer == LG_NONE) return true;
  lg_array layout = *place->layout;
  if (lg_suits_any_shape(&layout)) {
    bool moves = layout.ndim;
    lg_set_shape(&layout, space->shape, space->ndim);
    memset(layout.strides, 0, sizeof layout.strides);
    if (moves) lg_set_row_major(&layout);
  }
  if (reduced) {
    for (int d = -layout.ndim; d < 0; d++) {
      if (LG_STRIDE(&layout, d) != 0) continue;
      *reduced |= lg_dim_bit(d);
      LG_SIZE(&layout, d) = 1;
    }
    lg_set_row_major(&layout);
  }
  return (place->layout = lg_intern_layout(graph, &layout));
}

// Numbers that decide a condition become literals in the code. Returns the other inputs that decide
// one.
static lg_inputs choose_literals(lg_group *group) {
  lg_inputs broadcast = 0;
  for (int i = 0; i < group->fusion.input_count; i++) {
    const lg_array *layout = group->places[i].layout;
    if (!layout->device || lg_overlaps_itself(layout)) broadcast |= (lg_inputs)1 << i;
  }
  lg_inputs deciding = lg_find_deciding_inputs(&group->fusion, broadcast);
  for (int i = 0; i < group->fusion.input_count; i++) {
    if (group->places[i].buffer != LG_NONE || !(deciding >> i & 1)) continue;
    group->fusion.literals[i] = group->places[i].layout;
    deciding &= ~((lg_inputs)1 << i);
  }
  return deciding;
}

static bool is_built(lg_device *device, const lg_group *group, const lg_fused_params *params) {
  int inputs = group->fusion.input_count, outputs = group->fusion.output_count;
  const lg_array *arrays[LG_MAX_OPERANDS];
  for (int i = 0; i < inputs + outputs; i++) arrays[i] = group->places[i].layout;
  lg_launch launch = {device, params, arrays, arrays + inputs, inputs, outputs};
  return !device->backend->is_built || device->backend->is_built(&launch);
}

// Returns the index of the parameters in the maker's list. Equal parameters share one entry.
static int share_params(lg_job_maker *maker, lg_device *device, const lg_group *group,
                        lg_fused_params params) {
  const lg_fusion *fusion = &group->fusion;
  lg_text *key = &maker->key;
  int counts[] = {fusion->input_count, fusion->stage_count, fusion->output_count};
  key->size = 0;
  lg_append(key, &params, sizeof params);
  lg_append(key, counts, sizeof counts);
  for (const lg_stage *stage = group->stages; stage < group->stages + fusion->stage_count;
       stage++) {
    lg_append(key, (intptr_t[]){(intptr_t)stage->formula, stage->dtype}, 2 * sizeof(intptr_t));
  }
  lg_append(key, group->args, group->arg_count * sizeof *group->args);
  lg_append(key, group->dtypes, group->result_count * sizeof *group->dtypes);
  lg_append(key, fusion->outputs, fusion->output_count * sizeof *fusion->outputs);
  for (int i = 0; i < fusion->input_count + fusion->output_count; i++) {
    const lg_array *layout = group->places[i].layout;
    intptr_t form = layout->device || fusion->literals[i] ? (intptr_t)layout : layout->dtype;
    lg_append(key, &form, sizeof form);
  }
  int *first = key->failed ? NULL : lg_table_at(&maker->kernels, key->data, key->size);
  if (!first || *first != LG_NONE) return first ? *first : LG_NONE;
  if (!(params.body = lg_generate_body(fusion))) return LG_NONE;
  const lg_fused_params *kept = lg_region_copy(&maker->plan->region, &params, sizeof params);
  if (!kept) return LG_NONE;
  // Unfused, a sum would round differently, and a result must not depend on what has run before.
  bool can_wait = !group->reduction || maker->plan->graph->unfused_because;
  if (maker->plan->avoids_compiler && can_wait && !is_built(device, group, kept)) kept = NULL;
  return LG_PUSH(maker->params, kept) ? *first = (int)maker->params.count - 1 : LG_NONE;
}

bool lg_add_fused_job(lg_job_maker *maker, lg_group *group, const lg_array *space,
                      bool *is_unbuilt) {
  lg_fusion *fusion = &group->fusion;
  if (fusion->output_count == 0) return true;
  int gap = LG_MAX_OPERANDS - fusion->input_count;
  for (int i = 0; i < group->arg_count; i++)
    group->args[i] -= group->args[i] >= LG_MAX_OPERANDS ? gap : 0;
  for (int i = 0; i < fusion->output_count; i++) {
    fusion->outputs[i] -= fusion->outputs[i] >= LG_MAX_OPERANDS ? gap : 0;
  }
  lg_fused_params params = {.reduces = group->reduction != NULL};
  if (group->reduction)
    params.reduce.reduction = ((lg_reduce_params *)group->reduction->params)->reduction;

  lg_array vector = {.ndim = 1, .shape = {lg_array_size(space)}};
  int count = fusion->input_count + fusion->output_count;
  for (int i = 0; i < count; i++) {
    lg_dims *reduced = group->reduction && i == count - 1 ? &params.reduce.dims : NULL;
    if (!give_shape(maker->plan->graph, &group->places[i], group->space ? group->space : &vector,
                    reduced))
      return false;
  }
  params.deciding = choose_literals(group);
  int shared = share_params(maker, space->device, group, params);
  if (shared == LG_NONE) return false;
  if ((*is_unbuilt = !maker->params.at[shared])) return true;
  lg_graph_node job = {
      .params = maker->params.at[shared],
      .device = space->device,
      .places = lg_region_copy(&maker->plan->region, group->places, count * sizeof(lg_place)),
      .input_count = fusion->input_count,
      .output_count = fusion->output_count};
  return job.places && LG_PUSH(maker->plan->jobs, job);
}
