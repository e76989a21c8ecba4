// What the host side of a CUDA kernel uses. docs/cuda.md says how to add one.
#pragma once

#include <cublas_v2.h>

#include "backend/codegen.h"
#include "core/error.h"
#include "cuda/shared.h"

// Starts a kernel's definition. The build lists each one that begins a line, for the back end,
// which calls it with the device current and locked. It must only queue work. A kernel that
// uploads, downloads or synchronises is simply never recorded into a graph.
#define LG_CUDA_KERNEL(name)                             \
  bool lg_cuda_##name(const lg_launch *launch);          \
  bool lg_cuda_entered_##name(const lg_launch *launch) { \
    return lg_cuda_run_entered(lg_cuda_##name, launch);  \
  }                                                      \
  bool lg_cuda_##name(const lg_launch *launch)
bool lg_cuda_run_entered(lg_kernel kernel, const lg_launch *launch);

// One build of a file in kernels/cuda, which is compiled at its first use. Each of the names,
// which are between spaces, is defined as a macro with its value. Builds are slow, so pass sizes as
// arguments. The texts must be literals: they are told apart by their addresses.
typedef struct lg_cuda_build {
  const char *file, *entry, *names;
  int values[10];
} lg_cuda_build;

typedef struct lg_cuda_grid {
  int64_t blocks;  // below 2^31; with none, nothing runs
  int threads;     // 0 for LG_BLOCK
  int blocks_y;    // below 2^16; 0 for 1
  int shared;      // bytes of lg_dynamic_shared; past 48 KiB too, up to lg_cuda_card's limit
} lg_cuda_grid;

// Queues a kernel. `args` is the struct that its LG_ENTRY names.
bool lg_cuda_launch(lg_device *device, const lg_cuda_build *build, lg_cuda_grid grid,
                    const void *args);

// Memory that lasts until the kernel's host side returns, and for the work queued by then.
void *lg_cuda_scratch(lg_device *device, size_t bytes);
bool lg_cuda_zero(lg_device *device, void *data, size_t bytes);
// For lg_raise. `text` is the message, or what a position is: "index" or "label".
lg_reporter lg_cuda_reporter(lg_device *device, const char *caller, const char *text);

typedef struct lg_cuda_card {
  int index, capability;  // 90 for 9.0
  int processors, cache_bytes;
  int float64_cost;  // in float32 instructions
  // Shared memory: the most for a block, a processor's, and what the driver adds to each block's.
  int max_shared, processor_shared, reserved_shared;
  void *stream;  // a cudaStream_t
} lg_cuda_card;
const lg_cuda_card *lg_cuda_card_of(const lg_device *device);

// ---- Shapes of work

static inline int64_t lg_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
// One thread for each of `count` items, or fewer for a huge count: the kernel loops by lg_threads.
lg_cuda_grid lg_cuda_grid_for(int64_t count);
lg_extent lg_cuda_extent(int64_t size);
// As lg_loop_init does, in logical order.
void lg_cuda_walk(lg_walk *walk, const lg_array *const *arrays, int count, lg_dims skipped);
// The most elements, up to 16 bytes, that lg_load_pack can take from rows of `length` at `data`.
int lg_cuda_pack_size(const void *data, lg_dtype dtype, int64_t length);
// Teams for `rows` of `length` steps in blocks of LG_BLOCK. If `along`, a row's elements are
// adjacent in memory; if not, neighbouring rows are.
lg_teams lg_cuda_teams(const lg_device *device, int64_t rows, int64_t length, bool along);
static inline lg_cuda_grid lg_cuda_grid_of_teams(lg_teams teams, int64_t rows) {
  return (lg_cuda_grid){.blocks = lg_ceil_div(rows, LG_BLOCK >> teams.size_log)};
}
// A row-major array in scratch memory, with the shape of `like`.
bool lg_cuda_scratch_array(lg_array *array, const lg_array *like, lg_dtype dtype);
static inline lg_array lg_cuda_swapped(lg_array a, int dim, int other) {
  int64_t size = a.shape[dim], stride = a.strides[dim];
  a.shape[dim] = a.shape[other], a.strides[dim] = a.strides[other];
  a.shape[other] = size, a.strides[other] = stride;
  return a;
}

// ---- NVIDIA's libraries

// Kernels call each other. This is c = a b, with the contract of "matmul".
bool lg_cuda_matmul(const lg_launch *launch);
static inline bool lg_cuda_multiply(lg_array c, lg_array a, lg_array b) {
  return lg_cuda_matmul(
      &(lg_launch){c.device, NULL, (const lg_array *[]){&a, &b}, (const lg_array *[]){&c}, 2, 1});
}
// On the device's stream, with scalars on the host.
cublasHandle_t lg_cuda_blas(lg_device *device);

// A library that is loaded at its first use. With a list of its functions,
//   #define FUNCTIONS(X) X(cusolverDnCreate) X(cusolverDnSetStream)
//   LG_CUDA_LIBRARY(solver, FUNCTIONS, "cuSOLVER", "cusolver", "11", "12")
// defines the table `solver`, to call as solver.cusolverDnCreate(...) once
// lg_cuda_load(&solver_library) has succeeded. The versions are those of CUDA 12 and of CUDA 13.
typedef struct lg_cuda_library {
  const char *title, *file, *versions[2];
  const char *const *symbols;
  void *table;
  enum { LG_UNTRIED, LG_LOADED, LG_MISSING } _Atomic state;
  char problem[400];
} lg_cuda_library;

#define LG_QUOTED(name) #name
#define LG_CUDA_SYMBOL(name) LG_QUOTED(name),
#define LG_CUDA_POINTER(name) __typeof__(name) *name;
#define LG_CUDA_LIBRARY(name, FUNCTIONS, title_, file_, ...)            \
  static struct { FUNCTIONS(LG_CUDA_POINTER) } name;                    \
  static lg_cuda_library name##_library = {                             \
      .title = title_,                                                  \
      .file = file_,                                                    \
      .versions = {__VA_ARGS__},                                        \
      .symbols = (const char *const[]){FUNCTIONS(LG_CUDA_SYMBOL) NULL}, \
      .table = &name};

// Fails with what is missing. Calls after the first are cheap.
bool lg_cuda_load(lg_cuda_library *library);

// Where a library keeps its handle for a device: NULL at first. `owner` is any address of its own.
void **lg_cuda_slot(lg_device *device, const void *owner);
// Comes before work that cannot be captured into a graph. If one is being recorded, this spoils it
// and fails, as the kernel then must; it is run again later, outside any graph.
bool lg_cuda_refuse_recording(lg_device *device);
