// Convolution by cuDNN 9's graph API, if its headers were found when building and its library is
// found now.
#include "backend/cuda/convolution.h"

#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

#if CUDNN_MAJOR == 9
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/gpu.h"

// Later releases prefer a description of the card to a handle, which the earlier ones need.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// clang-format off
#define FUNCTIONS(X)                                                                        \
  X(cudnnCreate) X(cudnnSetStream) X(cudnnGetErrorString) X(cudnnBackendCreateDescriptor)   \
  X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute)  \
  X(cudnnBackendFinalize) X(cudnnBackendExecute)
// clang-format on
LG_CUDA_LIBRARY(dnn, FUNCTIONS, "cuDNN", "cudnn", "9")

#define SUCCEEDS(function, ...) (dnn.function(__VA_ARGS__) == CUDNN_STATUS_SUCCESS)

enum { PLANS = 1024, MAX_CANDIDATES = 256, MAX_WORKSPACE = 1 << 30, ALIGNMENT = 16 };

// ---- Descriptors

typedef cudnnBackendDescriptor_t descriptor;

// Descriptors that may refer to each other, and so end together.
typedef struct family {
  descriptor *members;
  size_t count, capacity;
} family;

typedef struct attribute {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  const void *values;
} attribute;

#define MANY(name, type, count, values) \
  { CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values }
#define ONE(name, type, value) MANY(name, type, 1, &(value))
#define MAKE(f, kind, ...) \
  make(f, kind, (attribute[]){__VA_ARGS__}, sizeof((attribute[]){__VA_ARGS__}) / sizeof(attribute))
#define GET(from, name, type, ...) \
  SUCCEEDS(cudnnBackendGetAttribute, from, CUDNN_ATTR_##name, CUDNN_TYPE_##type, __VA_ARGS__)

static descriptor blank(family *f, cudnnBackendDescriptorType_t kind) {
  descriptor made;
  if (!lg_reserve(&f->members, &f->capacity, f->count + 1, sizeof made) ||
      !SUCCEEDS(cudnnBackendCreateDescriptor, kind, &made)) {
    return NULL;
  }
  return f->members[f->count++] = made;
}

// NULL if cuDNN refuses it, or refused a descriptor that it names.
static descriptor make(family *f, cudnnBackendDescriptorType_t kind, const attribute *list,
                       size_t count) {
  descriptor made = blank(f, kind);
  for (const attribute *a = list; made && a < list + count; a++) {
    if ((a->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && !*(const descriptor *)a->values) ||
        !SUCCEEDS(cudnnBackendSetAttribute, made, a->name, a->type, a->count, a->values)) {
      return NULL;
    }
  }
  return made && SUCCEEDS(cudnnBackendFinalize, made) ? made : NULL;
}

static void dissolve(family *f) {
  while (f->count) dnn.cudnnBackendDestroyDescriptor(f->members[--f->count]);
  free(f->members);
  *f = (family){0};
}

// ---- A convolution as a graph of one operation

typedef enum role { INPUT, WEIGHT, OUTPUT, ROLES } role;
static const int64_t IDS[ROLES] = {'x', 'w', 'y'};

typedef struct problem {
  lg_convolution_params params;
  int64_t batch, channels, filters, dtype, result, tf32;
} problem;

// cuDNN takes two or three axes.
static int64_t axes_of(const problem *p) { return p->params.window.rank == 3 ? 3 : 2; }

// Each dtype's cudnnDataType_t.
enum { NONE = -1 };
static const int TYPES[] = {
#define LG_DTYPE(id, ...) LG_LIBRARY_NAMES(LG_CUDNN_NAME, __VA_ARGS__),
#include "dtypes.def"
#undef LG_DTYPE
};

static descriptor describe_tensor(family *f, const problem *p, role which, int64_t first,
                                  int64_t second, const int64_t *image) {
  int64_t axes = axes_of(p), sizes[2 + LG_AXES] = {first, second}, strides[2 + LG_AXES];
  memcpy(sizes + 2, image + LG_AXES - axes, axes * sizeof *sizes);
  for (int64_t i = axes + 1, stride = 1; i >= 0; stride *= sizes[i--]) strides[i] = stride;
  const int64_t alignment = ALIGNMENT;
  const cudnnDataType_t type = TYPES[p->dtype];
  return MAKE(f, CUDNN_BACKEND_TENSOR_DESCRIPTOR, ONE(TENSOR_DATA_TYPE, DATA_TYPE, type),
              MANY(TENSOR_DIMENSIONS, INT64, axes + 2, sizes),
              MANY(TENSOR_STRIDES, INT64, axes + 2, strides),
              ONE(TENSOR_UNIQUE_ID, INT64, IDS[which]),
              ONE(TENSOR_BYTE_ALIGNMENT, INT64, alignment));
}

static descriptor describe_window(family *f, const problem *p) {
  const lg_window *w = &p->params.window;
  const int64_t axes = axes_of(p), skipped = LG_AXES - axes;
  const cudnnDataType_t computed = TYPES[lg_compute_dtype((lg_dtype)p->dtype)];
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  return MAKE(f, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
              ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, computed),
              ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, mode),
              ONE(CONVOLUTION_SPATIAL_DIMS, INT64, axes),
              MANY(CONVOLUTION_PRE_PADDINGS, INT64, axes, w->padding + skipped),
              MANY(CONVOLUTION_POST_PADDINGS, INT64, axes, w->padding + skipped),
              MANY(CONVOLUTION_DILATIONS, INT64, axes, w->dilation + skipped),
              MANY(CONVOLUTION_FILTER_STRIDES, INT64, axes, w->stride + skipped));
}

