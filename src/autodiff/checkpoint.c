// A checkpoint's nodes stay on the tape but give up their saved values. To get them back, the host
// repeats its calls, and each node takes the values of its twin.
#include <stdlib.h>
#include <string.h>

#include "autodiff/tape.h"
#include "ops/watcher.h"

// What a run read that its nodes do not show, and that a repeat must read too.
typedef struct reads {
  uint64_t numbers, keys;  // digests of the recorded ops' numbers, and of the random draws
  // The last write to any tensor that it read, and the last that came before the run.
  uint64_t last_write, last_earlier_write;
} reads;

typedef struct lg_checkpoint {
  lg_watcher watcher;
  // Those that saved values. They are held until the end; from then on they hold the checkpoint,
  // and leave NULL here when they go.
  lg_node **nodes;
  size_t count, capacity;
  uint64_t began;          // a sequence number
  reads so_far, by_nodes;  // the second stops at the last of `nodes`
  lg_hosted *host;         // set at the end
} lg_checkpoint;

static void destroy(lg_object *object) {
  lg_checkpoint *checkpoint = (lg_checkpoint *)object;
  for (size_t i = 0; !checkpoint->host && i < checkpoint->count; i++) lg_drop(checkpoint->nodes[i]);
  free(checkpoint->nodes);
  lg_drop(checkpoint->host);
}

static void digest_numbers(uint64_t *digest, const lg_call *call) {
  for (int i = 0; i < call->input_count; i++) {
    if (!lg_is_number(call->inputs[i])) continue;
    *digest = (*digest ^ (uint64_t)call->inputs[i]->number.integer) * 0x9e3779b97f4a7c15U;
    *digest ^= *digest >> 32;
  }
}

static void note_read(lg_checkpoint *checkpoint, const lg_tensor *x) {
  for (; x->inner; x = x->inner)
    if (x->tangent) note_read(checkpoint, x->tangent);
  uint64_t written = x->storage ? x->storage->version : 0;
  reads *seen = &checkpoint->so_far;
  if (written > seen->last_write) seen->last_write = written;
  if (written > seen->last_earlier_write && written < checkpoint->began)
    seen->last_earlier_write = written;
}

static bool is_target(const lg_call *call, const lg_tensor *x) {
  for (int i = 0; call->op->flags & LG_OP_WRITES && i < call->output_count; i++)
    if (lg_innermost(call->outputs[i])->storage == lg_innermost(x)->storage) return true;
  return false;
}

// State that is updated in place, or under no_grad, may change between the runs.
static void see(lg_watcher *watcher, const lg_call *call) {
  lg_checkpoint *checkpoint = (lg_checkpoint *)watcher;
  if (call->op->flags & LG_OP_RANDOM) digest_numbers(&checkpoint->so_far.keys, call);
  if (call->op->view || !lg_is_recording()) return;
  for (int i = 0; i < call->input_count; i++)
    if (!is_target(call, call->inputs[i])) note_read(checkpoint, call->inputs[i]);
}

bool lg_context_begin_checkpoint(lg_context *context) {
  lg_checkpoint *checkpoint = lg_object_new(sizeof *checkpoint, destroy);
  if (!checkpoint) return false;
  checkpoint->watcher.see = see;
  checkpoint->began = lg_next_sequence();
  lg_drop(context->checkpoint);
  context->checkpoint = checkpoint;
  return true;
}

bool lg_checkpoint_note(lg_checkpoint *checkpoint, lg_node *node, const lg_call *call) {
  if (checkpoint->host) return true;
  for (int i = 0; i < call->input_count; i++) note_read(checkpoint, call->inputs[i]);
  digest_numbers(&checkpoint->so_far.numbers, call);
  if (node->values != LG_VALUES_HELD) return true;
  checkpoint->by_nodes = checkpoint->so_far;
  if (!lg_reserve(&checkpoint->nodes, &checkpoint->capacity, checkpoint->count + 1,
                  sizeof(lg_node *)))
    return false;
  checkpoint->nodes[checkpoint->count++] = lg_hold(node);
  return true;
}

