// The back end's own state, and the one table through which it calls NVIDIA's driver.
#pragma once

#include <cuda.h>

#include "backend/cuda/launch.h"

// CUDA 13 gives this the name of a version that drivers before 12.8 lack.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd);

// cuda.h turns some of these into a versioned name, which is then the one looked up. Each has the
// same version in CUDA 12 and 13, so a build by either runs on both.
// clang-format off
#define LG_DRIVER_FUNCTIONS(X)                                                                    \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet)          \
  X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent)      \
  X(cuStreamCreate) X(cuStreamSynchronize) X(cuEventCreate) X(cuEventRecord)                      \
  X(cuEventSynchronize) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemcpyHtoDAsync)         \
  X(cuMemcpyDtoHAsync) X(cuMemsetD8Async) X(cuModuleLoadData) X(cuModuleGetFunction)              \
  X(cuFuncSetAttribute) X(cuLaunchKernel) X(cuStreamBeginCapture) X(cuStreamEndCapture)           \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)       \
  X(cuEventElapsedTime) X(cuStreamWaitEvent) X(cuStreamQuery) X(cuEventQuery) X(cuCtxSynchronize) \
  X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemPoolGetAttribute) X(cuMemPoolTrimTo)         \
  X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) X(cuMemGetInfo)                                    \
  X(cuThreadExchangeStreamCaptureMode)
// clang-format on

extern struct lg_driver { LG_DRIVER_FUNCTIONS(LG_CUDA_POINTER) } lg_driver;

bool lg_cuda_start_driver(void);
// Searches the loader's path, and then the toolkit's folders.
void *lg_cuda_open(const char *name, const char *version);

// LG_DRIVER(device, cuInit, 0) makes a call, and reports its failure.
#define LG_DRIVER(device, name, ...) lg_cuda_succeeded(device, #name, lg_driver.name(__VA_ARGS__))
bool lg_cuda_succeeded(lg_device *device, const char *call, CUresult result);
// For memory that NVIDIA's code could not get. It empties our cache, so that a retry may.
bool lg_cuda_fail_memory(lg_device *device);

typedef struct lg_scratch_block {
  void *data;
  size_t bytes;
  int depth;  // of the kernel that is using it, or 0
} lg_scratch_block;

typedef struct lg_scratch {
  lg_scratch_block *blocks;
  size_t count, capacity;
} lg_scratch;

enum { LG_STAGING_SLOTS = 4, LG_STAGING_BYTES = 2 << 20, LG_LIBRARY_SLOTS = 16 };

typedef struct lg_gpu {
  lg_device device;
  lg_cuda_card card;
  CUcontext context;
  CUstream side_stream;  // never captures

  // For small blocks and for large ones, if the card has pools. The lock guards their stream.
  CUmemoryPool pools[2];
  lg_mutex pool_lock;
  CUstream pool_stream;

  // The lock is recursive, and guards all that follows.
  lg_mutex lock;
  int depth;
  bool is_current;
  int64_t loans;  // of memory, to or from another library
  CUevent order_event;
  lg_scratch scratch;
  enum { LG_RUNNING, LG_RECORDING, LG_SPOILED } mode;

  lg_fault *fault, *fault_on_host;
  bool may_have_faulted;

  // Uploads pass through a ring of page-locked slots. An event says when a slot has been read.
  char *staging;
  CUevent slot_read[LG_STAGING_SLOTS];
  size_t slot, slot_used;

  CUevent ticks[2];  // the clock's latest reading is the first
  double seconds;

  struct lg_loaded_kernel **kernels;  // a hash table
  size_t kernel_count, kernel_capacity;

  struct {
    const void *owner;
    void *value;
  } library_slots[LG_LIBRARY_SLOTS];
} lg_gpu;

// Locks the device and makes it this thread's, until leaving gives the host program its own context
// back. Leave even if entering fails; `result` passes through.
bool lg_cuda_enter(lg_device *device);
bool lg_cuda_leave(lg_device *device, bool result);
void lg_cuda_release_scratch(lg_device *device, lg_scratch *scratch, size_t keep);
static inline void lg_cuda_pop_context(void) { lg_driver.cuCtxPopCurrent(&(CUcontext){NULL}); }
// What is queued on `later` from now on waits for what is on `earlier` now. After entering.
bool lg_cuda_order_streams(lg_gpu *gpu, CUstream earlier, CUstream later);

// Before the device is initialised, and after.
bool lg_cuda_open_memory(lg_gpu *gpu, CUdevice handle);
void lg_cuda_start_allocator(lg_gpu *gpu);
// Has the pools allocate and free on another stream, which first waits for the present one.
bool lg_cuda_move_pools(lg_gpu *gpu, CUstream stream);

// The hooks of lg_backend.
void *lg_cuda_allocate(lg_device *device, size_t bytes);
void lg_cuda_free(lg_device *device, void *block, size_t bytes);
size_t lg_cuda_pooled_bytes(lg_device *device);
void lg_cuda_trim_pools(lg_device *device);
bool lg_cuda_still_works(lg_device *device);
bool lg_cuda_upload(lg_device *device, void *to, const void *host, size_t bytes);
bool lg_cuda_download(lg_device *device, void *host, const void *from, size_t bytes);
bool lg_cuda_synchronize(lg_device *device);
bool lg_cuda_read_clock(lg_device *device, double *seconds);
void *lg_cuda_record(lg_device *device, bool (*run)(void *context), void *context);
bool lg_cuda_replay(lg_device *device, void *recording);
void lg_cuda_forget(lg_device *device, void *handle);
bool lg_cuda_can_record(const char *kernel);

// A kernel whose source is made from `key`, at the first launch with those bytes.
typedef struct lg_cuda_generator {
  const void *key;
  size_t key_size;  // a multiple of 8
  const char *entry;
  bool (*write_source)(const void *key, lg_text *source);
} lg_cuda_generator;

bool lg_cuda_launch_generated(lg_device *device, const lg_cuda_generator *generator,
                              lg_cuda_grid grid, const void *args);
// Fills the empty `image` with code for a card, from the disk cache or from NVRTC.
bool lg_cuda_compile(const char *source, int capability, lg_text *image);

// `size` is a multiple of 8.
uint64_t lg_cuda_hash(const void *key, size_t size);
// A number as a kernel takes it: the bits of its value in a compute type.
lg_i64 lg_cuda_number_bits(const lg_array *number, lg_dtype type);
