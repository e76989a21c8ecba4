// Autograd history that crosses a trace's boundary. There are two cases. A traced backward pass may
// reach history from outside, and each call must then check that the gradients would be the same.
// Or the caller may differentiate the trace's outputs.
#include <stdlib.h>

#include "autodiff/pass.h"
#include "graph/graph.h"

static bool is_older(const lg_graph *graph, const lg_node *node) {
  return node && node->sequence < graph->level.sequence;
}

static bool is_older_op(const lg_graph *graph, lg_edge edge) {
  const lg_node *node = (const lg_node *)edge.node;
  return is_older(graph, node) && node->op;
}

// Returns whether any tensor that the pass differentiates by is a proxy.
static bool note_targets(lg_graph *graph, const lg_pass *pass) {
  bool has_proxy = false;
  for (int i = 0; i < pass->target_count; i++) {
    const lg_tensor *target = pass->targets[i].input;
    int index = lg_input_of(graph, target);
    if (is_older(graph, lg_node_of(target))) {
      graph->outer_targets++;
    } else if (index != LG_NONE) {
      graph->outer_targets += !graph->inputs.at[index].is_target;
      has_proxy = graph->inputs.at[index].is_target = true;
    }
  }
  return has_proxy;
}

bool lg_note_pass(lg_level *tracer, lg_pass *pass, lg_tensor *const *outputs, int count) {
  lg_graph *graph = (lg_graph *)tracer;
  if (!graph->is_tracing) return true;
  graph->has_pass = true;
  bool meets_older_op = false, retains_graph = pass->retains_graph;
  for (int i = 0; i < count; i++) meets_older_op |= is_older_op(graph, outputs[i]->edge);
  for (const lg_task *task = pass->tasks; task < pass->tasks + pass->task_count; task++) {
    lg_node *node = task->node;
    for (int i = 0; i < node->input_count; i++)
      meets_older_op |= is_older_op(graph, node->edges[i]);
    if (is_older(graph, node) && !node->hooks) {
      if (!LG_PUSH(graph->unhooked_nodes, node)) return false;
      lg_hold(node);
    }
    if (!task->runs || !is_older(graph, node) || node->values == LG_NO_VALUES) continue;
    if (!LG_PUSH(graph->older_nodes, node)) return false;
    lg_hold(node);
    // Only a real pass may free their values.
    graph->cannot_run |= !retains_graph;
    pass->retains_graph = true;
  }
  // Such an op may have read the tensor that a proxy stands for.
  bool has_proxy = note_targets(graph, pass);
  graph->cannot_run |= has_proxy && meets_older_op;
  return true;
}

static int newest_first(const void *a, const void *b) {
  return (*(lg_node *const *)a)->sequence > (*(lg_node *const *)b)->sequence ? -1 : 1;
}

// Whether a history whose saved values are partly freed has an outside leaf that no pass has
// reached.
static bool has_untouched_leaf(const lg_graph *graph, const lg_walk *walk) {
  enum { CLEAR, BEHIND_FREED };
  qsort(walk->nodes, walk->count, sizeof(lg_node *), newest_first);
  for (size_t i = 0; i < walk->count; i++) walk->nodes[i]->place_in_walk = CLEAR;
  for (size_t i = 0; i < walk->count; i++) {
    const lg_node *node = walk->nodes[i];
    bool blocks = node->values == LG_VALUES_FREED || node->place_in_walk == BEHIND_FREED;
    for (int k = 0; blocks && k < node->input_count; k++) {
      if (node->edges[k].node) ((lg_node *)node->edges[k].node)->place_in_walk = BEHIND_FREED;
    }
    if (blocks || node->op) continue;
    int index = lg_input_of(graph, node->history.leaf);
    const lg_input *input = index == LG_NONE ? NULL : &graph->inputs.at[index];
    if (input ? !input->sets_grad && input->grad_found == LG_GRAD_UNREAD : is_older(graph, node))
      return true;
  }
  return false;
}

bool lg_review_history(lg_graph *graph, lg_tensor *x, lg_output *output) {
  if (!x->edge.node || output->input != LG_NONE) return true;
  output->is_leaf = x->edge.node->leaf == x;
  output->has_history = !output->is_leaf;
  if (graph->is_differentiable) return true;
  lg_walk walk;
  bool ok = lg_walk_tape(&walk, &x, 1, 0), is_spent = false, reaches_outside = false;
  for (size_t i = 0; ok && i < walk.count; i++) {
    const lg_node *node = walk.nodes[i];
    is_spent |= node->values == LG_VALUES_FREED && !is_older(graph, node);
    int input = lg_input_of(graph, node->history.leaf);
    reaches_outside |= is_older(graph, node) || input != LG_NONE;
    output->reaches_proxy |= input != LG_NONE && graph->inputs.at[input].origin != LG_CAPTURED;
  }
  is_spent = is_spent && !has_untouched_leaf(graph, &walk);
  free(walk.nodes);
  if (is_spent) output->edge = (lg_edge){lg_hold(x->edge.node), x->edge.output};
  graph->is_differentiable = reaches_outside && !is_spent;
  return ok;
}

bool lg_give_spent_history(const lg_graph *graph, const lg_output *output, lg_tensor *const *inputs,
                           lg_tensor *y) {
  if (!output->edge.node || !output->reaches_proxy) {
    y->edge = (lg_edge){lg_hold(output->edge.node), output->edge.output};
    return true;
  }
  // The traced history ends at proxies, so a pass by the real arguments would find zeros.
  static lg_op whole_call = {.name = "a compiled function"};
  lg_call call = {&whole_call, NULL, inputs, &y, (int)graph->inputs.count, 1, NULL, NULL};
  lg_node *node = lg_record(&call, 0);
  if (node) lg_release_values(node, LG_VALUES_FREED);
  return node;
}

static bool has_its_values(const lg_node *node) {
  if (node->values != LG_VALUES_HELD) return false;
  for (int i = 0; i < node->input_count + node->output_count; i++) {
    const lg_saved *saved = &node->saved[i];
    if (lg_is_overwritten(saved)) return false;
  }
  return true;
}

bool lg_misses_hooks(const lg_graph *graph) {
  LG_EACH(node, graph->unhooked_nodes) {
    if ((*node)->hooks) return true;
  }
  return false;
}

bool lg_histories_hold(const lg_graph *graph, lg_tensor *const *inputs) {
  // A proxy has no hooks.
  for (int i = 0; graph->has_pass && i < graph->argument_count; i++)
    if (inputs[i]->edge.node && lg_node_of(inputs[i])->hooks && !graph->inputs.at[i].pinned)
      return false;
  LG_EACH(node, graph->older_nodes) {
    if (!has_its_values(*node)) return false;
  }
  // A proxy is a leaf, but the history of its tensor may lead to another target.
  for (size_t i = 0; graph->outer_targets && i < graph->inputs.count; i++) {
    const lg_input *input = &graph->inputs.at[i];
    bool has_other_target = graph->outer_targets > input->is_target;
    if (input->origin != LG_CAPTURED && has_other_target && !lg_has_no_history(inputs[i]))
      return false;
  }
  return true;
}
