// luagrad: tensors and derivatives of any order, on CPU and CUDA.
//
// Counting. Dimensions, positions and labels count from 1, and -1 is the last, as in Lua.
// Failure. A function that fails returns NULL or false, changes nothing and leaves a message.
//   Given a NULL tensor it fails at once and keeps the earlier message, so calls may be nested.
// Lifetime. A returned tensor belongs to the calling thread's pool and lives until the pool is
//   drained; lg_retain keeps it longer. Arguments are only borrowed.
// Threads. A tensor, with its views and its graph, is used by one thread at a time.
#ifndef LUAGRAD_H
#define LUAGRAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { LG_MAX_DIMS = 16 };

typedef enum lg_dtype {
  LG_BOOL,
  LG_UINT8,
  LG_INT8,
  LG_INT16,
  LG_INT32,
  LG_INT64,
  LG_FLOAT16,
  LG_BFLOAT16,
  LG_FLOAT32,
  LG_FLOAT64
} lg_dtype;

typedef struct lg_device lg_device;
typedef struct lg_tensor lg_tensor;
// A tensor, or a number from lg_number, lg_integer or lg_boolean.
typedef lg_tensor lg_operand;

const char *lg_version(void);
const char *lg_dtype_name(lg_dtype dtype);
size_t lg_dtype_size(lg_dtype dtype);

// ---- Errors

typedef enum lg_status { LG_OK, LG_ERROR, LG_OUT_OF_MEMORY } lg_status;

// This thread's latest failure. After LG_OUT_OF_MEMORY, release something and call again.
lg_status lg_error_status(void);
const char *lg_error_message(void);

// ---- Lifetime

size_t lg_pool_mark(void);
// Releases what the pool gained since `mark`.
void lg_pool_drain(size_t mark);
// Retains `x`, which may be NULL, and then drains.
lg_tensor *lg_pool_take(size_t mark, lg_tensor *x);
lg_tensor *lg_retain(lg_tensor *x);
void lg_release(lg_tensor *x);
// The engine holds a host's objects by positive ids. This gives one that has never been used.
int64_t lg_new_id(void);
// An id that this thread's engine calls no longer need, or 0.
int64_t lg_next_released_id(void);

// ---- Machine

typedef struct lg_memory_use {
  size_t live, peak, cached;
} lg_memory_use;

// "cpu", "cuda", "cuda:N", or "meta", which tracks shapes and holds no data.
lg_device *lg_find_device(const char *name);
const char *lg_device_name(const lg_device *device);
bool lg_synchronize(lg_device *device);
// Synchronises a GPU, and gives the time by its own clock when its work was done.
bool lg_read_clock(lg_device *device, double *seconds);
void lg_memory(lg_device *device, lg_memory_use *use);
void lg_reset_peak_memory(lg_device *device);
void lg_empty_cache(lg_device *device);
// Bytes in live tensors on all devices.
size_t lg_live_bytes(void);
int64_t lg_threads(void);
bool lg_set_threads(int64_t threads);
// Whether CUDA may round float32 inputs of matrix products and convolutions to TF32. Off at first.
void lg_set_tf32(bool allowed);
bool lg_has_tf32(void);

// ---- Modes

// The modes and transforms in force. Each thread starts with the defaults.
typedef struct lg_context lg_context;

// A copy of `parent`, or the defaults for NULL.
lg_context *lg_context_new(const lg_context *parent);
void lg_context_free(lg_context *context);
// Makes `context` this thread's, or the defaults for NULL.
void lg_context_use(lg_context *context);
void lg_context_set_recording(lg_context *context, bool recording);
bool lg_is_recording(void);

// ---- Making tensors

// A whole number promotes like an integer, any other like a float.
lg_operand *lg_number(double value);
lg_operand *lg_integer(int64_t value);
lg_operand *lg_boolean(bool value);

// Copies row-major elements from host memory.
lg_tensor *lg_from_host(const void *data, const int64_t *shape, int ndim, lg_dtype dtype,
                        lg_device *device);
