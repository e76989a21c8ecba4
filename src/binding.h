// What the Lua package needs beyond luagrad.h, under the same conventions. It is not installed, and
// may change in any release.
#pragma once

#include "luagrad.h"

// ---- Lifetime and machine

// Retains `x`, which may be NULL, and then drains.
lg_tensor *lg_pool_take(size_t mark, lg_tensor *x);
// A Lua value that holds one reference, or none. The first two functions fill an empty handle. Each
// bool result says whether there is a tensor.
typedef struct lg_handle {
  lg_tensor *_pointer;
} lg_handle;
void lg_handle_set(lg_handle *handle, lg_tensor *x);
bool lg_handle_take(lg_handle *handle, size_t mark, lg_tensor *x);
bool lg_handle_clear(lg_handle *handle);
// The engine holds Lua's objects by positive ids. This gives one that has never been used.
int64_t lg_new_id(void);
// Bytes in live tensors on all devices.
size_t lg_live_bytes(void);
// Synchronises a GPU, and gives the time by its own clock when its work was done.
bool lg_read_clock(lg_device *device, double *seconds);
// "baseline", "avx2", "avx512" or "neon": the best that this processor has, unless the environment
// variable LUAGRAD_ISA names a lesser one.
const char *lg_cpu_isa(void);

// ---- Modes

// The modes in force. Outside lg_enter, each thread has defaults of its own.
typedef struct lg_context lg_context;

// A copy of `parent`. For NULL it has the default modes, and a generator and ids of its own.
lg_context *lg_context_new(const lg_context *parent);
void lg_context_free(lg_context *context);
// Gives a mark of the pool, and puts `context` in force until the pool is drained to it.
int lg_enter(lg_context *context);
// An id that calls under this context or its copies no longer need, or 0.
int64_t lg_next_released_id(lg_context *context);
// From here on, draws under `context` come from a generator of its own, in this state.
bool lg_context_set_generator(lg_context *context, uint64_t seed, uint64_t draws);
void lg_context_set_recording(lg_context *context, bool recording);

// ---- Tensors

// lg_from_pointer with strides, which count elements; with none the layout is row-major. A
// positive `owner` comes back from lg_next_released_id once the memory is no longer used.
lg_tensor *lg_borrow(void *data, const int64_t *shape, int ndim, const int64_t *strides,
                     int stride_count, lg_dtype dtype, lg_device *device, int64_t owner);
// A view at each of the `count` positions along `dim`. The views lack that dimension.
bool lg_unbind(lg_tensor *x, int64_t dim, lg_tensor **results, int count);
// A view whose strides and offset count the elements of `x` in row-major order.
lg_tensor *lg_as_strided(lg_tensor *x, const int64_t *shape, int ndim, const int64_t *strides,
                         int stride_count, int64_t offset);
// Whether `x` starts after the start of its storage.
bool lg_has_offset(const lg_tensor *x);
// 1, 2, ..., length as int64.
lg_tensor *lg_iota(int64_t length, lg_device *device);
// The sum of the magnitudes of floats, or with `squares` of their squares, in float64.
lg_tensor *lg_sum_of_powers(lg_tensor *x, const int64_t *dims, int count, bool keepdim,
                            bool squares);
// The int64 positions of the trues in a bool vector, which has exactly `total` of them.
lg_tensor *lg_trues(lg_tensor *mask, int64_t total);
// These two take the dimensions from `first` to `last` as one, in row-major
// order, without the copy that reshaping a view may need. The first is lg_index_select by a vector.
lg_tensor *lg_select_joined(lg_tensor *x, int64_t first, int64_t last, lg_tensor *index);
// Writes lg_scatter's result into `target`. `index` and `source` have the target's shape in the
// other dimensions. With a position out of range, nothing is written.
bool lg_scatter_into(lg_tensor *target, int64_t first, int64_t last, lg_tensor *index,
                     lg_tensor *source);
