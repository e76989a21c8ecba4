// cuDNN's convolution, as plain loops. Unless STANDIN_CUDNN=1 it does not start, so that the back
// end's own kernels run.
#include "gemm.h"

#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

#if CUDNN_MAJOR == 9
#include <math.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// The engines that it offers, in order. Only the last is right for every problem.
enum { UNREPEATABLE, ON_TENSOR_CORES, REFUSING, PLAIN, ENGINES };
enum { X, W, Y, ROLES };
enum { MAX_ATTRIBUTES = 8, MAX_VALUES = 5, WORKSPACE = 1000 };

struct cudnnContext {
  CUstream stream;
};

typedef struct node {
  cudnnBackendDescriptorType_t kind;
  bool final;
  int count, engine;
  struct attribute {
    cudnnBackendAttributeName_t name;
    int64_t count;
    union {
      int64_t wholes[MAX_VALUES];
      struct node *nodes[MAX_VALUES];
      int choice;
    };
  } attributes[MAX_ATTRIBUTES];
} node;

// For specs.
long standin_convolutions;

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  if (!standin_setting("STANDIN_CUDNN", 0) || !standin_may_wait())
    return CUDNN_STATUS_NOT_INITIALIZED;
  *handle = calloc(1, sizeof **handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
  return status ? "refused by the stand-in" : "";
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
  *descriptor = memcpy(malloc(sizeof(node)), &(node){.kind = descriptorType}, sizeof(node));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  free(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  ((node *)descriptor)->final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
  node *n = (node *)descriptor;
  bool is_node = attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  bool is_long = is_node || attributeType == CUDNN_TYPE_INT64 ||
                 attributeType == CUDNN_TYPE_DOUBLE || attributeType == CUDNN_TYPE_VOID_PTR ||
                 attributeType == CUDNN_TYPE_HANDLE;
  if (n->final || (is_node && !(*(node *const *)arrayOfElements)->final)) {
    standin_abort("a cuDNN descriptor is used out of turn");
  }
  struct attribute *a = &n->attributes[n->count++];
  *a = (struct attribute){.name = attributeName, .count = elementCount};
  memcpy(a->wholes, arrayOfElements, elementCount * (is_long ? 8 : 4));
  return CUDNN_STATUS_SUCCESS;
}

static const struct attribute *find(const node *n, cudnnBackendAttributeName_t name) {
  for (int i = 0; i < n->count; i++) {
    if (n->attributes[i].name == name) return &n->attributes[i];
  }
  standin_abort("a cuDNN descriptor lacks attribute %d", name);
}

#define OF(n, name) find(n, CUDNN_ATTR_##name)

static const node *operation_of(const node *engine) {
  return OF(OF(engine, ENGINEHEUR_OPERATION_GRAPH)->nodes[0], OPERATIONGRAPH_OPS)->nodes[0];
}

// As in cuDNN 9.19, an engine on the tensor cores copies NCHW tensors to NHWC in its workspace. It
// also takes some of its own, here an eighth of that.
static int64_t workspace_of(const node *engine) {
  const node *op = operation_of(engine);
  int64_t bytes = WORKSPACE;
  for (int i = 0; engine->engine == ON_TENSOR_CORES && i < ROLES; i++) {
    const node *tensor = op->attributes[i].nodes[0];
    const int64_t *strides = OF(tensor, TENSOR_STRIDES)->wholes;
    int64_t size = OF(tensor, TENSOR_DIMENSIONS)->wholes[0] * strides[0] * 2;
    bytes += size / 8 + (strides[1] == 1 ? 0 : size);
  }
  return bytes;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
  const node *n = (const node *)descriptor;
  node **nodes = arrayOfElements;
  *elementCount = 1;
  if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    *elementCount = ENGINES;
    for (int i = 0; i < requestedElementCount; i++) *nodes[i] = *n, nodes[i]->engine = i;
  } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE) {
    **nodes = *n;
  } else if (attributeType == CUDNN_TYPE_NUMERICAL_NOTE) {
    *elementCount = n->engine <= ON_TENSOR_CORES;
    *(cudnnBackendNumericalNote_t *)arrayOfElements =
        n->engine ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  } else {
    *(int64_t *)arrayOfElements = workspace_of(OF(n, EXECUTION_PLAN_ENGINE_CONFIG)->nodes[0]);
  }
  return CUDNN_STATUS_SUCCESS;
}

// Shapes have three axes, after two other sizes.
typedef struct convolution {
  int result, engine;
  cudaDataType type;
  void *data[ROLES], *work;
  int64_t shapes[ROLES][5], strides[ROLES][5], padding[3], stride[3], dilation[3];
} convolution;

static int64_t volume(const int64_t *shape) {
  return shape[0] * shape[1] * shape[2] * shape[3] * shape[4];
}

static int64_t offset_of(const convolution *c, int role, const int64_t *at) {
  int64_t offset = 0;
  for (int d = 0; d < 5; d++) {
    if (at[d] < 0 || at[d] >= c->shapes[role][d]) return -1;
    offset += at[d] * c->strides[role][d];
  }
  return offset;
}

