// The tape as users are shown it.
#include <string.h>

#include "autodiff/tape.h"

// A reduction ends in a reshape that drops its dimensions, which the user never asked for.
static const lg_node *as_called(lg_edge edge) {
  const lg_node *node = (const lg_node *)edge.node;
  if (!node || !node->op || strcmp(node->op->name, "reshape") != 0) return node;
  const lg_node *input = (const lg_node *)node->edges[0].node;
  bool ends_reduction = input && input->op && strcmp(input->op->name, "reduce") == 0 &&
                        node->types[1].ndim < node->types[0].ndim;
  return ends_reduction ? input : node;
}

const char *lg_made_by(const lg_tensor *x) {
  lg_refresh((lg_tensor *)x);
  return x->edge.node ? lg_tape_label(as_called(x->edge)) : NULL;
}

void lg_tape_edge_of(const lg_tensor *x, lg_tape_edge *edge) {
  lg_refresh((lg_tensor *)x);
  *edge = (lg_tape_edge){as_called(x->edge), x->shape, x->ndim, x->dtype, false};
}

const char *lg_tape_label(const void *node) {
  const lg_node *recorded = node;
  return recorded->op ? lg_op_label(recorded->op, recorded->params) : NULL;
}

int lg_tape_inputs(const void *node) { return ((const lg_node *)node)->input_count; }

void lg_tape_input(const void *node, int64_t position, lg_tape_edge *edge) {
  const lg_node *recorded = node;
  const lg_type *type = &recorded->types[position - 1];
  *edge = (lg_tape_edge){as_called(recorded->edges[position - 1]), type->shape, type->ndim,
                         type->dtype, !type->device};
}