// cuDNN finds the number of groups from the weight's shape.
static descriptor describe_operation(family *f, const problem *p) {
  const lg_window *w = &p->params.window;
  descriptor x = describe_tensor(f, p, INPUT, p->batch, p->channels, w->image);
  descriptor weight =
      describe_tensor(f, p, WEIGHT, p->filters, p->channels / p->params.groups, w->taps);
  descriptor y = describe_tensor(f, p, OUTPUT, p->batch, p->filters, w->grid);
  descriptor window = describe_window(f, p);
  static const float floats[] = {1, 0};
  static const double doubles[] = {1, 0};
  const bool wide = p->dtype == LG_FLOAT64;
  const cudnnBackendAttributeType_t scalar = wide ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  const void *one = wide ? (const void *)doubles : floats;
  const void *zero = wide ? (const void *)(doubles + 1) : floats + 1;
#define OPERATION(KIND, PASS, X, W, Y)                                            \
  MAKE(f, CUDNN_BACKEND_OPERATION_CONVOLUTION_##KIND##_DESCRIPTOR,                \
       ONE(OPERATION_CONVOLUTION_##PASS##_##X, BACKEND_DESCRIPTOR, x),            \
       ONE(OPERATION_CONVOLUTION_##PASS##_##W, BACKEND_DESCRIPTOR, weight),       \
       ONE(OPERATION_CONVOLUTION_##PASS##_##Y, BACKEND_DESCRIPTOR, y),            \
       ONE(OPERATION_CONVOLUTION_##PASS##_CONV_DESC, BACKEND_DESCRIPTOR, window), \
       {CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_ALPHA, scalar, 1, one},         \
       {CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_BETA, scalar, 1, zero})
  if (p->result == OUTPUT) return OPERATION(FORWARD, FORWARD, X, W, Y);
  if (p->result == INPUT) return OPERATION(BACKWARD_DATA, BWD_DATA, DX, W, DY);
  return OPERATION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY);
}

// An engine must repeat its results, and give the plain sum of products to rounding. On float32,
// the tensor cores mean TF32.
static bool is_exact_enough(family *f, const problem *p, descriptor candidate) {
  descriptor engine = blank(f, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  int64_t count = 0;
  if (!engine || !GET(candidate, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &count, &engine) ||
      !GET(engine, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, LG_COUNT(notes), &count, notes)) {
    return false;
  }
  for (int i = 0; i < count && i < LG_COUNT(notes); i++) {
    switch (notes[i]) {
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        if (p->dtype == LG_FLOAT32 && !p->tf32) return false;
        break;
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      case CUDNN_NUMERICAL_NOTE_FFT:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD: return false;
      default: break;
    }
  }
  return true;
}

// Lists cuDNN's engines for a graph, the most promising first.
static int64_t list_candidates(family *f, descriptor graph, cudnnBackendHeurMode_t mode,
                               descriptor *candidates) {
  descriptor advice = MAKE(f, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                           ONE(ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, graph),
                           ONE(ENGINEHEUR_MODE, HEUR_MODE, mode));
  int64_t count = 0, found = 0;
  if (!advice || !GET(advice, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, &count, NULL)) return 0;
  if (count > MAX_CANDIDATES) count = MAX_CANDIDATES;
  for (int i = 0; i < count; i++) {
    if (!(candidates[i] = blank(f, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR))) return 0;
  }
  if (!count || !GET(advice, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, count, &found, candidates)) {
    return 0;
  }
  return found < count ? found : count;
}

// ---- Plans

typedef struct plan {
  problem problem;
  family family;
  descriptor chosen;  // NULL if cuDNN does not take the problem
  int64_t workspace;
  bool recorded;
} plan;

// One for each device.
typedef struct session {
  cudnnHandle_t handle;
  bool ready;
  int64_t planned;
  plan plans[PLANS];
} session;

// A library built for another CUDA, or for newer cards alone, leaves the session unready.
static session *session_of(lg_device *device) {
  void **slot = lg_cuda_slot(device, &dnn);
  if (*slot) return *slot;
  session *s = *slot = lg_cuda_refuse_recording(device) ? lg_calloc(1, sizeof *s) : NULL;
  if (!s) return NULL;
  s->ready = SUCCEEDS(cudnnCreate, &s->handle) &&
             SUCCEEDS(cudnnSetStream, s->handle, lg_cuda_card_of(device)->stream);
  return s;
}

static cudnnStatus_t execute(const session *s, const plan *p, const lg_convolution_job *c,
                             void *work) {
  void *data[ROLES] = {c->x->data, c->weight->data, c->y->data};
  family f = {0};
  descriptor pointers = MAKE(&f, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                             MANY(VARIANT_PACK_DATA_POINTERS, VOID_PTR, ROLES, data),
                             MANY(VARIANT_PACK_UNIQUE_IDS, INT64, ROLES, IDS),
                             ONE(VARIANT_PACK_WORKSPACE, VOID_PTR, work));
  cudnnStatus_t status =
      pointers ? dnn.cudnnBackendExecute(s->handle, p->chosen, pointers) : CUDNN_STATUS_BAD_PARAM;
  dissolve(&f);
  return status;
}

// Chooses the first engine that runs, since some refuse only then. Fails for want of memory alone.
static bool choose(lg_device *device, const session *s, plan *p, const lg_convolution_job *c) {
  static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_INSTANT, CUDNN_HEUR_MODE_FALLBACK};
  family *f = &p->family;
  descriptor operation = describe_operation(f, &p->problem), candidates[MAX_CANDIDATES];
  descriptor graph = MAKE(f, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                          ONE(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, operation),
                          ONE(OPERATIONGRAPH_HANDLE, HANDLE, s->handle));
  for (int mode = 0; mode < LG_COUNT(modes); mode++) {
    for (int64_t i = 0, count = list_candidates(f, graph, modes[mode], candidates); i < count;
         i++) {
      if (!is_exact_enough(f, &p->problem, candidates[i])) continue;
      p->chosen = MAKE(f, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                       ONE(EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, candidates[i]),
                       ONE(EXECUTION_PLAN_HANDLE, HANDLE, s->handle));
      if (!p->chosen ||
          !GET(p->chosen, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &(int64_t){0}, &p->workspace) ||
          p->workspace > MAX_WORKSPACE) {
        continue;
      }
      void *work = lg_cuda_scratch(device, p->workspace);
      if (!work) return false;
      if (execute(s, p, c, work) == CUDNN_STATUS_SUCCESS) return true;
    }
  }
  p->chosen = NULL;
  dissolve(f);
  return true;
}

static bool run_anew(lg_device *device, session *s, const problem *q, const lg_convolution_job *c,
                     bool *done) {
  if (!lg_cuda_refuse_recording(device)) return false;
  plan made = {.problem = *q};
  if (!choose(device, s, &made, c)) {
    dissolve(&made.family);
    return false;
  }
  // A CUDA graph may still need the kernels that the oldest plan owns.
  plan *oldest = &s->plans[s->planned++ % PLANS];
  if (!oldest->recorded) dissolve(&oldest->family);
  *oldest = made;
  *done = made.chosen;
  return true;
}

static bool run_again(lg_device *device, const session *s, plan *p, const lg_convolution_job *c,
                      bool *done) {
  if (!p->chosen) return true;
  void *work = lg_cuda_scratch(device, p->workspace);
  if (!work) return false;
  p->recorded |= ((lg_gpu *)device)->mode != LG_RUNNING;
  cudnnStatus_t status = execute(s, p, c, work);
  *done = status == CUDNN_STATUS_SUCCESS;
  return *done || lg_fail("cuDNN failed: %s", dnn.cudnnGetErrorString(status));
}

// Most of its engines count in ints, and the fastest read 16 aligned bytes at a time.
static bool suits(const lg_array *a) {
  return TYPES[a->dtype] != NONE && lg_array_size(a) <= INT32_MAX &&
         (uintptr_t)a->data % ALIGNMENT == 0;
}

bool lg_cudnn_convolve(lg_device *device, const lg_convolution_job *c, bool *done) {
  if (!suits(c->x) || !suits(c->weight) || !suits(c->y) || !lg_cuda_load(&dnn_library)) return true;
  session *s = session_of(device);
  if (!s || !s->ready) return s;
  role result = c->result == c->y ? OUTPUT : c->result == c->x ? INPUT : WEIGHT;
  problem q = {*c->params,  c->x->shape[0], c->x->shape[1], c->y->shape[1],
               c->x->dtype, result,         lg_has_tf32()};
  for (plan *p = s->plans; p < s->plans + PLANS && p < s->plans + s->planned; p++) {
    if (memcmp(&p->problem, &q, sizeof q) == 0) return run_again(device, s, p, c, done);
  }
  return run_anew(device, s, &q, c, done);
}

#else

bool lg_cudnn_convolve(lg_device *device, const lg_convolution_job *convolution, bool *done) {
  (void)device, (void)convolution, (void)done;
  return true;
}

#endif
