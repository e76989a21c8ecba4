// The contract of each core kernel, under the name by which a back end offers it.
//
// Inputs have any strides and outputs are row-major and distinct from them, unless stated.
// Dimensions are negative, and any further dimensions in front are a batch. Parameters have no
// padding, so that they compare as bytes.
#pragma once

#include "backend/formula.h"
#include "core/device.h"

// "map": inputs of any dtype, numbers too, broadcast to the one shape of the outputs. Each is
// converted to lg_compute_dtype(dtype), and each result to its output's dtype: to bool by != 0, and
// to an integer by truncating and then wrapping. Outputs have any strides, and one may be the very
// same elements as an input, so all of an element's inputs are read before any result is stored.
typedef struct lg_map_params {
  const lg_formula *formula;
  lg_device *device;
  lg_dtype dtype, result_dtype;
} lg_map_params;

// "iota": no input; the int64 output is 1, 2, ...
typedef struct lg_iota_params {
  lg_device *device;
  int64_t length;
} lg_iota_params;

// "random": the input is the draw's key, one int64, as a number or on the device. An element
// depends on the key and its row-major position alone.
typedef enum lg_distribution { LG_UNIFORM, LG_NORMAL, LG_INTEGERS } lg_distribution;
typedef struct lg_random_params {
  lg_device *device;
  lg_distribution distribution;  // uniform is in [0, 1) in the output's own dtype
  lg_dtype dtype;
  int64_t low, high;  // for LG_INTEGERS, which are int64, with both ends included
  int64_t ndim, shape[LG_MAX_DIMS];
} lg_random_params;

// "check": no output. Fails with `message` if any element of the row-major bool input is true.
// Texts in parameters live as long as the process. A device that reports a failure late puts
// `caller` before the message, since the caller has returned by then.
typedef struct lg_check_params {
  const char *caller, *message;
} lg_check_params;

// "reduce": the output has size 1 in `dims`. Sums and products of integers and bools are int64.
// Extremes are NaN if any element is, and are never asked of nothing. The arg forms give the int64
// row-major position within `dims`, from 1, of the first extreme or NaN.
typedef enum lg_reduction {
  LG_SUM,
  LG_MEAN,
  LG_PROD,
  LG_MAX,
  LG_MIN,
  LG_ARGMAX,
  LG_ARGMIN
} lg_reduction;
typedef struct lg_reduce_params {
  lg_dims dims;
  int64_t reduction;
  int64_t has_one_sign;  // so that no partial sum overflows unless the whole does
} lg_reduce_params;

// "sum_of_powers", which is optional: LG_SUM of float magnitudes raised to a power of 1 or 2. The
// terms and the output are float64, in which no narrower square overflows or underflows.
typedef struct lg_powers_params {
  lg_dims dims;
  int64_t power;
  const lg_formula *term;  // abs or square
} lg_powers_params;

// "trues", which is optional: the positions, from 1, of the trues in a row-major bool vector.

// "scan": inclusive, with one dtype for input and output: int64 or a float. A running maximum
// is NaN from the first NaN on.
typedef enum lg_scan_kind { LG_CUMSUM, LG_CUMPROD, LG_LOGCUMSUMEXP, LG_CUMMAX } lg_scan_kind;
typedef struct lg_scan_params {
  int64_t dim;
  int32_t kind, reverse;
} lg_scan_params;

// "running_extreme", which is optional: the input is row-major, of a compute type. The outputs are
// its running maximum or minimum, and the int64 position, from 1, of the latest such value or NaN.
typedef struct lg_extreme_params {
  int32_t dim, largest;
} lg_extreme_params;

// "linear_scan": inputs a and b of one shape and float dtype. With p the position visited before i,
// y[i] = a[i] * y[p] + b[i], and the first y is its b.
//
// "scan_gradient", which is optional: the vjp of linear_scan or cumprod, in float32 or float64. The
// inputs are the factors a, the output's gradient g and the row-major output y of a scan that was
// not `lagged`. With n the position visited after i, it runs the recurrence backwards:
//   t[i] = a[n] * t[n] + g[i], in which zero times infinity is zero
// The first output, the gradient of a, is y[p] * t[i]. At the first position that is 0 for
// linear_scan and t for cumprod. For linear_scan a second output, the gradient of b, is t.
typedef struct lg_linear_scan_params {
  int64_t dim;
  int16_t reverse;
  int16_t lagged;     // the factor is a[p], not a[i]
  int32_t absorbing;  // zero times infinity is zero, as in the scalar op `times`
} lg_linear_scan_params;

// "gather": inputs x and an int64 index, with the same sizes outside `dim`.
// "scatter": inputs x, index, and a source with the index's shape and x's dtype. The output is x
// with the source added at the index, or put there, in which case the last along `dim` stays.
// Positions run from 1 to the size, or from -1 down. Others fail by lg_fail_position.
// A put is in place if the output is the very array x. It then writes nothing if it fails.
// In a gather, and in a put in place, the `joined` dimensions of x before `dim` count as
// one with it, in row-major order, so the index has that many fewer.
typedef struct lg_index_params {
  const char *caller;
  int32_t dim;
  int16_t adds, joined;
} lg_index_params;

// Sets `table` to x with the `joined` dimensions flattened into one, and `places` to those
// dimensions alone. Returns false if no single stride can walk them: the table's stride is then 1,
// and `places` gives the offsets.
bool lg_join_dims(const lg_array *x, const lg_index_params *params, lg_array *table,
                  lg_array *places);

// `what` is "index" or "label".
bool lg_fail_position(const char *what, int64_t position, int64_t size);

// "argsort": the int64 positions, from 1, of the first `length` in order. Stable in both
// directions; NaN is the largest, and the two zeros are equal.
typedef struct lg_argsort_params {
  int32_t dim, descending;
  int64_t length;
} lg_argsort_params;
// "select_rank", which is optional, has the same parameters and gives only the last of those.

// "matmul": inputs {..., m, k} and {..., k, n} with the same batch sizes and any one dtype but
// bool. k may be 0. Both pass lg_is_matrix_layout; batch strides are free, and often 0. "linear":
// inputs {m, k} and {n, k} likewise, but floats, and a bias: {n} with any stride, or a number.
// Optional.
//
// Whether the last two dimensions are rows or columns of adjacent elements that do not overlap.
// The stride of a dimension of size 1 says nothing. If so, gives what BLAS needs.
bool lg_is_matrix_layout(const lg_array *a, bool *column_major, int64_t *leading);

// These four are optional, and take row-major float inputs, with int64 labels.
// "softmax": input x.
// "softmax_gradient": inputs g and y, the output of "softmax".
typedef struct lg_softmax_params {
  int32_t dim, log;
} lg_softmax_params;

// "cross_entropy": inputs logits {..., classes} and labels {...}; output {...}. A label outside 1
// to classes that is not ignored fails by lg_fail_position.
// "cross_entropy_gradient": inputs g {...}, logits and labels; output like the logits.
typedef struct lg_cross_entropy_params {
  double smoothing;
  int64_t ignores, ignore_index;
} lg_cross_entropy_params;

// backend/portable.c has these three for every device.
// "concat": inputs of the output's dtype, end to end along `dim`.
// "unslice": zeros of `size` along `dim`, with the input at start, start + step, ... from 0.
// "transfer": the row-major input, from its own device.
typedef struct lg_concat_params {
  int64_t dim;
} lg_concat_params;
typedef struct lg_slice_params {
  int64_t dim, size, start, step, length;
} lg_slice_params;