static void unflatten(int64_t index, const int64_t *shape, int64_t *at) {
  for (int d = 4; d >= 0; index /= shape[d--]) at[d] = index % shape[d];
}

static void convolve(void *data) {
  const convolution *c = data;
  const int64_t *weight = c->shapes[W], count = volume(c->shapes[c->result]);
  const int64_t each = volume(weight) / weight[0], groups = c->shapes[X][1] / weight[1];
  double *sums = calloc(count, sizeof *sums);
  for (int64_t i = 0; i < volume(c->shapes[Y]) * each; i++) {
    int64_t at[ROLES][5], offsets[ROLES];
    unflatten(i / each, c->shapes[Y], at[Y]);
    unflatten(at[Y][1] * each + i % each, weight, at[W]);
    at[X][0] = at[Y][0], at[X][1] = at[Y][1] / (weight[0] / groups) * weight[1] + at[W][1];
    for (int d = 0; d < 3; d++) {
      at[X][2 + d] = at[Y][2 + d] * c->stride[d] - c->padding[d] + at[W][2 + d] * c->dilation[d];
    }
    for (int role = 0; role < ROLES; role++) offsets[role] = offset_of(c, role, at[role]);
    if (offsets[X] < 0) continue;
    double term = c->engine == UNREPEATABLE ? NAN : 1;
    for (int role = 0; role < ROLES; role++) {
      if (role == c->result) continue;
      term *= standin_load(c->data[role], c->type, offsets[role], c->engine == ON_TENSOR_CORES);
    }
    sums[offsets[c->result]] += term;
  }
  for (int64_t i = 0; i < count; i++) standin_store(c->data[c->result], c->type, i, sums[i]);
  memset(c->work, 0xff, WORKSPACE);
  free(sums);
}

// Fills `size` values from the end, but for the first `kept`.
static void spread(int64_t *to, int size, const struct attribute *from, int kept,
                   int64_t otherwise) {
  for (int i = 0, missing = size - (int)from->count; i < size; i++) {
    to[i] = i < kept ? from->wholes[i] : i < kept + missing ? otherwise : from->wholes[i - missing];
  }
}

#define NAMES(PASS, x, w, y)                                                                      \
  {                                                                                               \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##w, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##y,                                            \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_CONV_DESC                                       \
  }

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  static const cudnnBackendAttributeName_t names[ROLES][4] = {
      NAMES(BWD_DATA, DX, W, DY), NAMES(BWD_FILTER, X, DW, DY), NAMES(FORWARD, X, W, Y)};
  static const cudaDataType types[] = {[CUDNN_DATA_FLOAT] = CUDA_R_32F,
                                       [CUDNN_DATA_DOUBLE] = CUDA_R_64F,
                                       [CUDNN_DATA_HALF] = CUDA_R_16F,
                                       [CUDNN_DATA_BFLOAT16] = CUDA_R_16BF};
  const node *pack = (node *)variantPack;
  const node *engine = OF((node *)executionPlan, EXECUTION_PLAN_ENGINE_CONFIG)->nodes[0];
  const node *op = operation_of(engine);
  if (engine->engine == REFUSING) return CUDNN_STATUS_NOT_SUPPORTED;
  convolution c = {
      .result = op->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR         ? Y
                : op->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ? X
                                                                                           : W,
      .engine = engine->engine,
      .work = OF(pack, VARIANT_PACK_WORKSPACE)->nodes[0]};
  for (int role = 0; role < ROLES; role++) {
    const node *tensor = find(op, names[c.result][role])->nodes[0];
    spread(c.shapes[role], 5, OF(tensor, TENSOR_DIMENSIONS), 2, 1);
    spread(c.strides[role], 5, OF(tensor, TENSOR_STRIDES), 2, 0);
    c.type = types[OF(tensor, TENSOR_DATA_TYPE)->choice];
    for (int i = 0; i < ROLES; i++) {
      if (OF(pack, VARIANT_PACK_UNIQUE_IDS)->wholes[i] != OF(tensor, TENSOR_UNIQUE_ID)->wholes[0])
        continue;
      c.data[role] = OF(pack, VARIANT_PACK_DATA_POINTERS)->nodes[i];
    }
    if ((intptr_t)c.data[role] % OF(tensor, TENSOR_BYTE_ALIGNMENT)->wholes[0]) {
      standin_abort("cuDNN was promised more alignment than a tensor has");
    }
  }
  const node *window = find(op, names[c.result][ROLES])->nodes[0];
  spread(c.padding, 3, OF(window, CONVOLUTION_PRE_PADDINGS), 0, 0);
  spread(c.stride, 3, OF(window, CONVOLUTION_FILTER_STRIDES), 0, 1);
  spread(c.dilation, 3, OF(window, CONVOLUTION_DILATIONS), 0, 1);
  standin_note(__func__, "tensor_cores = %s, nhwc = %s",
               c.engine == ON_TENSOR_CORES ? "true" : "false",
               c.strides[X][1] == 1 ? "true" : "false");
  standin_convolutions++;
  return standin_enqueue(handle->stream, convolve, &c, sizeof c) ? CUDNN_STATUS_EXECUTION_FAILED
                                                                 : CUDNN_STATUS_SUCCESS;
}
#endif