// Shares memory on `device`. Strides count elements; with none the layout is row-major. A
// positive `owner` comes back from lg_next_released_id once the memory is no longer used.
lg_tensor *lg_from_pointer(void *data, const int64_t *shape, int ndim, const int64_t *strides,
                           int stride_count, lg_dtype dtype, lg_device *device, int64_t owner);
// Row-major and not initialised.
lg_tensor *lg_empty(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device);
lg_tensor *lg_full(const int64_t *shape, int ndim, lg_operand *value, lg_dtype dtype,
                   lg_device *device);
// 1, 2, ..., length as int64.
lg_tensor *lg_iota(int64_t length, lg_device *device);

// Each thread has its own generator: a seed, and the number of draws made from it.
void lg_set_random_state(uint64_t seed, uint64_t draws);
void lg_random_state(uint64_t *seed, uint64_t *draws);
lg_tensor *lg_rand(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device);
lg_tensor *lg_randn(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device);
// int64, both ends included.
lg_tensor *lg_randint(int64_t low, int64_t high, const int64_t *shape, int ndim, lg_device *device);

// ---- Reading tensors. The accessors need a tensor, not NULL.

lg_dtype lg_dtype_of(const lg_tensor *x);
lg_device *lg_device_of(const lg_tensor *x);
int lg_ndim(const lg_tensor *x);
const int64_t *lg_shape(const lg_tensor *x);
const int64_t *lg_strides(const lg_tensor *x);
int64_t lg_numel(const lg_tensor *x);
bool lg_is_contiguous(const lg_tensor *x);
// Whether the values can be read now: not on "meta", and not mapped by a transform.
bool lg_has_values(const lg_tensor *x);
// Copies the elements to host memory, row-major, as `dtype`.
bool lg_read(lg_tensor *x, lg_dtype dtype, void *data);
// The address of the first element, on the tensor's device.
bool lg_data(lg_tensor *x, void **data);

// Fails with `message` if any element of a bool tensor is true, without reading it now. An error that
// comes late names `caller`. Both texts must outlive the device's work.
bool lg_check_none(lg_tensor *faults, const char *caller, const char *message);

// ---- Converting. These return `x` itself when it already is as asked, lg_clone aside.

lg_tensor *lg_cast(lg_tensor *x, lg_dtype dtype);
lg_tensor *lg_transfer(lg_tensor *x, lg_device *device);
lg_tensor *lg_contiguous(lg_tensor *x);
lg_tensor *lg_clone(lg_tensor *x);
// Gives a leaf, and its gradient, another dtype and device. It stays the same tensor.
bool lg_convert_in_place(lg_tensor *x, lg_dtype dtype, lg_device *device);

// ---- Elementwise functions, with broadcasting and promotion

// Formulas live as long as the process, and equal texts share one.
typedef struct lg_formula lg_formula;

// A built-in function, such as "exp", "add" or "where".
const lg_formula *lg_function(const char *name);
// `inputs` is names between spaces. `text` is any number of `name = expression;` and then the
// results between commas: "d = x - y; d * d, 2 * d". It runs as one pass over memory.
const lg_formula *lg_formula_parse(const char *name, const char *inputs, const char *text);
// The same, with one result, whose derivative by each input is given in `partials`, between commas.
const lg_formula *lg_formula_with_partials(const char *name, const char *inputs, const char *text,
                                           const char *partials);

// These take a formula with one result.
lg_tensor *lg_map(const lg_formula *formula, lg_operand *const *inputs, int count);
lg_tensor *lg_map1(const lg_formula *formula, lg_operand *a);
lg_tensor *lg_map2(const lg_formula *formula, lg_operand *a, lg_operand *b);
lg_tensor *lg_map3(const lg_formula *formula, lg_operand *a, lg_operand *b, lg_operand *c);

// Writes. They are not differentiated, and act as if every input were read first.
bool lg_map_into(const lg_formula *formula, lg_tensor *const *targets, int target_count,
                 lg_operand *const *inputs, int count);
// Converts the dtype, and crosses devices.
bool lg_copy(lg_tensor *target, lg_operand *source);

// ---- Shapes. All but lg_cat share memory with `x`; lg_reshape copies if the strides force it.

