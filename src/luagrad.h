// luagrad: tensors and derivatives of any order, on CPU and CUDA.
// What this header declares keeps its meaning in every later release. Other symbols of the library
// are its own.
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
  LG_FLOAT64,
  LG_UINT16,
  LG_UINT32,
  LG_COMPLEX64,
  LG_COMPLEX128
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
lg_tensor *lg_retain(lg_tensor *x);
void lg_release(lg_tensor *x);

// ---- Machine

typedef struct lg_memory_use {
  size_t live, peak, cached;
} lg_memory_use;

// "cpu", "cuda", "cuda:N", or "meta", which tracks shapes and holds no data.
lg_device *lg_find_device(const char *name);
const char *lg_device_name(const lg_device *device);
bool lg_synchronize(lg_device *device);
void lg_memory(lg_device *device, lg_memory_use *use);
void lg_reset_peak_memory(lg_device *device);
void lg_empty_cache(lg_device *device);
int64_t lg_threads(void);
bool lg_set_threads(int64_t threads);
// Whether CUDA may round float32 inputs of matrix products and convolutions to TF32. Off at first.
void lg_set_tf32(bool allowed);
bool lg_has_tf32(void);

// ---- Making tensors

// A whole number promotes like an integer, any other like a float.
lg_operand *lg_number(double value);
lg_operand *lg_integer(int64_t value);
lg_operand *lg_boolean(bool value);

// Copies row-major elements from host memory.
lg_tensor *lg_from_host(const void *data, const int64_t *shape, int ndim, lg_dtype dtype,
                        lg_device *device);
// Shares row-major memory on `device`, which must outlive the tensor, its views and its graph.
lg_tensor *lg_from_pointer(void *data, const int64_t *shape, int ndim, lg_dtype dtype,
                           lg_device *device);
// Row-major and not initialised.
lg_tensor *lg_empty(const int64_t *shape, int ndim, lg_dtype dtype, lg_device *device);
lg_tensor *lg_full(const int64_t *shape, int ndim, lg_operand *value, lg_dtype dtype,
                   lg_device *device);

// Each thread has its own generator: a seed, and the number of draws made from it. Until one is
// set, the seed comes from the system, in each process.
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
// Copies the elements to host memory, row-major, as `dtype`.
bool lg_read(lg_tensor *x, lg_dtype dtype, void *data);
// The address of the first element, on the tensor's device.
bool lg_data(lg_tensor *x, void **data);

// ---- Converting. These return `x` itself when it already is as asked, lg_clone aside.

lg_tensor *lg_cast(lg_tensor *x, lg_dtype dtype);
lg_tensor *lg_transfer(lg_tensor *x, lg_device *device);
lg_tensor *lg_contiguous(lg_tensor *x);
lg_tensor *lg_clone(lg_tensor *x);

// ---- Elementwise functions, with broadcasting and promotion

// Formulas live as long as the process, and equal texts share one.
typedef struct lg_formula lg_formula;

// A function, such as "exp", "add" or "where". Here and in formulas, a name that is not also an op
// in Lua is the library's own, and may go.
const lg_formula *lg_function(const char *name);
// `inputs` is names between spaces. `text` is any number of `name = expression;` and then the
// results between commas: "d = x - y; d * d, 2 * d". It runs as one pass over memory.
const lg_formula *lg_formula_parse(const char *name, const char *inputs, const char *text);

// These take a formula with one result.
lg_tensor *lg_map(const lg_formula *formula, lg_operand *const *inputs, int count);
lg_tensor *lg_map1(const lg_formula *formula, lg_operand *a);
lg_tensor *lg_map2(const lg_formula *formula, lg_operand *a, lg_operand *b);
lg_tensor *lg_map3(const lg_formula *formula, lg_operand *a, lg_operand *b, lg_operand *c);

// Writes. They act as if every input were read first. One with a single target is differentiated,
// and fails if that is a leaf which requires a gradient.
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

// Over {..., time, width}. The mask is true for a key that is kept, or floats to add to the scores;
// for none, pass true. With `causal`, the last query is aligned with the last key.
lg_tensor *lg_attention(lg_tensor *q, lg_tensor *k, lg_tensor *v, lg_operand *mask, double scale,
                        bool causal);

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

// Whether this thread's ops are recorded for a backward pass. They are at first.
void lg_set_recording(bool recording);
bool lg_is_recording(void);
bool lg_requires_grad(const lg_tensor *x);
bool lg_set_requires_grad(lg_tensor *x, bool requires_grad);
bool lg_has_grad(lg_tensor *x);
lg_tensor *lg_grad(lg_tensor *x);
bool lg_set_grad(lg_tensor *x, lg_tensor *grad);
bool lg_clear_grad(lg_tensor *x);
// The same memory, cut from every derivative.
lg_tensor *lg_detach(lg_tensor *x);

// Adds to the gradient of every leaf. The seed is the output's own gradient, and for an output of
// one element it may be a number.
bool lg_backward(lg_tensor *output, lg_operand *seed);
// The gradient by one input, which leaves every lg_grad alone and keeps the graph. With
// `create_graph` it can be differentiated in turn.
lg_tensor *lg_gradient_by(lg_tensor *output, lg_operand *seed, lg_tensor *input, bool create_graph);

#ifdef __cplusplus
}
#endif

#endif
