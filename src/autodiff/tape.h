// The tape: a node for each recorded op, with edges to the nodes of its inputs.
#pragma once

#include "ops/ops.h"

// A saved value, like PyTorch's SavedVariable. It is an alias with no edge, so that a node never
// holds the tensor that holds it.
typedef struct lg_saved {
  lg_tensor *tensor;
  uint64_t version;
  uint64_t foreign_state;  // a checksum of shared memory, or else its storage's `foreign_writes`
  bool has_checksum;
  lg_tensor *stub;  // what a checkpoint needs to recompute it
} lg_saved;

// Records the state of `saved->tensor`, for lg_is_overwritten.
bool lg_note_saved(lg_saved *saved);
bool lg_is_overwritten(const lg_saved *saved);
// Between these, another library may write to the storage of `x`.
bool lg_note_lent(const lg_tensor *x);
void lg_note_returned(const lg_tensor *x);

typedef enum lg_values {
  LG_NO_VALUES,  // the rule needs none, or numbers only
  LG_VALUES_HELD,
  LG_VALUES_FREED,
  LG_VALUES_TO_RECOMPUTE
} lg_values;

typedef struct lg_node {
  lg_history history;
  const lg_op *op;  // NULL for a leaf
  const void *params;
  uint64_t sequence;
  int input_count, output_count;
  lg_edge *edges;
  // The inputs', and then the outputs'.
  lg_type *types;
  lg_saved *saved;
  lg_values values;
  lg_lua_ref *host_rule, *hooks;
  lg_string *site;
  struct lg_checkpoint *checkpoint;
  size_t place_in_checkpoint;
  // Scratch fields for one walk of the tape at a time. A walk never stops halfway.
  uint64_t visited_by;
  size_t place_in_walk;
} lg_node;

static inline lg_node *lg_node_of(const lg_tensor *x) { return (lg_node *)x->edge.node; }

// Records a finished call, and gives its float outputs their edges. NULL on failure.
lg_node *lg_record(const lg_call *call, size_t params_size);
// A node that no tensor depends on, and that saves all of the call's tensors. It is the pool's.
lg_node *lg_save_tensors(const lg_call *call);
// Makes `x`, which has no edge, a leaf.
bool lg_make_leaf(lg_tensor *x);
// A new tensor for the elements of `x`, with that edge.
lg_tensor *lg_alias_with_edge(const lg_tensor *x, lg_edge edge);
void lg_release_values(lg_node *node, lg_values state);
// Sums a rule's gradient back to the shape of its input, in its dtype.
lg_tensor *lg_fit_gradient(lg_tensor *gradient, const lg_type *input);

typedef struct lg_walk {
  lg_node **nodes;
  size_t count, capacity;
  uint64_t mark;
  bool met_older;
} lg_walk;

// Lists the nodes that `tensors` depend on, but none made before `oldest`. The caller frees
// `nodes`.
bool lg_walk_tape(lg_walk *walk, lg_tensor *const *tensors, int count, uint64_t oldest);

// What lg_variable records.
extern lg_op lg_variable_op;

// ---- writes.c

// Does a write, and gives the base of its target a new history.
bool lg_record_write(lg_call *call);
bool lg_record_view_again(lg_tensor *view);

// ---- sparse_grads.c

extern lg_op lg_sparse_lookup_op;
// Whether `grad`, which may be NULL, is a sparse gradient of `x`.
bool lg_is_packed(const lg_tensor *grad, const lg_tensor *x);
// The sum of two gradients of `x`. It is sparse if both are.
lg_tensor *lg_add_grads(const lg_tensor *x, lg_tensor *a, lg_tensor *b);

// ---- leaves.c

// Every read and change of a `.grad` goes through these. NULL is no gradient.
lg_tensor *lg_read_grad(lg_tensor *x);
bool lg_write_grad(lg_tensor *x, lg_tensor *grad);
// `gradient`, or a copy if its memory is shared. The caller holds the only reference to it.
lg_tensor *lg_unshared(lg_tensor *gradient);

// ---- checkpoint.c

// `checkpoint` may be NULL.
bool lg_checkpoint_note(struct lg_checkpoint *checkpoint, lg_node *node);
void lg_checkpoint_forget(lg_node *node);
// Gives the nodes of `checkpoint` their values again.
bool lg_recompute(struct lg_checkpoint *checkpoint);
