// Hooks on gradients, and the cycles that Lua's callbacks can form, for the Lua package. The
// conventions are binding.h's.
#pragma once

#include "binding.h"

// The node that made a tensor may hold one id. A pass stops with LG_PASS_NEEDS_RULE and asks about
// it once the gradients of all the node's outputs are complete. This gives the id, or 0.
int64_t lg_hooks_of(lg_tensor *x);
bool lg_set_hooks(lg_tensor *x, int64_t id);
// Which of its node's outputs `x` is, from 1.
int64_t lg_output_position(const lg_tensor *x);
// Whether a trace that is being made would change something outside it by giving `x` a hook.
bool lg_is_outside_trace(lg_tensor *x);
// Whether `x` may be given a hook now.
bool lg_is_hookable(lg_tensor *x);
// Aliases that are the outputs of one node, which passes their gradients on.
bool lg_pass_through(lg_tensor *const *tensors, int count, lg_tensor **results);

// At that stop. A gradient shares its memory with no other, so a hook may write to it.
bool lg_pass_has_hooked_gradient(const lg_pass *pass, int64_t output);
lg_tensor *lg_pass_hooked_gradient(lg_pass *pass, int64_t output);
bool lg_pass_set_hooked_gradient(lg_pass *pass, int64_t output, lg_tensor *gradient);
// Whether the node is a leaf whose `.grad` the pass will add to.
bool lg_pass_has_hooked_leaf(const lg_pass *pass);
lg_tensor *lg_pass_hooked_leaf(const lg_pass *pass);
bool lg_pass_answer_hooks(lg_pass *pass);

// The ids that would be released if one reference to each of `tensors` were. The list ends with 0,
// and belongs to the pool.
const int64_t *lg_ids_held_only_by(lg_tensor *const *tensors, int count);
