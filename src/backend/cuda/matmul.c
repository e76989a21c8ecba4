// Matrix products: floats by cuBLAS, and integers by our own kernel.
#include "cuda/matmul.h"

#include "backend/cuda/blas.h"

// clang-format off
#define FUNCTIONS(X)                                                                             \
  X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasSetWorkspace) X(cublasSetMathMode) \
  X(cublasGemmEx_64) X(cublasGemmStridedBatchedEx_64)
// clang-format on
LG_CUDA_LIBRARY(blas, FUNCTIONS, "cuBLAS", "cublas", "12", "13")

#define BLAS(device, name, ...) lg_blas_succeeded(device, #name, blas.name(__VA_ARGS__))

bool lg_blas_succeeded(lg_device *device, const char *call, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) return lg_cuda_fail_memory(device);
  return status == CUBLAS_STATUS_SUCCESS || lg_fail("cuBLAS error %d in %s", (int)status, call);
}

void *lg_blas_workspace(lg_device *device) {
  static const char owner = 0;
  void **slot = lg_cuda_slot(device, &owner);
  if (!*slot && !LG_DRIVER(device, cuMemAlloc, (CUdeviceptr *)slot, LG_BLAS_WORKSPACE))
    *slot = NULL;
  return *slot;
}

cublasHandle_t lg_cuda_blas(lg_device *device) {
  void **slot = lg_cuda_slot(device, &blas);
  if (*slot) return *slot;
  cublasHandle_t handle;
  if (!lg_cuda_refuse_recording(device) || !lg_cuda_load(&blas_library) ||
      !lg_blas_workspace(device) || !BLAS(device, cublasCreate, &handle)) {
    return NULL;
  }
  // Setting the stream forgets the workspace, so it comes first.
  if (BLAS(device, cublasSetStream, handle, lg_cuda_card_of(device)->stream) &&
      BLAS(device, cublasSetWorkspace, handle, lg_blas_workspace(device), LG_BLAS_WORKSPACE) &&
      BLAS(device, cublasSetMathMode, handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)) {
    return *slot = handle;
  }
  blas.cublasDestroy(handle);
  return NULL;
}

// Each dtype's cudaDataType_t.
enum { NONE = -1 };
static const int TYPES[] = {
#define LG_DTYPE(id, ...) LG_LIBRARY_NAMES(LG_CUDA_NAME, __VA_ARGS__),
#include "dtypes.def"
#undef LG_DTYPE
};

bool lg_blas_check_dtype(lg_dtype dtype) {
  return TYPES[dtype] != NONE || lg_fail_dtype("cuBLAS", dtype);
}

// Halves go to the tensor cores, and are summed in float32.
lg_blas_types lg_blas_types_of(lg_dtype dtype) {
  static const float floats[] = {0, 1};
  static const double doubles[] = {0, 1};
  cudaDataType_t data = TYPES[dtype], scale = TYPES[lg_compute_dtype(dtype)];
  if (dtype == LG_FLOAT64) {
    return (lg_blas_types){data, scale, CUBLAS_COMPUTE_64F, doubles, doubles + 1};
  }
  bool tf32 = dtype == LG_FLOAT32 && lg_has_tf32();
  return (lg_blas_types){data, scale, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                         floats, floats + 1};
}

lg_blas_matrix lg_blas_matrix_of(const lg_array *a) {
  bool column_major = false;
  int64_t leading = 0;
  lg_is_matrix_layout(a, &column_major, &leading);
  return (lg_blas_matrix){column_major ? CUBLAS_OP_T : CUBLAS_OP_N, leading};
}

static const lg_dims MATRIX_DIMS = 3;

// cuBLAS takes one batch dimension, with strides that do not go back: the longest, or -1.
static int take_batch(lg_loop *loop, int64_t *count) {
  int best = -1;
  *count = 1;
  for (int d = 0; d < loop->ndim; d++) {
    if (loop->shape[d] > *count && loop->strides[1][d] >= 0 && loop->strides[2][d] >= 0) {
      *count = loop->shape[best = d];
    }
  }
  if (best >= 0) loop->shape[best] = 1;
  loop->size /= *count;
  return best;
}

