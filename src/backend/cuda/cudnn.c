// Convolution by cuDNN 9, if its headers were found when building and its library is found now.
#include "backend/cuda/convolution.h"

#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

#if CUDNN_MAJOR == 9
#include <stdlib.h>
#include <string.h>

// These calls are deprecated in favour of the graph API, which takes several times the code.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// clang-format off
#define FUNCTIONS(X)                                                                          \
  X(cudnnCreate) X(cudnnSetStream) X(cudnnGetErrorString)                                     \
  X(cudnnCreateTensorDescriptor) X(cudnnSetTensorNdDescriptor)                                \
  X(cudnnCreateFilterDescriptor) X(cudnnSetFilterNdDescriptor)                                \
  X(cudnnCreateConvolutionDescriptor) X(cudnnSetConvolutionNdDescriptor)                      \
  X(cudnnSetConvolutionGroupCount) X(cudnnSetConvolutionMathType)                             \
  X(cudnnGetConvolutionForwardAlgorithm_v7) X(cudnnGetConvolutionForwardWorkspaceSize)        \
  X(cudnnGetConvolutionBackwardDataAlgorithm_v7)                                              \
  X(cudnnGetConvolutionBackwardDataWorkspaceSize)                                             \
  X(cudnnGetConvolutionBackwardFilterAlgorithm_v7)                                            \
  X(cudnnGetConvolutionBackwardFilterWorkspaceSize)                                           \
  X(cudnnConvolutionForward) X(cudnnConvolutionBackwardData) X(cudnnConvolutionBackwardFilter)
// clang-format on
LG_CUDA_LIBRARY(dnn, FUNCTIONS, "cuDNN", "libcudnn.so.9")

enum { PLANS = 256, MOST_CANDIDATES = 16, MOST_WORKSPACE = 1 << 30 };

typedef enum pass { FORWARD, BY_DATA, BY_FILTER } pass;

typedef struct problem {
  lg_convolution_params params;
  int64_t batch, channels, filters, dtype, pass, tf32;
} problem;

typedef struct plan {
  problem problem;
  bool usable;
  int algorithm;
  cudnnMathType_t math;
  size_t workspace;
} plan;

// One for each device. Descriptors are plain host data, which cuDNN reads only during a call.
typedef struct session {
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t x, y;
  cudnnFilterDescriptor_t weight;
  cudnnConvolutionDescriptor_t convolution;
  bool ready;
  int64_t planned;
  plan plans[PLANS];
} session;

#define SUCCEEDS(function, ...) (dnn.function(__VA_ARGS__) == CUDNN_STATUS_SUCCESS)

// A library built for another CUDA, or for newer cards alone, leaves the session unready.
static session *session_of(lg_device *device) {
  void **slot = lg_cuda_slot(device, &dnn);
  if (!slot || *slot) return slot ? *slot : NULL;
  session *s = *slot = lg_calloc(1, sizeof(session));
  if (!s) return NULL;
  s->ready = SUCCEEDS(cudnnCreate, &s->handle) &&
             SUCCEEDS(cudnnSetStream, s->handle, lg_cuda_card_of(device)->stream) &&
             SUCCEEDS(cudnnCreateTensorDescriptor, &s->x) &&
             SUCCEEDS(cudnnCreateTensorDescriptor, &s->y) &&
             SUCCEEDS(cudnnCreateFilterDescriptor, &s->weight) &&
             SUCCEEDS(cudnnCreateConvolutionDescriptor, &s->convolution);
  return s;
}

// cuDNN takes two or three axes.
static int axes_of(const problem *p) { return p->params.window.rank == 3 ? 3 : 2; }

static int *list_axes(int *to, const problem *p, const int64_t *sizes) {
  for (int i = 0; i < axes_of(p); i++) to[i] = (int)sizes[LG_AXES - axes_of(p) + i];
  return to;
}

static bool describe_tensor(cudnnTensorDescriptor_t tensor, const problem *p, cudnnDataType_t type,
                            int64_t channels, const int64_t *image) {
  int sizes[2 + LG_AXES] = {(int)p->batch, (int)channels}, strides[2 + LG_AXES];
  list_axes(sizes + 2, p, image);
  for (int i = axes_of(p) + 1, stride = 1; i >= 0; stride *= sizes[i--]) strides[i] = stride;
  return SUCCEEDS(cudnnSetTensorNdDescriptor, tensor, type, axes_of(p) + 2, sizes, strides);
}

static bool describe(const session *s, const problem *p, cudnnMathType_t math) {
  static const cudnnDataType_t types[] = {[LG_FLOAT16] = CUDNN_DATA_HALF,
                                          [LG_BFLOAT16] = CUDNN_DATA_BFLOAT16,
                                          [LG_FLOAT32] = CUDNN_DATA_FLOAT,
                                          [LG_FLOAT64] = CUDNN_DATA_DOUBLE};
  const lg_window *w = &p->params.window;
  cudnnDataType_t type = types[p->dtype], computed = types[lg_compute_dtype((lg_dtype)p->dtype)];
  int sizes[2 + LG_AXES] = {(int)p->filters, (int)(p->channels / p->params.groups)};
  int padding[LG_AXES], stride[LG_AXES], dilation[LG_AXES];
  list_axes(sizes + 2, p, w->taps);
  return describe_tensor(s->x, p, type, p->channels, w->image) &&
         describe_tensor(s->y, p, type, p->filters, w->grid) &&
         SUCCEEDS(cudnnSetFilterNdDescriptor, s->weight, type, CUDNN_TENSOR_NCHW, axes_of(p) + 2,
                  sizes) &&
         SUCCEEDS(cudnnSetConvolutionNdDescriptor, s->convolution, axes_of(p),
                  list_axes(padding, p, w->padding), list_axes(stride, p, w->stride),
                  list_axes(dilation, p, w->dilation), CUDNN_CROSS_CORRELATION, computed) &&
         SUCCEEDS(cudnnSetConvolutionGroupCount, s->convolution, (int)p->params.groups) &&
         SUCCEEDS(cudnnSetConvolutionMathType, s->convolution, math);
}

