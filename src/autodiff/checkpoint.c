// Activation checkpointing (Chen et al., 2016). A checkpoint's nodes stay on the tape but drop
// their saved values. The checkpoint is a dispatch target that writes an op log, and a backward
// pass that needs the values runs the log again. The user's Lua code runs only once.
#include <stdlib.h>

#include "autodiff/op_log.h"
#include "autodiff/tape.h"

typedef struct lg_checkpoint {
  lg_object object;
  lg_op_log op_log;
  // The nodes that saved values. The checkpoint holds them until it ends. After that they hold the
  // checkpoint, and each sets its entry to NULL when it is freed.
  lg_node **nodes;
  size_t count, capacity;
  struct lg_checkpoint *outer;  // held until the end
  // Set at the end. The log's sources become the saved values of this node, so that an enclosing
  // checkpoint can drop them in turn. `places` has each one's index in the log.
  lg_node *sources;
  size_t *places;
  bool was_traced;
} lg_checkpoint;

// ---- Logging

typedef struct listener {
  lg_level level;
  lg_checkpoint *checkpoint;
} listener;

static bool apply(lg_level *level, lg_call *call) {
  lg_checkpoint *checkpoint = ((listener *)level)->checkpoint;
  return checkpoint->sources ? lg_dispatch(level->below, call)
                             : lg_op_log_dispatch(&checkpoint->op_log, level->below, call);
}

static const lg_level_kind listening = {.name = "checkpoint", .apply = apply};

static void destroy_listener(lg_object *object) {
  lg_drop(((listener *)object)->checkpoint);
  lg_level_destroy(object);
}

static void destroy(lg_object *object) {
  lg_checkpoint *checkpoint = (lg_checkpoint *)object;
  for (size_t i = 0; !checkpoint->sources && i < checkpoint->count; i++)
    lg_drop(checkpoint->nodes[i]);
  free(checkpoint->nodes);
  free(checkpoint->places);
  lg_op_log_free(&checkpoint->op_log);
  lg_drop(checkpoint->outer);
  lg_drop(checkpoint->sources);
}

bool lg_context_begin_checkpoint(lg_context *context) {
  lg_checkpoint *checkpoint = lg_object_new(sizeof *checkpoint, destroy);
  lg_level *level =
      checkpoint ? lg_begin_level(context, &context->dispatch_target, &listening, sizeof(listener))
                 : NULL;
  if (!level) {
    lg_drop(checkpoint);
    return false;
  }
  level->object.destroy = destroy_listener;
  ((listener *)level)->checkpoint = lg_hold(checkpoint);
  checkpoint->op_log.began = level->sequence;
  checkpoint->was_traced = context->tracer;
  checkpoint->outer = context->checkpoint;
  context->checkpoint = checkpoint;
  return true;
}

bool lg_checkpoint_note(lg_checkpoint *checkpoint, lg_node *node) {
  if (!checkpoint || checkpoint->sources || node->values != LG_VALUES_HELD) return true;
  if (!lg_reserve(&checkpoint->nodes, &checkpoint->capacity, checkpoint->count + 1,
                  sizeof(lg_node *)))
    return false;
  checkpoint->nodes[checkpoint->count++] = lg_hold(node);
  return true;
}

// ---- Stubs. A stub has a saved value's levels and edges, but no storage. The `offset` of each
// plain tensor in it is the index of an entry in the op log.

typedef lg_tensor *(*replacer)(lg_op_log *op_log, lg_tensor *plain);

static lg_tensor *replace_plain(lg_op_log *op_log, lg_tensor *x, replacer replace) {
  lg_tensor *y;
  if (x->inner) {
    lg_tensor *inner = replace_plain(op_log, x->inner, replace);
    lg_tensor *tangent = x->tangent ? replace_plain(op_log, x->tangent, replace) : NULL;
    y = inner && !tangent == !x->tangent ? lg_blank_tensor() : NULL;
    if (y) lg_wrap(y, x->level, inner, tangent);
  } else {
    y = replace(op_log, x);
  }
  if (y) y->edge = (lg_edge){lg_hold(x->edge.node), x->edge.output};
  return y;
}

static lg_tensor *stub_of(lg_op_log *op_log, lg_tensor *x) {
  size_t place;
  lg_tensor *stub = lg_op_log_find(op_log, x, &place) ? lg_blank_tensor() : NULL;
  if (!stub) return NULL;
  stub->array = x->array;
  stub->data = NULL;
  stub->offset = (int64_t)place;
  return stub;
}

static lg_tensor *filled(lg_op_log *op_log, lg_tensor *stub) {
  return lg_alias(op_log->entries[stub->offset].tensor);
}

static void want(lg_op_log *op_log, const lg_tensor *stub) {
  if (!stub) return;
  if (!stub->inner) op_log->entries[stub->offset].last_use = LG_WANTED;
  want(op_log, stub->inner);
  want(op_log, stub->tangent);
}

#define EACH_SAVED(each, node)         \
  for (lg_saved *each = (node)->saved; \
       each < (node)->saved + (node)->input_count + (node)->output_count; each++)

// Turns a saved value into its stub, or a stub into its value, from `from` into `to`.
static bool translate(lg_op_log *op_log, lg_tensor *from, lg_tensor **to, replacer replace) {
  size_t mark = lg_pool_mark();
  lg_drop(*to);
  *to = from ? lg_hold(replace_plain(op_log, from, replace)) : NULL;
  lg_pool_drain(mark);
  return !from || *to;
}

// ---- Ending

