// What a tracer must be told besides ops. The kind of a context's `tracer` is one of these.
#pragma once

#include "core/tensor.h"

typedef struct lg_tracer_kind {
  lg_level_kind level;
  // `alias` has the elements of `x`, a plain tensor.
  bool (*note_alias)(lg_level *tracer, const lg_tensor *x, lg_tensor *alias);
  // A new alias must have no autograd history, even if the elements have one in a later call.
  bool (*note_cut)(lg_level *tracer, lg_tensor *alias);
  // Whether `x` requires a gradient is about to change.
  bool (*note_leaf)(lg_level *tracer, lg_tensor *x);
  // Where the traced function's view of `x->grad` is kept, until the next call to the tracer.
  lg_tensor **(*find_grad)(lg_level *tracer, lg_tensor *x, bool replaces);
  // `copy` was gathered from `base` at `positions` along `dim`, and is to act as a view of it.
  bool (*note_dynamic_slice)(lg_level *tracer, lg_tensor *copy, lg_tensor *base, int64_t dim,
                             lg_tensor *positions);
  // A write is about to give `base` a new history. False if the graph could not do the same.
  bool (*follows_write)(lg_level *tracer, lg_tensor *base);
  // A backward pass from `outputs` has been planned, and has not begun.
  bool (*note_pass)(lg_level *tracer, lg_pass *pass, lg_tensor *const *outputs, int count);
  // Around the ops that compute a call with LG_OP_OWN_RULES, which a replay must apply as one.
  size_t (*begin_composite)(lg_level *tracer, const struct lg_call *call);
  bool (*end_composite)(lg_level *tracer, const struct lg_call *call, size_t begun);
  // The plain tensor that stands for `x`, which lg_is_lifted.
  lg_tensor *(*lift)(lg_level *tracer, lg_tensor *x);
} lg_tracer_kind;

// Calls a hook of the tracer in force, or gives `otherwise`.
#define LG_TELL_TRACER(hook, otherwise, ...)                                                     \
  __extension__({                                                                                \
    lg_level *tracer_ = lg_current_context()->tracer;                                            \
    tracer_ ? ((const lg_tracer_kind *)tracer_->kind)->hook(tracer_, __VA_ARGS__) : (otherwise); \
  })

// The body of a loop or a branch is traced on plain tensors alone. Those that it closes over and
// that belong to a transform around it become its inputs, under proxies.
static inline bool lg_is_lifted(const lg_level *level) {
  const lg_level *tracer = level ? lg_current_context()->tracer : NULL;
  return tracer && tracer->lifts && level->sequence < tracer->sequence;
}
static inline lg_tensor *lg_lift(lg_tensor *x) {
  return x && lg_is_lifted(x->level) ? LG_TELL_TRACER(lift, x, x) : x;
}
