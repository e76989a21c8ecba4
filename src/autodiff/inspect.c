// The tape as the binding sees it, to draw it.
#include "autodiff/tape.h"

void lg_tape_edge_of(const lg_tensor *x, lg_tape_edge *edge) {
  *edge = (lg_tape_edge){x->edge.node, x->shape, x->ndim, x->dtype, false};
}

const char *lg_tape_label(const void *node) {
  const lg_node *recorded = node;
  if (!recorded->op) return NULL;
  const char *label = lg_op_label(recorded->op, recorded->params);
  return label ? label : recorded->op->name;
}

int lg_tape_inputs(const void *node) { return ((const lg_node *)node)->input_count; }

void lg_tape_input(const void *node, int64_t position, lg_tape_edge *edge) {
  const lg_node *recorded = node;
  const lg_type *type = &recorded->types[position - 1];
  *edge = (lg_tape_edge){recorded->edges[position - 1].node, type->shape, type->ndim, type->dtype,
                         !type->device};
}