// lg_narrow from the position that `first` holds.
lg_tensor *lg_narrow_from(lg_tensor *x, int64_t dim, lg_tensor *first, int64_t length);
// Whether the values can be read now: not on "meta", and not mapped by a transform.
bool lg_has_values(const lg_tensor *x);
// Fails with `message` if any element of a bool tensor is true, without reading it now. An error
// that comes late names `caller`. Both texts must outlive the device's work.
bool lg_check_none(lg_tensor *faults, const char *caller, const char *message);
// Makes a half-precision `.grad` float32, and gives it.
lg_tensor *lg_widen_grad(lg_tensor *x);
// The positions of the elements that an ascending lg_argsort would put at `rank`, from 1.
lg_tensor *lg_position_of_rank(lg_tensor *x, int64_t dim, int64_t rank);
// The running maximum or minimum, and the latest position that holds it.
bool lg_running_extreme(lg_tensor *x, int64_t dim, bool largest, lg_tensor *out[2]);
// The values of `inverse`, with the derivatives of the pseudo-inverse of `a`.
lg_tensor *lg_as_pinv_of(lg_tensor *a, lg_tensor *inverse);
// The same for tensors that have one storage.
int64_t lg_storage_id(const lg_tensor *x);
// Whether the second dimension varies fastest, as a convolution leaves it.
bool lg_is_channels_last(const lg_tensor *x);
// Rearranges a channels-last tensor that shares its memory with no other, and leaves other tensors
// alone.
bool lg_make_row_major(lg_tensor *x);
// lg_data for a caller that only reads, and at once.
bool lg_peek_data(lg_tensor *x, void **data);
// Copies of plain tensors of one storage, with no history, that overlap as the tensors do.
bool lg_copy_together(lg_tensor *const *tensors, int count, lg_dtype dtype, lg_device *device,
                      lg_tensor **results);
// Gives each leaf the memory, dtype and device of its value, and converts its gradient to match.
// They stay the same tensors. All change, or none.
bool lg_replace_values(lg_tensor *const *leaves, int count, lg_tensor *const *values,
                       int value_count);
// lg_formula_parse with one result, whose derivatives by the inputs are `partials`, between commas.
const lg_formula *lg_formula_with_partials(const char *name, const char *inputs, const char *text,
                                           const char *partials);
// Resizes height x width x channels, as backend/image_primitives.h states.
lg_tensor *lg_resize_image(lg_tensor *pixels, int64_t height, int64_t width, int filter);

// ---- Networks

// As lg_cross_entropy, but half logits give float32 losses, with no float32 copy of the logits.
lg_tensor *lg_wide_cross_entropy(lg_tensor *logits, lg_tensor *labels, double smoothing,
                                 bool ignores, int64_t ignore_index);
// By the batch's own statistics. Gives the result, and each channel's float64 mean and biased
// variance, which carry no derivative.
bool lg_batch_norm(lg_tensor *x, lg_operand *weight, lg_operand *bias, double eps,
                   lg_tensor *out[3]);
// Weights in the blocks of backend/quantized_primitives.h: the first `columns` of each row as
// floats, and x times their transpose.
lg_tensor *lg_dequantize(lg_tensor *values, lg_tensor *scales, int64_t columns, lg_dtype dtype);
lg_tensor *lg_quantized_linear(lg_tensor *x, lg_tensor *values, lg_tensor *scales);
// lg_matmul of floats with equal batches, in which 0 times an infinity or a NaN is 0.
lg_tensor *lg_absorbing_matmul(lg_tensor *a, lg_tensor *b);
// Along the last dimension. A score of -inf gets the weight 0 and no gradient, even if all are.
lg_tensor *lg_masked_softmax(lg_tensor *scores);
// lg_attention of the first `lengths` keys alone, whose dimensions are the first ones of the batch.
// Any number stands for all of the keys. `dropout` is the probability of zeroing each weight.
lg_tensor *lg_attention_within(lg_tensor *q, lg_tensor *k, lg_tensor *v, lg_operand *mask,
                               lg_operand *lengths, double scale, bool causal, double dropout);
// One layer over {time, batch, features}. Gives every h and every c.
bool lg_lstm(lg_tensor *x, lg_operand *h, lg_operand *c, lg_tensor *weight_ih, lg_tensor *weight_hh,
             lg_operand *bias, bool reverse, lg_tensor *out[2]);
// lg_max_pool, and the int32 row-major position in its image of each maximum.
bool lg_max_pool_with_positions(lg_tensor *x, int64_t rank, const int64_t size[3],
                                const int64_t stride[3], const int64_t padding[3],
                                const int64_t dilation[3], bool ceil_mode, lg_tensor *out[2]);
// im2col and col2im, between {..., image} and {..., taps, windows}.
lg_tensor *lg_unfold(lg_tensor *x, int64_t rank, const int64_t size[3], const int64_t stride[3],
                     const int64_t padding[3], const int64_t dilation[3]);
lg_tensor *lg_fold(lg_tensor *x, int64_t rank, const int64_t image[3], const int64_t size[3],
                   const int64_t stride[3], const int64_t padding[3], const int64_t dilation[3]);
