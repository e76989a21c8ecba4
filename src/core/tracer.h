// What a tracer must be told besides ops. The kind of a context's `tracer` is one of these.
#pragma once

#include "core/tensor.h"

typedef struct lg_tracer_kind {
  lg_level_kind level;
  // `alias` has the elements of `x`, a plain tensor.
  bool (*note_alias)(lg_level *tracer, const lg_tensor *x, lg_tensor *alias);
  // A new alias is to have no history, whatever history the elements have in a later call.
  bool (*note_cut)(lg_level *tracer, lg_tensor *alias);
  // Whether `x` requires a gradient is about to change.
  bool (*note_leaf)(lg_level *tracer, lg_tensor *x);
  // Where the traced function's view of `x->grad` is kept, until the next call to the tracer.
  lg_tensor **(*find_grad)(lg_level *tracer, lg_tensor *x, bool replaces);
  // `copy` was gathered from `base` at `positions` along `dim`, and is to act as a view of it.
  bool (*note_window)(lg_level *tracer, lg_tensor *copy, lg_tensor *base, int64_t dim,
                      lg_tensor *positions);
  // A backward pass from `outputs` has been planned, and has not begun.
  bool (*note_pass)(lg_level *tracer, lg_pass *pass, lg_tensor *const *outputs, int count);
} lg_tracer_kind;

// Calls a hook of the tracer in force, or gives `otherwise`.
#define LG_TELL_TRACER(hook, otherwise, ...)                                                     \
  __extension__({                                                                                \
    lg_level *tracer_ = lg_current_context()->tracer;                                            \
    tracer_ ? ((const lg_tracer_kind *)tracer_->kind)->hook(tracer_, __VA_ARGS__) : (otherwise); \
  })