bool lg_blas_multiply(const lg_array *a, const lg_array *b, const lg_array *c, bool adds) {
  if (lg_blas_wants_padding(a, b, c)) return lg_blas_multiply_padded(a, b, c, adds);
  lg_device *device = c->device;
  cublasHandle_t handle = lg_cuda_blas(device);
  if (!handle) return false;
  int64_t m = LG_SIZE(c, -2), n = LG_SIZE(c, -1), k = LG_SIZE(a, -1), count;
  int64_t size = (int64_t)lg_dtype_size(c->dtype);
  if (!lg_blas_check_dtype(c->dtype)) return false;
  lg_blas_types types = lg_blas_types_of(c->dtype);
  lg_blas_matrix left = lg_blas_matrix_of(b), right = lg_blas_matrix_of(a);
  const void *beta = adds ? types.one : types.zero;
  lg_loop loop;
  lg_loop_init(&loop, (const lg_array *[]){c, a, b}, 3, MATRIX_DIMS, LG_LOGICAL_ORDER);
  int d = take_batch(&loop, &count);
  bool queued = true;
  for (int64_t i = 0; queued && i < loop.size; i++) {
    int64_t offsets[3];
    lg_loop_offsets(&loop, i, offsets);
    char *at_c = c->data + offsets[0] * size, *at_a = a->data + offsets[1] * size;
    char *at_b = b->data + offsets[2] * size;
    queued =
        d < 0 ? BLAS(device, cublasGemmEx_64, handle, left.operation, right.operation, n, m, k,
                     types.one, at_b, types.data, left.leading, at_a, types.data, right.leading,
                     beta, at_c, types.data, n, types.compute, CUBLAS_GEMM_DEFAULT)
              : BLAS(device, cublasGemmStridedBatchedEx_64, handle, left.operation, right.operation,
                     n, m, k, types.one, at_b, types.data, left.leading, loop.strides[2][d], at_a,
                     types.data, right.leading, loop.strides[1][d], beta, at_c, types.data, n,
                     loop.strides[0][d], count, types.compute, CUBLAS_GEMM_DEFAULT);
  }
  return queued;
}

static lg_matmul_args describe(const lg_array *a, const lg_array *b, const lg_array *c) {
  lg_matmul_args args = {.a = a->data,
                         .b = b->data,
                         .c = c->data,
                         .dtype = c->dtype,
                         .m = LG_SIZE(c, -2),
                         .n = LG_SIZE(c, -1),
                         .k = LG_SIZE(a, -1),
                         .a_strides = {LG_STRIDE(a, -2), LG_STRIDE(a, -1)},
                         .b_strides = {LG_STRIDE(b, -2), LG_STRIDE(b, -1)}};
  lg_cuda_walk(&args.batch, (const lg_array *[]){c, a, b}, 3, MATRIX_DIMS);
  return args;
}

static bool multiply_integers(const lg_array *a, const lg_array *b, const lg_array *c) {
  lg_matmul_args args = describe(a, b, c);
  int64_t tiles = lg_ceil_div(args.m, LG_MATMUL_TILE) * lg_ceil_div(args.n, LG_MATMUL_TILE);
  return lg_cuda_launch(c->device, &(lg_cuda_build){.file = "matmul.cu", .entry = "matmul"},
                        (lg_cuda_grid){.blocks = args.batch.size * tiles}, &args);
}

LG_CUDA_KERNEL(matmul) {
  const lg_array *a = launch->inputs[0], *b = launch->inputs[1], *c = launch->outputs[0];
  if (LG_SIZE(a, -1) == 0) {
    return lg_cuda_zero(launch->device, c->data, lg_array_size(c) * lg_dtype_size(c->dtype));
  }
  return lg_is_float(c->dtype) ? lg_blas_multiply(a, b, c, false) : multiply_integers(a, b, c);
}

LG_CUDA_KERNEL(absorbing_matmul) {
  const lg_array *c = launch->outputs[0];
  lg_matmul_args args = describe(launch->inputs[0], launch->inputs[1], c);
  lg_cuda_build build = {"absorbing.cu", "absorb", "DTYPE", {c->dtype}};
  return lg_cuda_matmul(launch) &&
         lg_cuda_launch(c->device, &build, lg_cuda_grid_for(lg_array_size(c)), &args);
}
