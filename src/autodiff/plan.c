// Planning a backward pass: which nodes run, and where each gradient goes.
#include <stdlib.h>

#include "autodiff/pass.h"
#include "core/tracer.h"

void lg_pass_free(lg_pass *pass) {
  if (!pass) return;
  for (size_t i = 0; i < pass->gradient_count; i++) {
    lg_drop(pass->gradients[i]);
    lg_drop(pass->slice_grads[i]);
  }
  for (size_t i = 0; i < pass->task_count; i++) {
    lg_drop(pass->tasks[i].node);
    lg_drop(pass->tasks[i].row_grads);
  }
  for (int i = 0; i < pass->target_count; i++) lg_drop(pass->targets[i].input);
  free(pass);
}

bool lg_check_values(const lg_pass *pass, const lg_task *task) {
  const lg_node *node = task->node;
  if (node->values == LG_VALUES_FREED)
    return lg_fail(
        "an earlier backward pass freed the values saved by %s; give that one retain_graph = true",
        lg_op_label(node->op, node->params));
  if (node->values != LG_VALUES_HELD) return true;
  for (int i = 0; i < node->input_count + node->output_count; i++) {
    const lg_saved *saved = &node->saved[i];
    if (!lg_is_overwritten(saved)) continue;
    for (int k = 0; k < node->input_count; k++)
      if (pass->destinations[task->first_destination + k] != LG_NOWHERE &&
          lg_gradient_reads(node->op, node->params, k, i, node->input_count))
        return lg_fail(
            "the gradient of %s needs its %s of shape %s, which has been overwritten; give it a "
            "clone, or write to one",
            lg_op_label(node->op, node->params), i < node->input_count ? "input" : "result",
            LG_SHAPE_TEXT(saved->tensor));
  }
  return true;
}

static int by_sequence(const void *a, const void *b) {
  return (*(lg_node *const *)a)->sequence < (*(lg_node *const *)b)->sequence ? -1 : 1;
}

static int node_and_task(const void *node, const void *task) {
  uint64_t a = ((const lg_node *)node)->sequence, b = ((const lg_task *)task)->node->sequence;
  return (a > b) - (a < b);
}

lg_task *lg_task_of(const lg_pass *pass, const lg_node *node) {
  return bsearch(node, pass->tasks, pass->task_count, sizeof(lg_task), node_and_task);
}

static int count_outputs(const lg_node *node) { return node->op ? node->output_count : 1; }

// The pass and its arrays are one block.
static lg_pass *lay_out(const lg_walk *walk, int target_count) {
  size_t gradients = 0, destinations = 0;
  for (size_t i = 0; i < walk->count; i++) {
    gradients += count_outputs(walk->nodes[i]);
    destinations += walk->nodes[i]->input_count;
  }
  lg_pass *pass = lg_calloc(
      1, sizeof *pass + walk->count * sizeof(lg_task) + 2 * gradients * sizeof(void *) +
             (destinations + gradients) * sizeof(size_t) + target_count * sizeof(lg_target));
  if (!pass) return NULL;
  pass->tasks = (lg_task *)(pass + 1);
  pass->gradients = (lg_tensor **)(pass->tasks + walk->count);
  pass->slice_grads = (struct lg_slice_grads **)(pass->gradients + gradients);
  pass->destinations = (size_t *)(pass->slice_grads + gradients);
  pass->awaited = pass->destinations + destinations;
  pass->targets = (lg_target *)(pass->awaited + gradients);
  pass->task_count = pass->tasks_left = walk->count;
  pass->target_count = target_count;
  destinations = 0;
  for (size_t i = 0; i < walk->count; i++) {
    lg_node *node = lg_hold(walk->nodes[i]);
    node->place_in_walk = i;
    pass->tasks[i] = (lg_task){node,
                               pass->gradient_count,
                               destinations,
                               false,
                               !target_count && (node->history.leaf || (!node->op && node->hooks)),
                               false,
                               NULL};
    pass->gradient_count += count_outputs(node);
    destinations += node->input_count;
  }
  return pass;
}

static lg_task *task_at(const lg_pass *pass, const lg_walk *walk, lg_edge edge) {
  const lg_node *node = (const lg_node *)edge.node;
  return node && node->visited_by == walk->mark ? &pass->tasks[node->place_in_walk] : NULL;
}

static size_t destination_of(const lg_pass *pass, const lg_walk *walk, lg_edge edge) {
  const lg_task *task = task_at(pass, walk, edge);
  return task && (task->runs || task->is_target) ? task->first_gradient + edge.output : LG_NOWHERE;
}

static bool route(lg_pass *pass, const lg_walk *walk, lg_tensor *const *inputs) {
  for (int i = 0; i < pass->target_count; i++) {
    lg_task *task = task_at(pass, walk, inputs[i]->edge);
    if (task) task->is_target = true;
    pass->targets[i] = (lg_target){destination_of(pass, walk, inputs[i]->edge), lg_hold(inputs[i])};
  }
  for (lg_task *task = pass->tasks; task < pass->tasks + pass->task_count; task++) {
    size_t *destinations = pass->destinations + task->first_destination;
    for (int i = 0; i < task->node->input_count; i++) {
      destinations[i] = destination_of(pass, walk, task->node->edges[i]);
      if (destinations[i] == LG_NOWHERE) continue;
      task->runs = true;
      pass->awaited[destinations[i]]++;
    }
    if (task->runs && !lg_check_values(pass, task)) return false;
  }
  return true;
}