// One size may be -1, for what is left.
lg_tensor *lg_reshape(lg_tensor *x, const int64_t *shape, int ndim);
// A size of -1 keeps that dimension.
lg_tensor *lg_expand(lg_tensor *x, const int64_t *shape, int ndim);
lg_tensor *lg_permute(lg_tensor *x, const int64_t *dims, int count);
lg_tensor *lg_transpose(lg_tensor *x, int64_t dim, int64_t other_dim);
lg_tensor *lg_unsqueeze(lg_tensor *x, int64_t dim);
lg_tensor *lg_narrow(lg_tensor *x, int64_t dim, int64_t first, int64_t length);
lg_tensor *lg_select(lg_tensor *x, int64_t dim, int64_t position);
// The positions that Lua's `for i = first, last, step` visits.
lg_tensor *lg_slice(lg_tensor *x, int64_t dim, int64_t first, int64_t last, int64_t step);
// The diagonal of the last two dimensions, which have the same size.
lg_tensor *lg_diagonal(lg_tensor *x);
bool lg_split(lg_tensor *x, int64_t dim, const int64_t *sizes, int count, lg_tensor **results);
lg_tensor *lg_cat(lg_tensor *const *parts, int count, int64_t dim);

// ---- Reductions, over all dimensions when none is listed

lg_tensor *lg_sum(lg_tensor *x, const int64_t *dims, int count, bool keepdim);
lg_tensor *lg_mean(lg_tensor *x, const int64_t *dims, int count, bool keepdim);
lg_tensor *lg_prod(lg_tensor *x, const int64_t *dims, int count, bool keepdim);
lg_tensor *lg_max(lg_tensor *x, const int64_t *dims, int count, bool keepdim);
lg_tensor *lg_min(lg_tensor *x, const int64_t *dims, int count, bool keepdim);
lg_tensor *lg_argmax(lg_tensor *x, const int64_t *dims, int count, bool keepdim);
lg_tensor *lg_argmin(lg_tensor *x, const int64_t *dims, int count, bool keepdim);

// ---- Scans

lg_tensor *lg_cumsum(lg_tensor *x, int64_t dim);
lg_tensor *lg_cumprod(lg_tensor *x, int64_t dim);
lg_tensor *lg_logcumsumexp(lg_tensor *x, int64_t dim);
// y[i] = a[i] * y[i - 1] + b[i], or from the other end.
lg_tensor *lg_linear_scan(lg_tensor *a, lg_tensor *b, int64_t dim, bool reverse);

// ---- Positions held in integer tensors

lg_tensor *lg_index_select(lg_tensor *x, int64_t dim, lg_tensor *index);
lg_tensor *lg_gather(lg_tensor *x, int64_t dim, lg_tensor *index);
// Where a position repeats, the last value stays.
lg_tensor *lg_scatter(lg_tensor *x, int64_t dim, lg_tensor *index, lg_operand *source);
lg_tensor *lg_scatter_add(lg_tensor *x, int64_t dim, lg_tensor *index, lg_operand *source);
// The first `length` positions in sorted order. The sort is stable, and NaN is the largest.
lg_tensor *lg_argsort(lg_tensor *x, int64_t dim, bool descending, int64_t length);

// ---- Matrices and networks

lg_tensor *lg_matmul(lg_tensor *a, lg_tensor *b);
// x * weight^T + bias. For no bias, pass the number 0.
lg_tensor *lg_linear(lg_tensor *x, lg_tensor *weight, lg_operand *bias);
lg_tensor *lg_softmax(lg_tensor *x, int64_t dim);
lg_tensor *lg_log_softmax(lg_tensor *x, int64_t dim);
// One loss a label, with the classes in the last dimension of `logits`. If `ignores`, a label
// equal to `ignore_index` has a loss of 0.
lg_tensor *lg_cross_entropy(lg_tensor *logits, lg_tensor *labels, double smoothing, bool ignores,
                            int64_t ignore_index);

// A window slides over the last 1 to 3 dimensions, and each list has that many entries in use.
// Weights have PyTorch's layouts. For no bias, pass the number 0.
lg_tensor *lg_conv(lg_tensor *x, lg_tensor *weight, lg_operand *bias, const int64_t stride[3],
                   const int64_t padding[3], const int64_t dilation[3], int64_t groups);
