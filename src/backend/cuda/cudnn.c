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
#include "cuda/transpose.h"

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

enum { PLANS = 1024, MAX_CANDIDATES = 256, ALIGNMENT = 16 };

// ---- Descriptors

typedef cudnnBackendDescriptor_t descriptor;

// Descriptors that may refer to each other, and so end together.
typedef struct descriptor_list {
  descriptor *items;
  size_t count, capacity;
} descriptor_list;

typedef struct attribute {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  const void *values;
} attribute;

#define MANY(name, type, count, values) \
  { CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values }
#define ONE(name, type, value) MANY(name, type, 1, &(value))
#define MAKE(owner, kind, ...)                  \
  make(owner, kind, (attribute[]){__VA_ARGS__}, \
       sizeof((attribute[]){__VA_ARGS__}) / sizeof(attribute))
#define GET(from, name, type, ...) \
  SUCCEEDS(cudnnBackendGetAttribute, from, CUDNN_ATTR_##name, CUDNN_TYPE_##type, __VA_ARGS__)

static descriptor blank(descriptor_list *owner, cudnnBackendDescriptorType_t kind) {
  descriptor made;
  if (!lg_reserve(&owner->items, &owner->capacity, owner->count + 1, sizeof made) ||
      !SUCCEEDS(cudnnBackendCreateDescriptor, kind, &made)) {
    return NULL;
  }
  return owner->items[owner->count++] = made;
}

// NULL if cuDNN refuses it, or refused a descriptor that it names.
static descriptor make(descriptor_list *owner, cudnnBackendDescriptorType_t kind,
                       const attribute *list, size_t count) {
  descriptor made = blank(owner, kind);
  for (const attribute *a = list; made && a < list + count; a++) {
    if ((a->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && !*(const descriptor *)a->values) ||
        !SUCCEEDS(cudnnBackendSetAttribute, made, a->name, a->type, a->count, a->values)) {
      return NULL;
    }
  }
  return made && SUCCEEDS(cudnnBackendFinalize, made) ? made : NULL;
}

static void destroy_all(descriptor_list *owner) {
  while (owner->count) dnn.cudnnBackendDestroyDescriptor(owner->items[--owner->count]);
  free(owner->items);
  *owner = (descriptor_list){0};
}

// ---- A convolution as a graph of one operation

typedef enum role { INPUT, WEIGHT, OUTPUT, ROLES } role;
static const int64_t IDS[ROLES] = {'x', 'w', 'y'};

typedef struct problem {
  lg_convolution_params params;
  int64_t batch, channels, filters, dtype, result, tf32, nhwc;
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

static descriptor describe_tensor(descriptor_list *owner, const problem *p, role which,
                                  int64_t first, int64_t second, const int64_t *image) {
  int64_t axes = axes_of(p), sizes[2 + LG_AXES] = {first, second}, strides[2 + LG_AXES];
  memcpy(sizes + 2, image + LG_AXES - axes, axes * sizeof *sizes);
  int64_t stride = p->nhwc ? second : 1;
  for (int64_t i = axes + 1; i >= 2; stride *= sizes[i--]) strides[i] = stride;
  strides[1] = p->nhwc ? 1 : stride, strides[0] = p->nhwc ? stride : stride * second;
  const int64_t alignment = ALIGNMENT;
  const cudnnDataType_t type = TYPES[p->dtype];
  return MAKE(owner, CUDNN_BACKEND_TENSOR_DESCRIPTOR, ONE(TENSOR_DATA_TYPE, DATA_TYPE, type),
              MANY(TENSOR_DIMENSIONS, INT64, axes + 2, sizes),
              MANY(TENSOR_STRIDES, INT64, axes + 2, strides),
              ONE(TENSOR_UNIQUE_ID, INT64, IDS[which]),
              ONE(TENSOR_BYTE_ALIGNMENT, INT64, alignment));
}

static descriptor describe_window(descriptor_list *owner, const problem *p) {
  const lg_window *w = &p->params.window;
  const int64_t axes = axes_of(p), skipped = LG_AXES - axes;
  const cudnnDataType_t computed = TYPES[lg_compute_dtype((lg_dtype)p->dtype)];
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  return MAKE(owner, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
              ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, computed),
              ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, mode),
              ONE(CONVOLUTION_SPATIAL_DIMS, INT64, axes),
              MANY(CONVOLUTION_PRE_PADDINGS, INT64, axes, w->padding + skipped),
              MANY(CONVOLUTION_POST_PADDINGS, INT64, axes, w->padding + skipped),
              MANY(CONVOLUTION_DILATIONS, INT64, axes, w->dilation + skipped),
              MANY(CONVOLUTION_FILTER_STRIDES, INT64, axes, w->stride + skipped));
}