static lg_tensor *fit_seed(lg_operand *seed, const lg_tensor *output) {
  if (!seed || !lg_refresh(seed)) return NULL;
  if (lg_is_number(seed)) {
    if (lg_is_complex(output->dtype) && !lg_is_complex(seed->dtype))
      return LG_FAIL_NULL("a complex output needs a complex seed; or take its real, imag or abs");
    if (lg_numel(output) == 1)
      return lg_full(output->shape, output->ndim, seed, output->dtype, output->device);
    return LG_FAIL_NULL(
        "an output of shape %s needs a seed of that shape; or reduce it to one element",
        LG_SHAPE_TEXT(output));
  }
  if (!lg_same_shape(&seed->array, &output->array))
    return LG_FAIL_NULL("a seed of shape %s does not fit an output of shape %s",
                        LG_SHAPE_TEXT(seed), LG_SHAPE_TEXT(output));
  if (seed->device != output->device)
    return LG_FAIL_NULL("the seed is on %s and the output on %s", seed->device->name,
                        output->device->name);
  // Without create_graph, a seed that is passed straight through must not bring its own graph.
  return lg_cast(lg_is_recording() ? seed : lg_without_graph(seed), output->dtype);
}

static bool plant_seeds(lg_pass *pass, const lg_walk *walk, lg_tensor *const *outputs,
                        lg_operand *const *seeds, int count) {
  size_t mark = lg_pool_mark();
  bool was_recording = lg_swap_recording(pass->creates_graph), planted = true;
  for (int i = 0; planted && i < count; i++) {
    size_t place = destination_of(pass, walk, outputs[i]->edge);
    lg_tensor *seed = fit_seed(seeds[i], outputs[i]), *earlier = NULL;
    planted = seed && (place == LG_NOWHERE || lg_add_gradient(pass, place, seed, &earlier));
    lg_drop(earlier);
  }
  lg_swap_recording(was_recording);
  lg_pool_drain(mark);
  return planted;
}

static bool fail_across(const lg_level *level) {
  return lg_fail("cannot differentiate from inside %s through its arguments; use grad or vjp",
                 level->kind->name);
}

// An output may be recorded only below its level. It is then a constant to this level's variables.
static bool check_recorded(lg_tensor *const *tensors, int count, bool are_outputs) {
  const char *role = are_outputs ? "output" : "input";
  for (int i = 0; i < count; i++) {
    lg_tensor *x = tensors[i];
    if (!lg_check_tensor(x) || !lg_refresh(x) || (x->level && !lg_check_level(x->level)))
      return false;
    if (x->edge.node || (are_outputs && lg_requires_grad(x))) continue;
    if (lg_requires_grad(x)) return fail_across(x->level);
    if (count > 1) return lg_fail("%s %d does not require a gradient", role, i + 1);
    return lg_fail("the %s does not require a gradient", role);
  }
  return true;
}

// A level's tape does not reach the history of the tensors that were brought into it.
static bool check_reachable(lg_tensor *const *outputs, int count, uint64_t oldest) {
  for (int i = 0; i < count; i++)
    for (const lg_tensor *x = outputs[i]; x->level; x = x->inner)
      if (x->level->wraps_recorded && oldest < x->level->sequence) return fail_across(x->level);
  return true;
}

static bool check_request(lg_tensor *const *outputs, int output_count, int seed_count,
                          lg_tensor *const *inputs, int input_count) {
  const lg_level *transform = lg_current_context()->transform;
  for (int i = 0; !transform && i < output_count; i++)
    if (outputs[i] && outputs[i]->level && outputs[i]->level->begun_on)
      transform = outputs[i]->level;
  if (!input_count && transform)
    return lg_fail("cannot add to .grad inside %s; use grad", transform->kind->name);
  if (seed_count != output_count)
    return lg_fail("expected a seed for each of %d outputs, got %d", output_count, seed_count);
  return check_recorded(outputs, output_count, true) && check_recorded(inputs, input_count, false);
}

lg_pass *lg_pass_new(lg_tensor *const *outputs, int output_count, lg_operand *const *seeds,
                     int seed_count, lg_tensor *const *inputs, int input_count, int flags) {
  if (!check_request(outputs, output_count, seed_count, inputs, input_count)) return NULL;
  uint64_t oldest = input_count ? UINT64_MAX : 0;
  for (int i = 0; i < input_count; i++)
    if (lg_node_of(inputs[i])->sequence < oldest) oldest = lg_node_of(inputs[i])->sequence;
  if (!check_reachable(outputs, output_count, oldest)) return NULL;

  lg_walk walk;
  lg_pass *pass = NULL;
  if (lg_walk_tape(&walk, outputs, output_count, oldest)) {
    if (walk.count) qsort(walk.nodes, walk.count, sizeof(lg_node *), by_sequence);
    pass = lay_out(&walk, input_count);
  }
  free(walk.nodes);
  if (!pass) return NULL;
  pass->creates_graph = flags & LG_CREATE_GRAPH;
  pass->retains_graph = flags & (LG_CREATE_GRAPH | LG_RETAIN_GRAPH);
  if (route(pass, &walk, inputs) && LG_TELL_TRACER(note_pass, true, pass, outputs, output_count) &&
      plant_seeds(pass, &walk, outputs, seeds, output_count))
    return pass;
  lg_pass_free(pass);
  return NULL;
}

bool lg_pass_begin(void **owner, lg_tensor *const *outputs, int output_count,
                   lg_operand *const *seeds, int seed_count, lg_tensor *const *inputs,
                   int input_count, int flags) {
  return (*owner =
              lg_pass_new(outputs, output_count, seeds, seed_count, inputs, input_count, flags));
}

void lg_pass_end(void **owner) {
  if (!owner) return;
  lg_pass_free(*owner);
  *owner = NULL;
}