static lg_checkpoint *open_checkpoint(const lg_context *context) {
  lg_checkpoint *checkpoint = context->checkpoint;
  return checkpoint && !checkpoint->host ? checkpoint : LG_FAIL_NULL("no checkpoint was begun");
}

bool lg_context_end_checkpoint(lg_context *context, int64_t id) {
  lg_checkpoint *checkpoint = open_checkpoint(context);
  if (!checkpoint || !(checkpoint->host = lg_hosted_new())) return false;
  lg_hosted_adopt(checkpoint->host, id);
  for (size_t i = 0; i < checkpoint->count; i++) {
    lg_node *node = checkpoint->nodes[i];
    if (node->values == LG_VALUES_HELD) {
      lg_release_values(node, LG_VALUES_TO_RECOMPUTE);
      node->checkpoint = lg_hold(checkpoint);
      node->place_in_checkpoint = i;
    } else {
      checkpoint->nodes[i] = NULL;
    }
    lg_drop(node);
  }
  lg_drop(checkpoint);
  context->checkpoint = NULL;
  return true;
}

void lg_checkpoint_forget(lg_node *node) {
  if (!node->checkpoint) return;
  node->checkpoint->nodes[node->place_in_checkpoint] = NULL;
  lg_drop(node->checkpoint);
  node->checkpoint = NULL;
}

int64_t lg_checkpoint_id(const lg_checkpoint *checkpoint) { return checkpoint->host->id; }

static bool are_twins(const lg_node *a, const lg_node *b) {
  if (a->op != b->op || a->input_count != b->input_count || a->output_count != b->output_count ||
      b->values != LG_VALUES_HELD ||
      (a->op->params_size && memcmp(a->params, b->params, a->op->params_size) != 0))
    return false;
  for (int i = 0; i < a->input_count + a->output_count; i++) {
    const lg_type *x = &a->types[i], *y = &b->types[i];
    if (x->dtype != y->dtype || x->device != y->device || x->ndim != y->ndim ||
        memcmp(x->shape, y->shape, x->ndim * sizeof *x->shape) != 0 ||
        (i < a->input_count && !a->edges[i].node != !b->edges[i].node))
      return false;
  }
  return true;
}

bool lg_checkpoint_refill(lg_checkpoint *checkpoint, const lg_context *context) {
  const lg_checkpoint *again = open_checkpoint(context);
  if (!again) return false;
  bool same = again->count == checkpoint->count;
  for (size_t i = 0; same && i < checkpoint->count; i++)
    same = !checkpoint->nodes[i] || are_twins(checkpoint->nodes[i], again->nodes[i]);
  if (!same) return lg_fail("a checkpointed function called other ops when it was recomputed");
  if (again->by_nodes.last_earlier_write > checkpoint->by_nodes.last_write)
    return lg_fail("a tensor that a checkpointed function reads has been overwritten");
  if (again->by_nodes.numbers != checkpoint->by_nodes.numbers)
    return lg_fail("a number that a checkpointed function uses has changed; make it an argument");
  if (again->by_nodes.keys != checkpoint->by_nodes.keys)
    return lg_fail("other code drew random numbers in the middle of a checkpointed function");
  for (size_t i = 0; i < checkpoint->count; i++) {
    lg_node *node = checkpoint->nodes[i];
    if (!node || node->values != LG_VALUES_TO_RECOMPUTE) continue;
    for (int slot = 0; slot < node->input_count + node->output_count; slot++) {
      node->saved[slot] = again->nodes[i]->saved[slot];
      lg_hold(node->saved[slot].tensor);
    }
    node->values = LG_VALUES_HELD;
  }
  // The host's dead handles would keep the twins' values until it next collects.
  for (size_t i = 0; i < again->count; i++) lg_release_values(again->nodes[i], LG_VALUES_FREED);
  return true;
}
