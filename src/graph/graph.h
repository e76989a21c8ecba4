// A graph as it was traced: the ops that were dispatched, in order, with views and writes.
//
// trace.c records it, and inputs.c what it takes from outside. A call is checked by guards.c and
// histories.c, and then call.c replays the ops one by one, or runs the plan of plan.h.
#pragma once

#include "core/containers.h"
#include "core/tracer.h"
#include "ops/op.h"

// A place: a strided view of a buffer. Layouts are interned, so places compare as bytes. A number
// has no buffer, and its layout's data is its value.
typedef struct lg_place {
  const lg_array *layout;
  int64_t offset;  // as a tensor's, from the buffer's origin
  int64_t buffer;
} lg_place;

typedef enum lg_origin {
  LG_MADE,      // by an op of the graph
  LG_ARGUMENT,  // the origin is its first element, so it may start anywhere in its storage
  LG_GRADIENT,  // the .grad of another input, likewise
  LG_CAPTURED,  // closed over
  LG_CONSTANT,  // captured or folded, and never changed by anyone
  LG_KEYS       // one int64 for each random draw
} lg_origin;

const char *lg_origin_name(lg_origin origin);

// One storage.
typedef struct lg_buffer {
  lg_origin origin;
  lg_device *device;
  size_t bytes;
  int64_t lowest;     // the first byte, from the origin
  int input;          // the first input that lies in it
  bool written;       // by an op that writes, not by the one that made it
  int dynamic_slice;  // from 1, if it is the copy of one
  // Of a captured storage: held, and as it was found.
  lg_storage *storage;
  uint64_t version;
} lg_buffer;

// One tensor or number.
typedef struct lg_value {
  lg_place place;
  lg_tensor *number;  // held
  int base;           // the value that it is a view of, or itself
} lg_value;

// A tensor from outside, and what the graph assumes about it. While tracing, the function gets a
// proxy in place of an argument or a .grad.
typedef struct lg_input {
  lg_origin origin;
  int value;
  int source;         // an argument's position, or the input whose gradient this is
  int same_storage;   // the first argument in its storage
  lg_tensor *tensor;  // held: the captured tensor, or the proxy for any other
  lg_tensor *actual;  // what a proxy stands for: held while tracing, or if pinned
  bool pinned;        // an argument that is also captured, and so must be that very tensor
  bool requires_grad, is_leaf;
  bool is_target;  // a proxy that a backward pass differentiates by
  bool toggles;    // the graph changes requires_grad
  enum { LG_GRAD_UNREAD, LG_GRAD_ABSENT, LG_GRAD_PRESENT } grad_found;
  bool sets_grad;
  lg_tensor *grad;  // held while tracing: its .grad as the traced function sees it
  int grad_output;  // what it is set to, or LG_NONE
} lg_input;

typedef struct lg_traced_op {
  lg_op *op;  // NULL for lg_without_graph
  const void *params;
  lg_device *device;
  int *values;  // the inputs, and then the outputs
  int input_count, output_count;
  bool recording, in_backward;
  int checkpoint_run;          // which call or repeat of a checkpoint it is in, or 0
  lg_string *site;             // held: the user's line, if it is known
  int first_part, part_count;  // of an op with LG_OP_OWN_RULES, among the graph's `parts`
} lg_traced_op;

// Records, in order.
typedef struct lg_program {
  lg_traced_op *at;
  size_t count, capacity;
  const lg_traced_op **last_uses;  // of each value that is no output, once it has been replayed
} lg_program;

bool lg_program_add(lg_program *program, lg_traced_op record);
void lg_program_free(lg_program *program);

// A tensor of a transform around the trace, and what stands for it. Both are held.
typedef struct lg_lifted {
  lg_tensor *wrapper, *proxy;
} lg_lifted;

// See dynamic_slices.c. The tensors are held while tracing.
typedef struct lg_dynamic_slice {
  lg_tensor *copy, *base, *positions;
  int64_t dim;
  uint64_t version;  // of the base, when it last matched the copy
  bool has_history, was_recorded;
} lg_dynamic_slice;

