// The reverse level: it lets a call through, and records it.
#include "autodiff/tape.h"

#include <string.h>

static bool has_float_output(const lg_call *call) {
  for (int i = 0; i < call->output_count; i++)
    if (lg_is_inexact(call->outputs[i]->dtype)) return true;
  return false;
}

static bool apply_and_record(lg_level *level, lg_call *call) {
  (void)level;
  if (call->op->flags & LG_OP_WRITES) return lg_record_write(call);
  return lg_apply_under_tape(call) &&
         (!has_float_output(call) || lg_record(call, call->op->params_size));
}

static const lg_level_kind reverse = {
    .name = "reverse mode", .apply = apply_and_record, .refresh = lg_record_view_again};

void lg_release_values(lg_node *node, lg_values state) {
  for (int i = 0; i < node->input_count + node->output_count; i++) {
    lg_drop(node->saved[i].tensor);
    node->saved[i].tensor = NULL;
  }
  node->values = state;
  if (state != LG_VALUES_FREED) return;
  lg_checkpoint_forget(node);
  // These closures may refer to the node's output, and finding such a cycle is slow.
  lg_drop(node->host_rule);
  lg_drop(node->hooks);
  node->host_rule = node->hooks = NULL;
}

static void destroy_node(lg_object *object) {
  lg_node *node = (lg_node *)object;
  lg_release_values(node, LG_VALUES_FREED);
  for (int i = 0; i < node->input_count; i++) lg_drop(node->edges[i].node);
  lg_drop(node->site);
  lg_drop(lg_held_by(node->op, node->params));
}

static lg_node *new_node(size_t extra_bytes) {
  lg_node *node = lg_object_new(sizeof *node + extra_bytes, destroy_node);
  if (node) {
    node->history.kind = &reverse;
    node->sequence = lg_next_sequence();
  }
  return node;
}

bool lg_make_leaf(lg_tensor *x) {
  lg_node *node = new_node(0);
  if (!node) return false;
  lg_untie_view(x);
  node->history.leaf = x;
  node->hooks = lg_hold(x->hooks);
  x->edge = (lg_edge){&node->history, 0};
  return true;
}

static lg_tensor *tensor_at(const lg_call *call, int slot) {
  return slot < call->input_count ? call->inputs[slot] : call->outputs[slot - call->input_count];
}

// A node, its arrays, its shapes and its parameters are one block.
static lg_node *node_for(const lg_call *call, size_t params_size) {
  int count = call->input_count + call->output_count;
  size_t dims = 0;
  for (int i = 0; i < count; i++) dims += tensor_at(call, i)->ndim;
  lg_node *node = new_node(call->input_count * sizeof(lg_edge) + dims * sizeof(int64_t) +
                           count * (sizeof(lg_type) + sizeof(lg_saved)) + params_size);
  if (!lg_pool_add(node)) return NULL;
  node->op = call->op;
  node->input_count = call->input_count;
  node->output_count = call->output_count;
  node->edges = (lg_edge *)(node + 1);
  node->types = (lg_type *)(node->edges + call->input_count);
  node->saved = (lg_saved *)(node->types + count);
  int64_t *sizes = (int64_t *)(node->saved + count);
  for (int i = 0; i < count; i++) {
    const lg_tensor *x = tensor_at(call, i);
    node->types[i] = (lg_type){sizes, x->device, x->ndim, x->dtype};
    for (int d = 0; d < x->ndim; d++) *sizes++ = x->shape[d];
  }
  node->params = params_size ? memcpy(sizes, call->params, params_size) : NULL;
  lg_hold(lg_held_by(node->op, node->params));
  return node;
}

static bool save_values(lg_node *node, const lg_call *call, lg_kept kept) {
  bool (*saves)(const void *, int) = call->op->saves;
  for (int i = 0; (kept || saves) && i < call->input_count + call->output_count; i++) {
    lg_tensor *x = tensor_at(call, i);
    if (!(saves ? saves(call->params, i) : lg_is_kept(kept, i, call->input_count))) continue;
    if (!lg_is_number(x)) node->values = LG_VALUES_HELD;
    node->saved[i].tensor = lg_hold(lg_is_number(x) ? x : lg_alias(x));
    if (!node->saved[i].tensor || !lg_note_saved(&node->saved[i])) return false;
  }
  return true;
}

lg_node *lg_save_tensors(const lg_call *call) {
  lg_node *node = node_for(call, 0);
  return node && save_values(node, call, ~(lg_kept)0) ? node : NULL;
}

lg_node *lg_record(const lg_call *call, size_t params_size) {
  lg_node *node = node_for(call, params_size);
  if (!node) return NULL;
  lg_kept kept = 0;
  for (int i = 0; i < call->input_count; i++) {
    node->edges[i] = call->inputs[i]->edge;
    if (lg_hold(node->edges[i].node)) kept |= lg_op_keeps(call->op, call->params, i);
  }
  lg_context *context = lg_current_context();
  node->site = lg_hold(context->site);
  if (!save_values(node, call, kept) || !lg_checkpoint_note(context->checkpoint, node)) return NULL;
  for (int i = 0; i < call->output_count; i++)
    if (lg_is_inexact(call->outputs[i]->dtype))
      call->outputs[i]->edge = (lg_edge){lg_hold(node), i};
  return node;
}

lg_tensor *lg_alias_with_edge(const lg_tensor *x, lg_edge edge) {
  lg_tensor *alias = lg_alias(x);
  if (alias && lg_is_inexact(alias->dtype))
    alias->edge = (lg_edge){lg_hold(edge.node), edge.output};
  return alias;
}

lg_tensor *lg_fit_gradient(lg_tensor *gradient, const lg_type *input) {
  if (!lg_is_complex(input->dtype)) gradient = lg_real(gradient);
  return lg_cast(lg_sum_to(gradient, input->shape, input->ndim), input->dtype);
}

static bool visit(lg_walk *walk, lg_history *history, uint64_t oldest) {
  lg_node *node = (lg_node *)history;
  if (!node || node->visited_by == walk->mark) return true;
  if (node->sequence < oldest) return walk->met_older = true;
  if (!lg_reserve(&walk->nodes, &walk->capacity, walk->count + 1, sizeof(lg_node *))) return false;
  node->visited_by = walk->mark;
  walk->nodes[walk->count++] = node;
  return true;
}

bool lg_walk_tape(lg_walk *walk, lg_tensor *const *tensors, int count, uint64_t oldest) {
  *walk = (lg_walk){.mark = lg_next_sequence()};
  for (int i = 0; i < count; i++)
    if (!visit(walk, tensors[i]->edge.node, oldest)) return false;
  for (size_t next = 0; next < walk->count; next++)
    for (int i = 0; i < walk->nodes[next]->input_count; i++)
      if (!visit(walk, walk->nodes[next]->edges[i].node, oldest)) return false;
  return true;
}