// These take NHWC images of float32 or float64: see backend/sampling_primitives.h, and for the
// enums kernels/sampling.h. `bins` is y and x.
lg_tensor *lg_sample(lg_tensor *x, lg_tensor *points, int mode, int padding, int units);
lg_tensor *lg_roi_align(lg_tensor *x, lg_tensor *boxes, const int64_t bins[2], double scale,
                        int64_t ratio, bool aligned);
bool lg_roi_argmax(lg_tensor *x, lg_tensor *boxes, const int64_t bins[2], double scale,
                   lg_tensor *out[2]);
// The recurrence of backend/ctc_primitives.h, for one dimension of sequences.
lg_tensor *lg_ctc_paths(lg_tensor *emitted, lg_tensor *skips);
// Which of the boxes {count, 4}, in falling order of score, non-maximum suppression keeps.
lg_tensor *lg_nms(lg_tensor *boxes, lg_tensor *groups, double threshold);

// ---- Reverse mode

// For transforms such as grad. A variable is a new tensor to differentiate by, which shares the
// memory and the history of `x` and collects no gradient of its own.
lg_tensor *lg_variable(lg_tensor *x);
// Whether `x` depends on anything that requires a gradient, other than `variable` and the
// variables made after it.
bool lg_depends_beyond(const lg_tensor *x, const lg_tensor *variable);
// The same memory, cut from reverse mode alone.
lg_tensor *lg_without_graph(lg_tensor *x);

// A backward pass. It is an object so that it can stop, and go on.
typedef struct lg_pass lg_pass;

enum { LG_CREATE_GRAPH = 1, LG_RETAIN_GRAPH = 2 };
typedef enum lg_pass_state {
  LG_PASS_FAILED,
  LG_PASS_DONE,
  LG_PASS_NEEDS_RULE,
  LG_PASS_PAUSED
} lg_pass_state;

// One seed for each output: its cotangent, or grad_output in PyTorch. A number will do for an
// output of one element. With no inputs, the pass adds to the gradient of every leaf.
lg_pass *lg_pass_new(lg_tensor *const *outputs, int output_count, lg_operand *const *seeds,
                     int seed_count, lg_tensor *const *inputs, int input_count, int flags);
// After running out of memory it may be called again, and goes on where it stopped.
lg_pass_state lg_pass_run(lg_pass *pass);
// The gradient of an input, once the pass is done: zeros if it was not used.
lg_tensor *lg_pass_result(lg_pass *pass, int64_t input);
void lg_pass_free(lg_pass *pass);
// lg_pass_new and lg_pass_free through `*owner`, so an interrupt never finds a pass without one.
bool lg_pass_begin(void **owner, lg_tensor *const *outputs, int output_count,
                   lg_operand *const *seeds, int seed_count, lg_tensor *const *inputs,
                   int input_count, int flags);
void lg_pass_end(void **owner);

// ---- Custom ops. The engine never calls Lua: a pass stops, and is run again once Lua has
// answered. An id comes back from lg_next_released_id only if the call that took it succeeded.

// The id that a stopped pass is asking about.
int64_t lg_pass_request(const lg_pass *pass);

// Records `output` as the result of an op on `inputs` whose vjp is written in Lua.
lg_tensor *lg_record_rule(const char *name, int64_t id, lg_tensor *output, lg_tensor *const *inputs,
                          int count);
// At LG_PASS_NEEDS_RULE: 1 is the output's gradient, 2 the output, and the inputs follow.
lg_tensor *lg_pass_rule_argument(lg_pass *pass, int64_t position);
bool lg_pass_rule_wants(const lg_pass *pass, int64_t input);
// One gradient for each input. A number stands for a tensor filled with it. Lua should calculate
// them with recording on only under LG_CREATE_GRAPH.
bool lg_pass_answer_rule(lg_pass *pass, lg_operand *const *gradients, int count);

// What is recorded on `context` from here to the end gives up its saved values. A pass that
// needs them repeats the ops that made them.
bool lg_context_begin_checkpoint(lg_context *context);
bool lg_context_end_checkpoint(lg_context *context);

// Under `context`, an op fails if it makes a NaN or an infinity from finite inputs.
bool lg_context_detect_anomalies(lg_context *context);
// Where in the host's program the next ops are called, for errors in their gradients.
bool lg_context_set_site(lg_context *context, const char *site);

// ---- Forward mode and batching. Each transform is a level, begun on a context of its own; the
// functions that take no context act on the innermost level of the context in use. A level ends
// when its context is freed.

