// The contracts of the kernels for networks, under the rules of primitives.h. Operands share one
// float dtype and are row-major, unless stated. Those for pooling and convolution are needed,
// and the rest are optional.
#pragma once

#include "backend/primitives.h"
#include "core/layout.h"

// A window that slides over an image. The grid is the output's spatial shape, and a tap is one
// position within the window (the kernel, in PyTorch). There are always three axes, of which the
// last `rank` are in the tensors' shapes and the others have size 1. Along an axis, tap t of the
// window at grid position p reads image position p * stride - padding + t * dilation, if there is
// one. A padded image has fewer than 2^31 positions.
enum { LG_AXES = 3 };
typedef struct lg_window {
  int64_t rank;
  int64_t image[LG_AXES], grid[LG_AXES], taps[LG_AXES];
  int64_t stride[LG_AXES], padding[LG_AXES], dilation[LG_AXES];
} lg_window;

static inline int64_t lg_volume(const int64_t sizes[LG_AXES]) {
  return sizes[0] * sizes[1] * sizes[2];
}

// The dimension before the window's axes.
static inline lg_dims lg_window_channels(const lg_window *window) {
  return lg_dim_bit(-1 - window->rank);
}

// Each of these is followed by its transpose. Their operands are all row-major, or all
// channels-last. "sum_pool": {..., image} to {..., grid}: each window's sum times `scale`.
// "sum_unpool": {..., grid} to {..., image}.
// "max_pool": {..., image} to {..., grid}, and to the int32 row-major position in the image, from
//   1, of the first maximum or NaN. No window lies wholly in the padding.
// "max_unpool": inputs {..., grid} and those positions, at which it adds them to zeros.
typedef struct lg_window_params {
  lg_window window;
  double scale;
  lg_dims inner;  // the operands' layout
} lg_window_params;

// How many elements apart the neighbouring positions of an operand lie.
static inline int64_t lg_position_pitch(const lg_window_params *params, const lg_array *a) {
  return params->inner ? LG_SIZE(a, -1 - params->window.rank) : 1;
}

// "unfold", which is needed and takes an lg_window: {..., image} to {..., taps, grid}, each of the
// two as one dimension, with zeros for the padding. "fold" is its transpose.

// The three derivatives of one trilinear form, over x {batch, channels, image}, the weight
// {filters, channels / groups, taps} and y {batch, filters, grid}. No size but the batch is 0.
// x and y are channels-last.
// "convolution": inputs x, the weight and perhaps a bias {filters}; output like y.
// "convolution_transpose": inputs y, the weight and perhaps a bias {channels}; output like x.
// "convolution_weight": inputs x and y; output like the weight.
typedef struct lg_convolution_params {
  lg_window window;
  int64_t groups;
} lg_convolution_params;

// A back end's own rearrangements of one weight. A kernel allocates and fills those that it wants.
enum { LG_PACKINGS = 2 };
typedef struct lg_packed_weight {
  void *data;
  size_t bytes;
  bool is_fresh;
} lg_packed_weight;

// Its owner clears `is_fresh` after each write to the weight, and frees the memory.
typedef struct lg_kept_weight {
  bool is_watched;  // if not, the weight may have changed unseen, so nothing is kept
  lg_packed_weight packings[LG_PACKINGS];
} lg_kept_weight;

// "fused_convolution": "convolution" or its transpose in float32 or float64, and then
//   clamp(scaled_difference(y, mean, scale) + shift + residual, low, high)
// rounded at each step as "map" would. The first three have one number for each channel, and the
// residual lies as y does. The first two inputs are the convolution's.
// "fused_product": the same after "matmul" of two matrices, or after "linear" if it `transposes`.
// A channel is a column, and y has any row-major shape.
typedef struct lg_epilogue_params {
  lg_convolution_params convolution;
  lg_kept_weight *kept;  // or NULL
  double low, high;      // infinite unless it clamps
  int16_t transposes, clamps;
  // Which input each is, or 0. `norm` is the mean, which the scale follows.
  int8_t bias, norm, shift, residual;
} lg_epilogue_params;

// "normalize": inputs x {batch, groups, members, positions}, and a weight and a bias {groups,
//   members, 1} in the compute dtype. A set is the elements that share a mean and a variance: one
//   group's members and positions in one example, or for batch norm, which has one member, in all
//   examples. Outputs y, and each set's lg_moments (see kernels/moments.h) as float64 {sets, 3}.
// "normalize_gradient": inputs g, x, the weight and those moments; outputs the gradients of x, the
//   weight and the bias.
// If `centred`, x may instead be channels-last, with its groups and members innermost. Then so are
// y and the gradients of both.
#define LG_NORM_CHANNELS (lg_dim_bit(-2) | lg_dim_bit(-3))
typedef struct lg_normalize_params {
  double eps;
  int32_t across_batch;
  int32_t centred;  // if not, the mean is taken to be 0
} lg_normalize_params;

// With one position x has both layouts, and this says whether a set lies across them.
static inline bool lg_normalizes_nhwc(const lg_normalize_params *params, const lg_array *x) {
  return !lg_is_row_major(x) ||
         (params->across_batch && x->shape[3] == 1 && x->shape[1] > 1 && x->shape[0] > 0);
}

// Operands are {..., time, heads, columns}, and inputs have any strides.
// "attention": inputs q, k, v and perhaps a bool mask {..., queries, heads, keys}. Outputs the
//   result, and each query's logsumexp {..., queries, heads, 1} in the compute dtype. A query that
//   sees no key gives zeros and +infinity.
// "additive_attention": the same, with a mask in the compute dtype that is added to the scores.
// "attention_gradient": inputs g, those two outputs and then those inputs; outputs the gradients
//   of q, k and v.
// In both, a weight or a gradient of 0 absorbs an infinity or a NaN: what is hidden never counts.
// "absorbing_matmul", which is needed: "matmul" of floats, less each term that has a factor of 0.
typedef struct lg_attention_params {
  double scale;
  int32_t causal;  // query i sees key j if j <= i + keys - queries
  // There is one more input, the int64 {..., 1, heads, 1}. Each head has only that many keys, taken
  // within 0 and the size. The others are not read, and their gradients are zeros.
  int32_t has_lengths;
  // Above 0, there is a last input, the row-major int64 seeds {..., 1, heads, 1}. After the
  // softmax, a weight is multiplied by lg_dropout_factor if lg_dropout_keeps it, and is otherwise
  // 0.
  double dropout;
} lg_attention_params;

// "attention_kept", which is needed: from those seeds as {..., heads, 1, 1}, to the bool {...,
// heads,
//   queries, keys}, which is true where dropout keeps a weight.
typedef struct lg_kept_params {
  int64_t queries, keys;
  double dropout;
} lg_kept_params;

// "lstm": inputs what each step's input adds to the gates {time, batch, 4 * width}, the first h and
//   c {batch, width} and the recurrent weight {4 * width, width}. Outputs every h and c {time,
//   batch, width}, and the gates after their activations: input, forget, candidate and output.
// "lstm_gradient": inputs the gradients of every h and of every c (any strides), the gates, every
//   c, the first c and the weight; outputs the gradients of the first three inputs of "lstm".
typedef struct lg_lstm_params {
  int64_t reverse;
} lg_lstm_params;