// A tensor that a call hands out, as a result or a gradient.
typedef struct lg_output {
  int value;
  int input;     // set if the output is an input itself
  int base;      // the output that it is a view of, if the caller can reach that in another way
  lg_edge edge;  // held: a history whose saved values a pass has freed
  bool is_leaf, has_history;
  bool reaches_proxy;  // by its history
} lg_output;

struct lg_graph {
  lg_level level;
  lg_region region;
  lg_table layout_indices, number_values, input_indices, buffer_indices, key_indices;
  LG_ARRAY_OF(const lg_array *) layouts;
  LG_ARRAY_OF(lg_buffer) buffers;
  LG_ARRAY_OF(lg_value) values;
  LG_ARRAY_OF(lg_input) inputs;
  lg_program records, parts;
  lg_program outlined;  // see lg_outline
  LG_ARRAY_OF(lg_lifted) lifted;
  LG_ARRAY_OF(lg_output) outputs;
  LG_ARRAY_OF(lg_dynamic_slice) dynamic_slices;
  LG_ARRAY_OF(int) results;         // outputs
  int argument_count;               // they are the first inputs
  LG_ARRAY_OF(uint64_t) key_draws;  // which draw each key belongs to, from 0
  // What traced backward passes used from outside the trace: the nodes whose saved values they
  // read, which are held, and the number of tensors that they differentiated by.
  LG_ARRAY_OF(struct lg_node *) older_nodes;
  int outer_targets;
  LG_ARRAY_OF(struct lg_node *) unhooked_nodes;  // held: those that they met, and that had no hooks
  const struct lg_checkpoint *last_checkpoint;   // only compared
  int checkpoint_runs;
  uint32_t id;  // the high half of the `traced` of its tensors
  bool is_tracing, is_whole, is_outlined;
  bool lost_a_grad;                    // reading one has no way to report a failure
  bool recording;                      // whether the caller had gradient recording on
  bool is_differentiable;              // an output has a history that reaches an input
  bool writes_inputs, changes_inputs;  // their elements; their .grad or requires_grad
  bool has_pass, has_pins;
  bool rewrites_history;  // a write was recorded on the tape
  bool cannot_replay, cannot_run;

  // The trace's own generator, and its state when the traced function returned.
  lg_generator *generator;
  uint64_t seed, draws;
  bool reseeds;

  struct lg_trace_set *trace_set;  // held
  struct lg_plan *plans[2];        // the second logs what the graph watches
  bool watches;
  uint32_t skipped_rules;
  double lost_nanoseconds;  // for want of kernels that a compiler would have to build
  const char *unfused_because;
};

// NULL if memory has run out. `data` is kept for a number, and dropped otherwise.
const lg_array *lg_intern_layout(lg_graph *graph, const lg_array *layout);

static inline const lg_place *lg_place_of(const lg_graph *graph, int value) {
  return &graph->values.at[value].place;
}

// The value that stands for all the views of `value`, where a write to one changes the others.
static inline int lg_written_base(const lg_graph *graph, int value) {
  int64_t buffer = lg_place_of(graph, value)->buffer;
  return buffer != LG_NONE && graph->buffers.at[buffer].written ? graph->values.at[value].base
                                                                : value;
}

static inline bool lg_is_key(const lg_graph *graph, int value) {
  int64_t buffer = lg_place_of(graph, value)->buffer;
  return buffer != LG_NONE && graph->buffers.at[buffer].origin == LG_KEYS;
}

// ---- Tracing

// These give an index, or LG_NONE if they fail.
int lg_add_value(lg_graph *graph, const lg_array *layout, int buffer, int64_t offset);
int lg_add_buffer(lg_graph *graph, lg_buffer buffer);
// The value of any plain tensor or number. One from outside becomes an input.
int lg_value_of(lg_graph *graph, lg_tensor *x);
int lg_capture(lg_graph *graph, lg_tensor *x);
int lg_key_value(lg_graph *graph, uint64_t draw, lg_device *device);