bool lg_context_begin_forward(lg_context *context);
lg_tensor *lg_dual(lg_tensor *primal, lg_tensor *tangent);
lg_tensor *lg_primal(lg_tensor *x);
lg_tensor *lg_tangent(lg_tensor *x);

// With `shares_draws`, every example gets the same random numbers.
bool lg_context_begin_batch(lg_context *context, int64_t size, bool shares_draws);
// Hides dimension `dim`, so that ops see one example.
lg_tensor *lg_batch_in(lg_tensor *x, int64_t dim);
lg_tensor *lg_batch_out(lg_tensor *x, int64_t dim);

// For a custom op, which takes the levels off its inputs one at a time.
typedef enum lg_transform { LG_NO_TRANSFORM, LG_FORWARD, LG_BATCH } lg_transform;
// Makes the innermost level among `tensors`, if they have any, the innermost of `context`.
lg_transform lg_context_enter_level_of(lg_context *context, lg_tensor *const *tensors, int count);
// Makes the level under it the innermost.
void lg_context_leave_level(lg_context *context);
// Whether `x` is mapped, or has a tangent, at the innermost level.
bool lg_is_transformed(const lg_tensor *x);

// ---- Graphs

// The ops of one call of a function, to be run again on other tensors.
typedef struct lg_graph lg_graph;

// A tensor with no values, to trace with.
lg_tensor *lg_placeholder(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device);

// From here to lg_graph_end or lg_graph_free, ops under `context` are noted and do not run. Any
// tensor that they meet, other than the arguments, is read anew each time the graph runs.
lg_graph *lg_graph_begin(lg_context *context);
// Adds an argument like `x`, before any op, and gives the tensor to use in its place. A pinned
// argument must always be `x` itself.
lg_tensor *lg_graph_argument(lg_graph *graph, lg_tensor *x, bool pinned);
// Has the graph depend on the type of a tensor that the function has seen, though no op may have.
bool lg_graph_capture(lg_graph *graph, lg_tensor *x);
// Call before lg_graph_end. Whether the function also closed over one of its arguments, in a way
// that matters to gradients. If so, trace it again with that argument pinned.
bool lg_graph_has_captured_argument(const lg_graph *graph, int64_t position);
bool lg_graph_end(lg_graph *graph, lg_tensor *const *results, int count);
void lg_graph_free(lg_graph *graph);

// With any result but the first two, nothing has run. DIFFERS and STALE leave a message.
typedef enum lg_graph_outcome {
  LG_GRAPH_FAILED,
  LG_GRAPH_DONE,
  LG_GRAPH_DIFFERS,        // the tensors or the modes are not as traced
  LG_GRAPH_STALE,          // and they never will be again
  LG_GRAPH_NEEDS_FUNCTION  // only the function itself can have this call's effect
} lg_graph_outcome;

// Runs the graph as fused kernels in planned memory. `results` has room for as many as it ended
// with.
lg_graph_outcome lg_graph_run(lg_graph *graph, lg_tensor *const *arguments, int count,
                              lg_tensor **results);
// Whether its arguments and the modes are as traced. It runs nothing.
lg_graph_outcome lg_graph_check(const lg_graph *graph, lg_tensor *const *arguments, int count);
// While tracing: notes that a gradient calls Lua, so a call that needs one must run the function.
void lg_graph_forbid_replay(lg_graph *graph);
// Applies its ops one by one, if the graph is general.
bool lg_graph_replay(lg_graph *graph, lg_tensor *const *arguments, int count, lg_tensor **results);
// Whether a replay is right for all arguments of the traced shapes, dtypes and devices.
bool lg_graph_is_general(const lg_graph *graph);

// A trace set: the traces of one function. They share one arena. A trace for a new size runs no
// compiler until that would repay its time. A graph that joins no set before it runs gets its own.
typedef struct lg_trace_set lg_trace_set;

lg_trace_set *lg_trace_set_new(void);
void lg_trace_set_free(lg_trace_set *trace_set);
void lg_graph_join(lg_graph *graph, lg_trace_set *trace_set);
// Gives back the arena, until the next call needs it.
void lg_trace_set_release_memory(lg_trace_set *trace_set);

typedef struct lg_graph_stats {
  size_t nodes, kernels, peak_bytes;
  size_t own_bytes;             // that it holds between calls, and shares with no other graph
  const char *unfused_because;  // once it has run without a C compiler
} lg_graph_stats;

bool lg_graph_measure(lg_graph *graph, lg_graph_stats *stats);
// A listing, or Graphviz text, which belongs to the pool.
const char *lg_graph_text(lg_graph *graph, bool as_dot);

