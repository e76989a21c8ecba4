// The parts of `grad`. It needs no level of its own: each call differentiates by fresh variables,
// so nested calls have no perturbation confusion.
#include <stdlib.h>

#include "autodiff/tape.h"
#include "core/tracer.h"

static void pass_on(const lg_rule *rule, lg_tensor **gradients) {
  for (int i = 0; i < rule->input_count; i++)
    gradients[i] = rule->seeds[i] ? rule->seeds[i] : &lg_no_gradient;
}

lg_op lg_variable_op = {.name = "variable", .gradient = pass_on};

lg_tensor *lg_variable(lg_tensor *x) {
  if (!lg_check_inexact(x = lg_lift(x))) return NULL;
  lg_tensor *variable = lg_lasting_alias(x);
  lg_call call = {.op = &lg_variable_op,
                  .inputs = &x,
                  .outputs = &variable,
                  .input_count = 1,
                  .output_count = 1};
  return variable && lg_record(&call, 0) ? variable : NULL;
}

bool lg_depends_beyond(const lg_tensor *x, const lg_tensor *variable) {
  if (!x || !variable) return false;
  if (!lg_refresh((lg_tensor *)x)) return true;
  if (!variable->edge.node) return lg_requires_grad(x);
  lg_walk walk;
  // Keeping a graph that was not needed is harmless, so on a failure this returns true.
  bool depends = !lg_walk_tape(&walk, (lg_tensor *const *)&x, 1, lg_node_of(variable)->sequence) ||
                 walk.met_older;
  for (size_t i = 0; !depends && i < walk.count; i++) depends = !walk.nodes[i]->op;
  free(walk.nodes);
  return depends || lg_depends_beyond(x->inner, variable) ||
         lg_depends_beyond(x->tangent, variable);
}

static bool strip(lg_tensor **part) {
  if (!*part || !lg_requires_grad(*part)) return true;
  lg_tensor *stripped = lg_hold(lg_without_graph(*part));
  lg_drop(*part);
  return (*part = stripped);
}

lg_tensor *lg_without_graph(lg_tensor *x) {
  lg_tensor *alias = lg_lasting_alias(x);
  if (alias && alias->storage && !LG_TELL_TRACER(note_cut, true, alias)) return NULL;
  // A checkpoint's op log does not note this cut, but a graph's replay needs it.
  if (alias && lg_current_context()->tracer) alias->stamp = 0;
  return alias && strip(&alias->inner) && strip(&alias->tangent) ? alias : NULL;
}