// These give LG_NONE, with no message, for any other tensor.
int lg_traced_value(const lg_graph *graph, const lg_tensor *x);
static inline int lg_input_of(const lg_graph *graph, const lg_tensor *x) {
  return lg_table_get(&graph->input_indices, &x, sizeof x);
}
static inline void lg_mark_traced(const lg_graph *graph, lg_tensor *x, int value) {
  x->traced = (uint64_t)graph->id << 32 | (uint32_t)value;
}

static inline bool lg_has_no_history(const lg_tensor *x) {
  return !x->edge.node || x->edge.node->leaf == x;
}

// The hooks of core/tracer.h that concern inputs.
bool lg_note_leaf(lg_level *tracer, lg_tensor *x);
lg_tensor **lg_traced_grad(lg_level *tracer, lg_tensor *x, bool replaces);
bool lg_follows_write(lg_level *tracer, lg_tensor *base);
bool lg_note_pass(lg_level *tracer, lg_pass *pass, lg_tensor *const *outputs, int count);
// The rest of dynamic_slices.c. Call the second before each use of `x`, and the third after a
// write.
bool lg_note_dynamic_slice(lg_level *tracer, lg_tensor *copy, lg_tensor *base, int64_t dim,
                           lg_tensor *positions);
bool lg_refresh_dynamic_slice(lg_graph *graph, const lg_tensor *x);
bool lg_write_back_dynamic_slice(lg_graph *graph, const lg_tensor *x);
void lg_drop_dynamic_slices(lg_graph *graph);
lg_tensor *lg_lift_wrapper(lg_level *tracer, lg_tensor *x);
// The tensor that a captured input is, or stands for.
lg_tensor *lg_closed_over(const lg_graph *graph, int input);
// Decides whether a call must record a tape, for the sake of the output `x`.
bool lg_review_history(lg_graph *graph, lg_tensor *x, lg_output *output);
// Gives `y`, which a call made for `output`, any history that a backward pass has used up.
bool lg_give_spent_history(const lg_graph *graph, const lg_output *output, lg_tensor *const *inputs,
                           lg_tensor *y);
// Puts the captured tensors back as they were found.
void lg_restore_inputs(lg_graph *graph);

// ---- Calling

// Finds the tensor of each input, and gives LG_GRAPH_DONE if all are as the graph was traced. If
// not `exactly`, their shapes, dtypes and devices will do.
lg_graph_outcome lg_bind_inputs(const lg_graph *graph, lg_tensor *const *arguments, bool exactly,
                                lg_tensor **inputs);
// Whether the traced backward passes are right for the histories that these tensors have now.
bool lg_histories_hold(const lg_graph *graph, lg_tensor *const *inputs);
// Whether a node that a traced backward pass met has since been given hooks.
bool lg_misses_hooks(const lg_graph *graph);
// Whether the graph writes to memory that it also knows by another name.
bool lg_inputs_collide(const lg_graph *graph, lg_tensor *const *inputs);
// The keys of one call, in the pool's memory. It leaves the generator as the traced function would.
int64_t *lg_draw_keys(const lg_graph *graph);
// Runs a graph whose inputs are all arguments, and whose results each have memory of their own.
// `data` has the address of each input and then of each result. It runs again for as long as
// `again`, if given, says so, having changed `data`. The temporaries lie in `arena`.
bool lg_run_plan_at(lg_graph *graph, struct lg_trace_set *arena, char *const *data,
                    bool (*again)(void *state), void *state);
// The records with as many as possible gathered into "call" ops, for the tape and the transforms.
lg_program *lg_outline(lg_graph *graph);
// Frees what running the graph has made. A later call makes it again.
void lg_forget_plans(lg_graph *graph);
// Fills in `outputs`, from the pool. `took_effect` is set once an input has been written to.
bool lg_run_plan(lg_graph *graph, lg_tensor *const *inputs, lg_tensor **outputs, bool *took_effect);