// Takes cuDNN's first choice among those that repeat their results and need no huge workspace.
// Float32 keeps our math type, since cuDNN's default lets it use TF32.
#define CHOOSE(Pass, Perf, ...)                                                                 \
  do {                                                                                          \
    Perf found[MOST_CANDIDATES];                                                                \
    int count = 0;                                                                              \
    if (!SUCCEEDS(cudnnGetConvolution##Pass##Algorithm_v7, s->handle, __VA_ARGS__,              \
                  MOST_CANDIDATES, &count, found)) {                                            \
      count = 0;                                                                                \
    }                                                                                           \
    for (int i = 0; i < count && !made.usable; i++) {                                           \
      made.algorithm = found[i].algo;                                                           \
      if (p->dtype < LG_FLOAT32) made.math = found[i].mathType;                                 \
      made.usable = found[i].status == CUDNN_STATUS_SUCCESS &&                                  \
                    found[i].determinism == CUDNN_DETERMINISTIC && describe(s, p, made.math) && \
                    SUCCEEDS(cudnnGetConvolution##Pass##WorkspaceSize, s->handle, __VA_ARGS__,  \
                             found[i].algo, &made.workspace) &&                                 \
                    made.workspace <= MOST_WORKSPACE;                                           \
    }                                                                                           \
  } while (0)

static plan make_plan(const session *s, const problem *p) {
  plan made = {.problem = *p,
               .math = p->dtype < LG_FLOAT32 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH};
  if (p->dtype == LG_FLOAT32 && !p->tf32) made.math = CUDNN_FMA_MATH;
  if (!describe(s, p, made.math)) return made;
  if (p->pass == FORWARD) {
    CHOOSE(Forward, cudnnConvolutionFwdAlgoPerf_t, s->x, s->weight, s->convolution, s->y);
  } else if (p->pass == BY_DATA) {
    CHOOSE(BackwardData, cudnnConvolutionBwdDataAlgoPerf_t, s->weight, s->y, s->convolution, s->x);
  } else {
    CHOOSE(BackwardFilter, cudnnConvolutionBwdFilterAlgoPerf_t, s->x, s->y, s->convolution,
           s->weight);
  }
  return made;
}

static plan *find_plan(session *s, const problem *p) {
  for (int64_t i = 0; i < s->planned && i < PLANS; i++) {
    if (memcmp(&s->plans[i].problem, p, sizeof *p) == 0) return &s->plans[i];
  }
  plan *slot = &s->plans[s->planned++ % PLANS];
  *slot = make_plan(s, p);
  return slot;
}

static cudnnStatus_t run(const session *s, const plan *p, const lg_convolution_job *c, void *work) {
  static const float floats[] = {1, 0};
  static const double doubles[] = {1, 0};
  bool wide = p->problem.dtype == LG_FLOAT64;
  const void *one = wide ? (const void *)doubles : floats;
  const void *zero = wide ? (const void *)(doubles + 1) : floats + 1;
  void *x = c->x->data, *weight = c->weight->data, *y = c->y->data;
  if (p->problem.pass == FORWARD) {
    return dnn.cudnnConvolutionForward(s->handle, one, s->x, x, s->weight, weight, s->convolution,
                                       p->algorithm, work, p->workspace, zero, s->y, y);
  }
  if (p->problem.pass == BY_DATA) {
    return dnn.cudnnConvolutionBackwardData(s->handle, one, s->weight, weight, s->y, y,
                                            s->convolution, p->algorithm, work, p->workspace, zero,
                                            s->x, x);
  }
  return dnn.cudnnConvolutionBackwardFilter(s->handle, one, s->x, x, s->y, y, s->convolution,
                                            p->algorithm, work, p->workspace, zero, s->weight,
                                            weight);
}

// Its sizes are ints, and its fastest kernels read 16 aligned bytes at a time.
static bool suits(const lg_array *a) {
  return lg_array_size(a) <= INT32_MAX && (uintptr_t)a->data % 16 == 0;
}

bool lg_cudnn_convolve(lg_device *device, const lg_convolution_job *c, bool *done) {
  if (!suits(c->x) || !suits(c->weight) || !suits(c->y) || !lg_cuda_load(&dnn_library)) return true;
  session *s = session_of(device);
  if (!s || !s->ready) return s;
  pass which = c->result == c->y ? FORWARD : c->result == c->x ? BY_DATA : BY_FILTER;
  problem p = {*c->params,  c->x->shape[0], c->x->shape[1], c->y->shape[1],
               c->x->dtype, which,          lg_has_tf32()};
  plan *chosen = find_plan(s, &p);
  if (!chosen->usable || !describe(s, &p, chosen->math)) return true;
  void *work = chosen->workspace ? lg_cuda_scratch(device, chosen->workspace) : NULL;
  if (chosen->workspace && !work) return false;
  cudnnStatus_t status = run(s, chosen, c, work);
  *done = status == CUDNN_STATUS_SUCCESS;
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) chosen->usable = false;
  return *done || !chosen->usable || lg_fail("cuDNN failed: %s", dnn.cudnnGetErrorString(status));
}

#else

bool lg_cudnn_convolve(lg_device *device, const lg_convolution_job *convolution, bool *done) {
  (void)device, (void)convolution, (void)done;
  return true;
}

#endif