// ---- Loops and branches. Each takes a trace of its function, begun with lg_graph_lift_transforms,
// and `picks`: for each of the function's results in order, its position among the trace's.

// The bodies that they have compiled.
typedef struct lg_bodies lg_bodies;
lg_bodies *lg_bodies_new(void);
void lg_bodies_clear(lg_bodies *bodies);
void lg_bodies_free(lg_bodies *bodies);

// Tensors of the transforms around the trace then count as plain ones that it closes over.
void lg_graph_lift_transforms(lg_graph *graph);
// What keeps a trace from being a body, as in "sets the seed", or NULL.
const char *lg_graph_impurity(const lg_graph *graph);

// The arguments are carries, xs and constants; the results are carries and stacked ys.
bool lg_scan(lg_bodies *bodies, const lg_graph *step, lg_tensor *const *arguments, int count,
             int carries, int xs, int64_t length, bool reverse, bool recomputes,
             const int64_t *picks, int pick_count, lg_tensor **results);
// The arguments are the state and constants. The step gives the next state and then the next
// predicate, and the results are the last of each.
bool lg_while_loop(lg_bodies *bodies, const lg_graph *step, lg_tensor *predicate,
                   lg_tensor *const *arguments, int count, const int64_t *picks, int pick_count,
                   lg_tensor **results);
// The branch's results if the predicate is true, and otherwise zeros.
bool lg_when(lg_bodies *bodies, const lg_graph *branch, lg_tensor *predicate,
             lg_tensor *const *arguments, int count, const int64_t *picks, int pick_count,
             lg_tensor **results);

// ---- Looking at the tape

// The name of the op that `x` was recorded from, or NULL.
const char *lg_made_by(const lg_tensor *x);

// A node lives as long as a tensor that depends on it.
typedef struct lg_tape_edge {
  const void *node;  // NULL for what requires no gradient
  const int64_t *shape;
  int ndim;
  lg_dtype dtype;
  bool is_number;
} lg_tape_edge;

void lg_tape_edge_of(const lg_tensor *x, lg_tape_edge *edge);
// NULL for a leaf.
const char *lg_tape_label(const void *node);
int lg_tape_inputs(const void *node);
void lg_tape_input(const void *node, int64_t position, lg_tape_edge *edge);

// ---- Profiles

typedef struct lg_profile_entry {
  const char *name;
  bool in_backward;
  double calls, seconds, bytes;
} lg_profile_entry;

// The kernels that run under `context` are timed, each waiting for its device, and summed by op.
bool lg_context_begin_profile(lg_context *context);
// NULL past the last. It is valid until the next kernel runs.
const lg_profile_entry *lg_context_profile_entry(const lg_context *context, int64_t position);
// The most bytes that were live after any of those kernels.
size_t lg_context_profile_peak(const lg_context *context);

// ---- Many processes. Every rank makes the same calls in the same order, from one thread, and with
// the same `signature`; where they do not, all of them fail. A call's tensors have one dtype.

// Joins the job of mpirun or srun, if there is one. `timeout` is the seconds to wait for a rank.
bool lg_world_join(double timeout);
int64_t lg_world_rank(void);
// Among the ranks of this machine.
int64_t lg_world_local_rank(void);
int64_t lg_world_size(void);
bool lg_world_barrier(int64_t signature);
bool lg_world_all_reduce(lg_tensor *const *tensors, int count, int64_t signature,
                         lg_tensor **results);
// Each result has a new first dimension, of ranks.
bool lg_world_all_gather(lg_tensor *const *tensors, int count, int64_t signature,
                         lg_tensor **results);
bool lg_world_broadcast(lg_tensor *const *tensors, int count, int64_t signature, int64_t source,
                        lg_tensor **results);
// A mean over the ranks that travels while other work runs. `like` has the shapes that were sent.
bool lg_world_begin_average(int64_t bucket, lg_tensor *const *tensors, int count,
                            int64_t signature);
bool lg_world_finish_average(int64_t bucket, lg_tensor *const *like, int count,
                             lg_tensor **results);

// Whether a pass that adds to the leaves reaches this one.
bool lg_pass_has_leaf(const lg_pass *pass, const lg_tensor *leaf);
// The pass stops with LG_PASS_PAUSED once it has all of these leaves' gradients.
bool lg_pass_pause_after(lg_pass *pass, lg_tensor *const *leaves, int count);
// At that pause. The pass then leaves this leaf's .grad alone.
lg_tensor *lg_pass_take_gradient(lg_pass *pass, const lg_tensor *leaf);