// cuDNN finds the number of groups from the weight's shape.
static descriptor describe_operation(descriptor_list *owner, const problem *p) {
  const lg_window *w = &p->params.window;
  descriptor x = describe_tensor(owner, p, INPUT, p->batch, p->channels, w->image);
  descriptor weight =
      describe_tensor(owner, p, WEIGHT, p->filters, p->channels / p->params.groups, w->taps);
  descriptor y = describe_tensor(owner, p, OUTPUT, p->batch, p->filters, w->grid);
  descriptor window = describe_window(owner, p);
  static const float floats[] = {1, 0};
  static const double doubles[] = {1, 0};
  const bool wide = p->dtype == LG_FLOAT64;
  const cudnnBackendAttributeType_t scalar = wide ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  const void *one = wide ? (const void *)doubles : floats;
  const void *zero = wide ? (const void *)(doubles + 1) : floats + 1;
#define OPERATION(KIND, PASS, X, W, Y)                                            \
  MAKE(owner, CUDNN_BACKEND_OPERATION_CONVOLUTION_##KIND##_DESCRIPTOR,            \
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

// An engine must be deterministic, and equal the direct sum up to rounding, which rules out FFT and
// Winograd. On float32, tensor cores imply TF32.
static bool is_exact_enough(descriptor_list *owner, const problem *p, descriptor candidate) {
  descriptor engine = blank(owner, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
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
static int64_t list_candidates(descriptor_list *owner, descriptor graph,
                               cudnnBackendHeurMode_t mode, descriptor *candidates) {
  descriptor advice = MAKE(owner, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                           ONE(ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, graph),
                           ONE(ENGINEHEUR_MODE, HEUR_MODE, mode));
  int64_t count = 0, found = 0;
  if (!advice || !GET(advice, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, &count, NULL)) return 0;
  if (count > MAX_CANDIDATES) count = MAX_CANDIDATES;
  for (int i = 0; i < count; i++) {
    if (!(candidates[i] = blank(owner, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR))) return 0;
  }
  if (!count || !GET(advice, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, count, &found, candidates)) {
    return 0;
  }
  return found < count ? found : count;
}

// ---- Plans

typedef struct engine {
  descriptor configuration, built;
  int64_t workspace;
  enum { UNBUILT, UNTRIED, WORKS, REFUSED } state;
} engine;

// A problem's engines, the most promising first. Each is built when it is first wanted.
typedef struct plan {
  problem problem;
  descriptor_list descriptors;
  descriptor graph;
  engine *engines;
  size_t count, capacity;
  int modes_asked;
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
  cudnnStatus_t status = dnn.cudnnCreate(&s->handle);
  // There may be more memory at a later call.
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED) {
    free(s);
    lg_fail("cuDNN cannot start: %s", dnn.cudnnGetErrorString(status));
    return *slot = NULL;
  }
  s->ready = status == CUDNN_STATUS_SUCCESS &&
             SUCCEEDS(cudnnSetStream, s->handle, lg_cuda_card_of(device)->stream);
  return s;
}

static cudnnStatus_t execute(const session *s, const engine *e, void *const *data, void *work) {
  descriptor_list owner = {0};
  descriptor pointers = MAKE(&owner, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                             MANY(VARIANT_PACK_DATA_POINTERS, VOID_PTR, ROLES, data),
                             MANY(VARIANT_PACK_UNIQUE_IDS, INT64, ROLES, IDS),
                             ONE(VARIANT_PACK_WORKSPACE, VOID_PTR, work));
  cudnnStatus_t status =
      pointers ? dnn.cudnnBackendExecute(s->handle, e->built, pointers) : CUDNN_STATUS_BAD_PARAM;
  destroy_all(&owner);
  return status;
}

static plan *find_plan(lg_device *device, session *s, const problem *q) {
  for (plan *p = s->plans; p < s->plans + PLANS && p < s->plans + s->planned; p++) {
    if (memcmp(&p->problem, q, sizeof *q) == 0) return p;
  }
  if (!lg_cuda_refuse_recording(device)) return NULL;
  // A CUDA graph may still need the kernels that the oldest plan owns.
  plan *p = &s->plans[s->planned++ % PLANS];
  if (!p->recorded) destroy_all(&p->descriptors);
  free(p->engines);
  *p = (plan){.problem = *q};
  descriptor operation = describe_operation(&p->descriptors, q);
  p->graph = MAKE(&p->descriptors, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                  ONE(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, operation),
                  ONE(OPERATIONGRAPH_HANDLE, HANDLE, s->handle));
  return p;
}

// NULL past the last.
static engine *engine_at(plan *p, size_t index) {
  static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_INSTANT, CUDNN_HEUR_MODE_FALLBACK};
  while (index == p->count && p->modes_asked < LG_COUNT(modes)) {
    descriptor candidates[MAX_CANDIDATES];
    int64_t count = list_candidates(&p->descriptors, p->graph, modes[p->modes_asked++], candidates);
    if (!lg_reserve(&p->engines, &p->capacity, p->count + count, sizeof *p->engines)) return NULL;
    for (int64_t i = 0; i < count; i++)
      p->engines[p->count++] = (engine){.configuration = candidates[i]};
  }
  return index < p->count ? &p->engines[index] : NULL;
}

static bool build(const session *s, plan *p, engine *e) {
  if (!is_exact_enough(&p->descriptors, &p->problem, e->configuration)) return false;
  e->built = MAKE(&p->descriptors, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                  ONE(EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, e->configuration),
                  ONE(EXECUTION_PLAN_HANDLE, HANDLE, s->handle));
  return e->built &&
         GET(e->built, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &(int64_t){0}, &e->workspace);
}

// The last two leave a message.
typedef enum outcome { DONE, NOT_TAKEN, SHORT_OF_MEMORY, FAILED } outcome;

static outcome failure(void) {
  return lg_error_status() == LG_OUT_OF_MEMORY ? SHORT_OF_MEMORY : FAILED;
}

// Runs the first engine that has room now, and that works, since some refuse only when they run.
static outcome run_best(lg_device *device, const session *s, plan *p, void *const *data) {
  int64_t too_much = INT64_MAX;
  engine *e;
  for (size_t i = 0; (e = engine_at(p, i)); i++) {
    if (e->state == UNBUILT && !lg_cuda_refuse_recording(device)) return FAILED;
    if (e->state == UNBUILT) e->state = build(s, p, e) ? UNTRIED : REFUSED;
    if (e->state == REFUSED || e->workspace >= too_much) continue;
    void *work = lg_cuda_scratch(device, e->workspace);
    if (!work && failure() == FAILED) return FAILED;
    if (!work) {
      too_much = e->workspace;
      continue;
    }
    if (e->state == UNTRIED && !lg_cuda_refuse_recording(device)) return FAILED;
    p->recorded |= ((lg_gpu *)device)->mode != LG_RUNNING;
    cudnnStatus_t status = execute(s, e, data, work);
    if (status == CUDNN_STATUS_SUCCESS) return e->state = WORKS, DONE;
    if (e->state == WORKS)
      return lg_fail("cuDNN failed: %s", dnn.cudnnGetErrorString(status)), FAILED;
    e->state = REFUSED;
  }
  return too_much < INT64_MAX ? SHORT_OF_MEMORY : NOT_TAKEN;
}

// ---- Layouts

static int64_t plane_of(const lg_array *a) { return lg_count_elements(a->shape + 2, a->ndim - 2); }

// Between two layouts of an array like `a`.
static bool transpose(const lg_array *a, const void *from, void *to, bool to_nhwc) {
  int64_t channels = a->shape[1], plane = plane_of(a);
  int64_t tiles = lg_ceil_div(channels, LG_TRANSPOSE_TILE) * lg_ceil_div(plane, LG_TRANSPOSE_TILE);
  lg_transpose_args args = {from, to, to_nhwc ? channels : plane, to_nhwc ? plane : channels};
  return lg_cuda_launch(a->device,
                        &(lg_cuda_build){"transpose.cu", "transpose", "DTYPE", {a->dtype}},
                        (lg_cuda_grid){.blocks = a->shape[0] * tiles}, &args);
}

// Images come as NHWC and the weight as NCHW, and cuDNN wants all three alike.
static outcome run_in_layout(lg_device *device, session *s, const problem *q,
                             const lg_convolution_job *c) {
  const lg_array *arrays[ROLES] = {c->x, c->weight, c->y};
  void *data[ROLES];
  plan *p = find_plan(device, s, q);
  if (!p) return FAILED;
  if (!engine_at(p, 0)) return NOT_TAKEN;
  for (int i = 0; i < ROLES; i++) {
    const lg_array *a = arrays[i];
    data[i] = a->data;
    if (q->nhwc != (i == WEIGHT) || a->shape[1] == 1 || plane_of(a) == 1) continue;
    data[i] = lg_cuda_scratch(device, lg_array_size(a) * lg_dtype_size(a->dtype));
    if (!data[i] || (i != q->result && !transpose(a, a->data, data[i], q->nhwc))) return failure();
  }
  outcome ran = run_best(device, s, p, data);
  if (ran != DONE || data[q->result] == c->result->data) return ran;
  return transpose(c->result, data[q->result], c->result->data, !q->nhwc) ? DONE : failure();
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
  problem q = {*c->params,
               c->x->shape[0],
               c->x->shape[1],
               c->y->shape[1],
               c->x->dtype,
               result,
               c->x->dtype == LG_FLOAT32 && lg_has_tf32(),
               false};
  outcome ran = NOT_TAKEN;
  for (q.nhwc = true; q.nhwc >= 0 && ran != DONE && ran != FAILED; q.nhwc--) {
    // Leaving gives back the scratch memory of a try.
    ran = lg_cuda_enter(device) ? run_in_layout(device, s, &q, c) : FAILED;
    lg_cuda_leave(device, true);
  }
  *done = ran == DONE;
  return ran == DONE || ran == NOT_TAKEN;
}

#else

bool lg_cudnn_convolve(lg_device *device, const lg_convolution_job *convolution, bool *done) {
  (void)device, (void)convolution, (void)done;
  return true;
}

#endif