// A node whose saved value has been overwritten keeps it, so that a backward pass reports the
// error.
static bool can_give_up(const lg_node *node) {
  EACH_SAVED(saved, node) {
    if (lg_is_overwritten(saved)) return false;
  }
  return node->values == LG_VALUES_HELD;
}

static bool stub_nodes(lg_checkpoint *checkpoint) {
  for (size_t i = 0; i < checkpoint->count; i++) {
    lg_node *node = checkpoint->nodes[i];
    if (!can_give_up(node)) continue;
    EACH_SAVED(saved, node) {
      if (!translate(&checkpoint->op_log, saved->tensor, &saved->stub, stub_of)) return false;
      want(&checkpoint->op_log, saved->stub);
    }
  }
  return true;
}

static lg_node *save_sources(lg_checkpoint *checkpoint) {
  static lg_op op = {.name = "checkpoint"};
  lg_op_log *op_log = &checkpoint->op_log;
  lg_op_log_plan(op_log);
  free(checkpoint->places);
  checkpoint->places = lg_calloc(op_log->count + 1, sizeof(size_t));
  lg_tensor **sources = lg_scratch(op_log->count, sizeof(lg_tensor *));
  if (!sources || !checkpoint->places) return NULL;
  int count = 0;
  for (size_t i = 0; i < op_log->count; i++) {
    if (!op_log->entries[i].is_source || op_log->entries[i].last_use == LG_UNUSED) continue;
    checkpoint->places[count] = i;
    sources[count++] = op_log->entries[i].tensor;
  }
  lg_node *node = lg_save_tensors(&(lg_call){.op = &op, .inputs = sources, .input_count = count});
  return node && lg_checkpoint_note(checkpoint->outer, node) ? node : NULL;
}

bool lg_context_end_checkpoint(lg_context *context) {
  lg_checkpoint *checkpoint = context->checkpoint;
  if (!checkpoint || checkpoint->sources) return lg_fail("no checkpoint was begun");
  lg_op_log_review(&checkpoint->op_log);
  size_t mark = lg_pool_mark();
  if (stub_nodes(checkpoint)) checkpoint->sources = lg_hold(save_sources(checkpoint));
  lg_pool_drain(mark);
  if (!checkpoint->sources) return false;
  for (size_t i = 0; i < checkpoint->count; i++) {
    lg_node *node = checkpoint->nodes[i];
    if (can_give_up(node)) {
      lg_release_values(node, LG_VALUES_TO_RECOMPUTE);
      node->checkpoint = lg_hold(checkpoint);
      node->place_in_checkpoint = i;
    } else {
      checkpoint->nodes[i] = NULL;
    }
    lg_drop(node);
  }
  lg_op_log_clear(&checkpoint->op_log);
  lg_drop(checkpoint->outer);
  checkpoint->outer = NULL;
  return true;
}

void lg_checkpoint_forget(lg_node *node) {
  EACH_SAVED(saved, node) {
    lg_drop(saved->stub);
    saved->stub = NULL;
  }
  if (!node->checkpoint) return;
  node->checkpoint->nodes[node->place_in_checkpoint] = NULL;
  lg_drop(node->checkpoint);
  node->checkpoint = NULL;
}

// ---- Recomputing

static bool is_waiting(const lg_node *node) {
  return node && node->values == LG_VALUES_TO_RECOMPUTE;
}

static bool fetch_sources(lg_checkpoint *checkpoint) {
  lg_node *sources = checkpoint->sources;
  if (is_waiting(sources) && !lg_recompute(sources->checkpoint)) return false;
  for (int i = 0; i < sources->input_count; i++) {
    const lg_saved *saved = &sources->saved[i];
    lg_log_entry *source = &checkpoint->op_log.entries[checkpoint->places[i]];
    if (source->last_use == LG_UNUSED) continue;
    if (lg_is_overwritten(saved))
      return lg_fail("a tensor of shape %s that a checkpoint reads has been overwritten",
                     LG_SHAPE_TEXT(saved->tensor));
    source->tensor = lg_hold(saved->tensor);
  }
  if (sources->checkpoint) lg_release_values(sources, LG_VALUES_TO_RECOMPUTE);
  return true;
}

static bool fill_nodes(lg_checkpoint *checkpoint) {
  for (size_t i = 0; i < checkpoint->count; i++) {
    lg_node *node = checkpoint->nodes[i];
    if (!is_waiting(node)) continue;
    EACH_SAVED(saved, node) {
      if (!translate(&checkpoint->op_log, saved->stub, &saved->tensor, filled)) return false;
      if (saved->tensor && !lg_note_saved(saved)) return false;
    }
    node->values = LG_VALUES_HELD;
  }
  return true;
}

bool lg_recompute(lg_checkpoint *checkpoint) {
  lg_op_log *op_log = &checkpoint->op_log;
  for (size_t i = 0; i < checkpoint->count; i++) {
    if (!is_waiting(checkpoint->nodes[i])) continue;
    EACH_SAVED(saved, checkpoint->nodes[i]) want(op_log, saved->stub);
  }
  lg_op_log_plan(op_log);

  // The logged ops take plain tensors, and nodes outside a trace must not get traced values.
  lg_context *context = lg_current_context(), before = *context;
  context->transform = NULL;
  context->checkpoint = checkpoint;
  context->in_backward = false;
  if (context->tracer && !checkpoint->was_traced) context->dispatch_target = context->tracer = NULL;
  bool done = fetch_sources(checkpoint) && lg_op_log_run(op_log) && fill_nodes(checkpoint);
  *context = before;
  lg_op_log_clear(op_log);
  return done;
}