lg_tensor *lg_conv_transpose(lg_tensor *x, lg_tensor *weight, lg_operand *bias,
                             const int64_t stride[3], const int64_t padding[3],
                             const int64_t dilation[3], int64_t groups,
                             const int64_t output_padding[3]);
lg_tensor *lg_max_pool(lg_tensor *x, int64_t rank, const int64_t size[3], const int64_t stride[3],
                       const int64_t padding[3], const int64_t dilation[3], bool ceil_mode);
lg_tensor *lg_avg_pool(lg_tensor *x, int64_t rank, const int64_t size[3], const int64_t stride[3],
                       const int64_t padding[3], bool ceil_mode, bool counts_padding);

// A weight or a bias is a vector or a number. The first two act on the last dimension; the others
// have their channels in the second.
lg_tensor *lg_layer_norm(lg_tensor *x, lg_operand *weight, lg_operand *bias, double eps);
lg_tensor *lg_rms_norm(lg_tensor *x, lg_operand *weight, double eps);
lg_tensor *lg_group_norm(lg_tensor *x, int64_t groups, lg_operand *weight, lg_operand *bias,
                         double eps);
// By the batch's own statistics. Gives the result, and each channel's float64 mean and biased
// variance, which carry no derivative.
bool lg_batch_norm(lg_tensor *x, lg_operand *weight, lg_operand *bias, double eps,
                   lg_tensor *out[3]);

// Over {..., time, width}. The mask is true for a key that is kept, or floats to add to the scores;
// for none, pass true. With `causal`, the last query is level with the last key.
lg_tensor *lg_attention(lg_tensor *q, lg_tensor *k, lg_tensor *v, lg_operand *mask, double scale,
                        bool causal);
// One layer over {time, batch, features}. Gives every h, the last h and the last c.
bool lg_lstm(lg_tensor *x, lg_operand *h, lg_operand *c, lg_tensor *weight_ih, lg_tensor *weight_hh,
             lg_operand *bias, bool reverse, lg_tensor *out[3]);

// ---- Linear algebra, on matrices or batches of them

// The x for which a x = b, or else x a = b. A singular matrix fails, here and in lg_inv.
lg_tensor *lg_solve(lg_tensor *a, lg_tensor *b, bool left);
lg_tensor *lg_solve_triangular(lg_tensor *a, lg_tensor *b, bool upper, bool left,
                               bool unitriangular);
lg_tensor *lg_inv(lg_tensor *a);
lg_tensor *lg_det(lg_tensor *a);
// The determinant's sign, and the logarithm of its magnitude.
bool lg_slogdet(lg_tensor *a, lg_tensor *out[2]);
// This and lg_eigh average `a` with its transpose.
lg_tensor *lg_cholesky(lg_tensor *a, bool upper);
// Ascending values, and vectors as columns.
bool lg_eigh(lg_tensor *a, lg_tensor *out[2]);
// Reduced factors: q and r; u, s and v^T.
bool lg_qr(lg_tensor *a, lg_tensor *out[2]);
bool lg_svd(lg_tensor *a, lg_tensor *out[3]);

// ---- Reverse mode

bool lg_requires_grad(const lg_tensor *x);
bool lg_set_requires_grad(lg_tensor *x, bool requires_grad);
// The name of the op that `x` was recorded from, or NULL.
const char *lg_made_by(const lg_tensor *x);
bool lg_has_grad(lg_tensor *x);
lg_tensor *lg_grad(lg_tensor *x);
bool lg_set_grad(lg_tensor *x, lg_tensor *grad);
bool lg_clear_grad(lg_tensor *x);
// The same memory, cut from every derivative.
lg_tensor *lg_detach(lg_tensor *x);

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
  LG_PASS_NEEDS_RECOMPUTING
} lg_pass_state;

// One seed an output; a number will do for an output of one element. With no inputs, the pass
// adds to the gradient of every leaf.
lg_pass *lg_pass_new(lg_tensor *const *outputs, int output_count, lg_operand *const *seeds,
                     int seed_count, lg_tensor *const *inputs, int input_count, int flags);
