// The ops that hold a subgraph. Each has one input and one output for each slot of its body.
//
//   call    runs the body once.
//   when    runs it if input 0 is true, and otherwise gives zeros.
//   scan    runs it `length` times. The inputs are carries, xs and constants; the outputs are
//           carries and ys. Both xs and ys have a first dimension of `length`.
//   while   runs it for as long as carry 0 is true. Carry 1 counts the steps from 0.
#pragma once

#include "graph/subgraph/subgraph.h"

typedef struct lg_control {
  lg_subgraph *body;  // first, for LG_OP_HOLDS
  lg_op *op;
  int64_t length;
  int32_t carry_count, xs_count;
  int32_t reverse, saving;
} lg_control;

extern lg_op lg_call_op, lg_when_op, lg_scan_op, lg_while_op;

// Gives the outputs, or NULL.
lg_tensor **lg_apply_control(const lg_control *control, lg_tensor *const *inputs);

static inline bool lg_is_stacked(const lg_control *c, int slot) {
  if (slot < c->body->input_count)
    return slot >= c->carry_count && slot < c->carry_count + c->xs_count;
  return c->op == &lg_scan_op && slot >= c->body->input_count + c->carry_count;
}

// ---- The rules that they share, in rules.c

#define LG_CONTROL_RULES                                                              \
  .params_size = sizeof(lg_control), .flags = LG_OP_HOLDS, .infer = lg_infer_control, \
  .takes_complex = true, .tangent = lg_control_tangent
#define LG_RESIDUAL_RULES \
  .can_record = lg_has_residuals, .composite = lg_apply_with_residuals, .saves = lg_saves_residual

bool lg_infer_control(lg_call *call);
void lg_control_tangent(const lg_rule *rule, lg_tensor **tangents);
bool lg_batch_control(const lg_batch *batch);
bool lg_has_residuals(const lg_call *call);
bool lg_apply_with_residuals(const lg_call *call);
bool lg_saves_residual(const void *params, int slot);

// Marks the wanted inputs and the outputs that have seeds, with room for one more slot.
bool *lg_slots_of_rule(const lg_rule *rule);
// Appends what lg_backward_of takes after its seeds.
int lg_list_saved(const lg_rule *rule, lg_tensor **list);
// Hands out one gradient for each marked input.
void lg_give_gradients(const lg_rule *rule, const bool *marked, lg_tensor *const *found,
                       lg_tensor **gradients);

// ---- Parts of single ops

bool lg_run_loop(const lg_launch *launch);
// The gradient of a scan, in scan_gradient.c.
void lg_scan_gradient(const lg_rule *rule, lg_tensor **gradients);
// Applies a scan, with what need not wait for the carry done before the loop, in hoist.c.
lg_tensor **lg_apply_hoisted(const lg_control *scan, lg_tensor *const *inputs);
// Whether any of a batch of predicates is true.
lg_tensor *lg_any_of(lg_tensor *predicates);
// lg_where, for a batch of predicates and a batch of values, or for one of each.
lg_tensor *lg_choose(lg_tensor *predicate, lg_tensor *on_true, lg_tensor *on_false);
bool lg_read_predicate(const lg_array *predicate, const char *data, bool *is_true);
