// An op's parameters under names that users know, for reading a graph.
#include <string.h>

#include "backend/complex_primitives.h"
#include "backend/linalg_primitives.h"
#include "backend/nn_primitives.h"
#include "backend/sampling_primitives.h"
#include "backend/world.h"
#include "inspect.h"
#include "ops/ops.h"
#include "ops/strided.h"

static lg_option *add(lg_options *options, const char *name, lg_option_kind kind) {
  lg_option *option = &options->at[options->count++];
  *option = (lg_option){.name = name, .kind = kind};
  return option;
}

static void append(lg_option *option, double value) { option->values[option->count++] = value; }

#define NUMBER(name, value) append(add(options, name, LG_OPTION_NUMBER), (double)(value))
#define FLAG(name, value) append(add(options, name, LG_OPTION_FLAG), (value) != 0)
#define TEXT(name, value) (add(options, name, LG_OPTION_TEXT)->text = (value))

// Dimensions are given from 1, in a subject of `ndim`.
#define DIM(value) NUMBER("dim", (value) + ndim + 1)

static void add_dims(lg_options *options, lg_dims dims, int ndim) {
  lg_option *option = add(options, "dims", LG_OPTION_LIST);
  for (int d = -ndim; d < 0; d++)
    if (dims & lg_dim_bit(d)) append(option, d + ndim + 1);
}

static void add_permutation(lg_options *options, const lg_permute_params *params, int ndim) {
  lg_option *option = add(options, "dims", LG_OPTION_LIST);
  for (int i = ndim - 1; i >= 0; i--) append(option, params->sources[i] + ndim + 1);
}

static void add_list(lg_options *options, const char *name, const int64_t *values, int64_t count) {
  lg_option *option = add(options, name, LG_OPTION_LIST);
  for (int64_t i = 0; i < count; i++) append(option, (double)values[i]);
}

static void add_window(lg_options *options, const lg_window *window) {
  static const char *const NAMES[] = {"kernel", "stride", "padding", "dilation"};
  const int64_t *lists[] = {window->taps, window->stride, window->padding, window->dilation};
  for (int i = 0; i < LG_COUNT(NAMES); i++)
    add_list(options, NAMES[i], lists[i] + LG_AXES - window->rank, window->rank);
}

static void add_sampler(lg_options *options, const lg_sampler *s) {
  static const char *const MODES[] = {"nearest", "linear", "cubic"};
  static const char *const PADDINGS[] = {"zeros", "border", "reflection"};
  static const char *const UNITS[] = {"pixels", "edges", "corners"};
  TEXT("mode", MODES[s->mode]), TEXT("padding", PADDINGS[s->padding]),
      TEXT("units", UNITS[s->units]);
  add_list(options, "orders", (int64_t[]){s->orders[0], s->orders[1], s->orders[2]}, s->rank);
}

// Whether `kernel` is one of the words in `names`, or that with "_gradient" after it.
static bool is_among(const char *kernel, const char *names) {
  for (size_t length; *names; names += length + (names[length] == ' ')) {
    length = strcspn(names, " ");
    if (strncmp(kernel, names, length) == 0 &&
        (!kernel[length] || strcmp(kernel + length, "_gradient") == 0))
      return true;
  }
  return false;
}

// An entry of the table below, in which `p` is the parameters.
#define KERNELS(names, Params, ...) \
  if (is_among(kernel, names)) {    \
    const Params *p = params;       \
    __VA_ARGS__;                    \
    return;                         \
  }

void lg_list_options(const lg_op *op, const void *params, int ndim, lg_options *options) {
  static const char *const DISTRIBUTIONS[] = {"uniform", "normal", "integers"};
  const char *kernel = lg_op_kernel_name(op);
  options->count = 0;
  // clang-format off
  KERNELS("map", lg_map_params, TEXT("formula", p->formula->name), TEXT("dtype", lg_dtype_name(p->dtype)))
  KERNELS("random", lg_random_params, TEXT("distribution", DISTRIBUTIONS[p->distribution]);
          if (p->distribution == LG_INTEGERS) NUMBER("low", p->low), NUMBER("high", p->high))
  KERNELS("check", lg_check_params, TEXT("message", p->message))
  KERNELS("watch", lg_watch_params, TEXT("name", p->name))
  KERNELS("permute", lg_permute_params, add_permutation(options, p, ndim))
  KERNELS("slice unslice", lg_slice_params, DIM(p->dim), NUMBER("first", p->start + 1),
          NUMBER("length", p->length), NUMBER("step", p->step))
  KERNELS("as_strided", lg_strided_params, add_list(options, "strides", p->strides, p->ndim), NUMBER("offset", p->offset))
  KERNELS("split", lg_split_params, DIM(p->dim), NUMBER("length", p->length))
  KERNELS("concat", lg_concat_params, DIM(p->dim))
  KERNELS("reduce", lg_reduce_params, add_dims(options, p->dims, ndim))
  KERNELS("sum_of_powers", lg_powers_params, add_dims(options, p->dims, ndim), NUMBER("power", p->power))
  KERNELS("linear_scan scan_gradient", lg_linear_scan_params, DIM(p->dim), FLAG("reverse", p->reverse),
          FLAG("lagged", p->lagged), FLAG("absorbing", p->absorbing))
  KERNELS("scan", lg_scan_params, DIM(p->dim), FLAG("reverse", p->reverse))
  KERNELS("gather scatter", lg_index_params, DIM(p->dim), FLAG("adds", p->adds), NUMBER("joined", p->joined))
  KERNELS("argsort select_rank", lg_argsort_params, DIM(p->dim), FLAG("descending", p->descending))
  KERNELS("softmax", lg_softmax_params, DIM(p->dim))
  KERNELS("cross_entropy", lg_cross_entropy_params, NUMBER("label_smoothing", p->smoothing);
          if (p->ignores) NUMBER("ignore_index", p->ignore_index))
  KERNELS("sum_pool sum_unpool", lg_window_params, add_window(options, &p->window), NUMBER("scale", p->scale))
  KERNELS("max_pool max_unpool", lg_window_params, add_window(options, &p->window))
  KERNELS("convolution convolution_transpose convolution_weight", lg_convolution_params,
          add_window(options, &p->window), NUMBER("groups", p->groups))
  KERNELS("unfold fold", lg_window, add_window(options, p))
  KERNELS("sample splat", lg_sampler, add_sampler(options, p))
  KERNELS("roi_align", lg_sampler, NUMBER("scale", p->scale), NUMBER("sampling_ratio", p->ratio), FLAG("aligned", p->shift))
  KERNELS("normalize", lg_normalize_params, NUMBER("eps", p->eps),
          FLAG("across_batch", p->across_batch), FLAG("centred", p->centred))
  KERNELS("attention", lg_attention_params, NUMBER("scale", p->scale), FLAG("causal", p->causal), NUMBER("dropout", p->dropout))
  KERNELS("attention_kept", lg_kept_params, NUMBER("dropout", p->dropout))
  KERNELS("fft", lg_fft_params, NUMBER("length", p->length), NUMBER("scale", p->scale))
  KERNELS("lstm", lg_lstm_params, FLAG("reverse", p->reverse))
  KERNELS("solve_triangular", lg_solve_params, FLAG("transposed", p->transposed),
          FLAG("upper", p->upper), FLAG("unit_diagonal", p->unit_diagonal))
  KERNELS("collective", lg_collective_params, NUMBER("root", p->root))
  // clang-format on
}