// After running out of memory it may be called again, and goes on where it stopped.
lg_pass_state lg_pass_run(lg_pass *pass);
// The gradient of an input, once the pass is done: zeros if it was not used.
lg_tensor *lg_pass_result(lg_pass *pass, int64_t input);
void lg_pass_free(lg_pass *pass);
// A whole pass that adds to the leaves.
bool lg_backward(lg_tensor *output, lg_operand *seed);

// ---- Rules of the host's. The engine never calls the host: a pass stops, and is run again once
// the host has answered. An id comes back from lg_next_released_id only if the call succeeded.

// The id that a stopped pass is asking about.
int64_t lg_pass_request(const lg_pass *pass);

// `output`, as the result of an op on `inputs` whose gradient the host works out.
lg_tensor *lg_record_rule(const char *name, int64_t id, lg_tensor *output, lg_tensor *const *inputs,
                          int count);
// At LG_PASS_NEEDS_RULE: 1 is the output's gradient, 2 the output, and the inputs follow.
lg_tensor *lg_pass_rule_argument(lg_pass *pass, int64_t position);
// One gradient an input; a number stands for that value throughout. The host calculates them with
// recording on only under LG_CREATE_GRAPH.
bool lg_pass_answer_rule(lg_pass *pass, lg_operand *const *gradients, int count);

// What is recorded on `context` from here to the end gives up its saved values.
bool lg_context_begin_checkpoint(lg_context *context);
bool lg_context_end_checkpoint(lg_context *context, int64_t id);
// At LG_PASS_NEEDS_RECOMPUTING, the host copies the context that the checkpoint was made under,
// begins a checkpoint on it, repeats the calls with the same random state, and then gives it here.
bool lg_pass_answer_recomputing(lg_pass *pass, lg_context *context);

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

bool lg_context_begin_batch(lg_context *context, int64_t size);
// Hides dimension `dim`, so that ops see one row of it.
lg_tensor *lg_batch_in(lg_tensor *x, int64_t dim);
lg_tensor *lg_batch_out(lg_tensor *x, int64_t dim);

// For a host's op, which takes the levels off its inputs one at a time.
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
// Before the end: whether the function also met an argument by itself, in a way that matters to
// gradients. If so, trace it again with that argument pinned.
bool lg_graph_has_captured_argument(const lg_graph *graph, int64_t position);
bool lg_graph_end(lg_graph *graph, lg_tensor *const *results, int count);
void lg_graph_free(lg_graph *graph);

// After all but the first two, nothing has been done. DIFFERS and STALE leave a message.
typedef enum lg_graph_outcome {
  LG_GRAPH_FAILED,
  LG_GRAPH_DONE,
  LG_GRAPH_DIFFERS,        // the tensors or the modes are not as traced
  LG_GRAPH_STALE,          // and they never will be again
  LG_GRAPH_NEEDS_REPLAY,   // a transform or the tape must see each op
  LG_GRAPH_NEEDS_FUNCTION  // only the function itself can have this call's effect
} lg_graph_outcome;

// Runs the graph as fused kernels in planned memory. `results` has room for as many as it ended with.
lg_graph_outcome lg_graph_run(lg_graph *graph, lg_tensor *const *arguments, int count,
                              lg_tensor **results);
// Applies its ops one by one: after LG_GRAPH_NEEDS_REPLAY, or at any time if the graph is general.
bool lg_graph_replay(lg_graph *graph, lg_tensor *const *arguments, int count, lg_tensor **results);
// Whether a replay is right for all arguments of the traced shapes, dtypes and devices.
bool lg_graph_is_general(const lg_graph *graph);

typedef struct lg_graph_stats {
  size_t nodes, kernels, peak_bytes;
  const char *unfused_because;  // once it has run without a C compiler
} lg_graph_stats;

bool lg_graph_measure(lg_graph *graph, lg_graph_stats *stats);
// A listing, or Graphviz text, which belongs to the pool.
const char *lg_graph_text(lg_graph *graph, bool as_dot);

#ifdef __cplusplus
}
#endif

#endif
