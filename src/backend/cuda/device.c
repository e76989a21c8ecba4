// Opening a GPU, and what a kernel's host side asks of it.
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/gpu.h"

bool lg_cuda_order_streams(lg_gpu *gpu, CUstream earlier, CUstream later) {
  return LG_DRIVER(NULL, cuEventRecord, gpu->order_event, earlier) &&
         LG_DRIVER(NULL, cuStreamWaitEvent, later, gpu->order_event, 0);
}

// After a crash every call gives the same error, which NVIDIA's libraries turn into others.
bool lg_cuda_still_works(lg_device *device) {
  lg_gpu *gpu = (lg_gpu *)device;
  CUresult state = lg_driver.cuCtxPushCurrent(gpu->context);
  if (state == CUDA_SUCCESS) {
    state = lg_driver.cuStreamQuery(gpu->side_stream);
    lg_cuda_pop_context();
  }
  if (state == CUDA_SUCCESS || state == CUDA_ERROR_NOT_READY) return true;
  lg_cuda_succeeded(NULL, "earlier work", state);
  return lg_fail("%s; this process cannot use %s again", lg_error_message(), device->name);
}

// While memory is shared, our work takes turns with that on the legacy default stream, which DLPack
// assumes of a library that names no stream.
bool lg_cuda_enter(lg_device *device) {
  lg_gpu *gpu = (lg_gpu *)device;
  lg_lock(&gpu->lock);
  if (gpu->depth++ > 0) return true;
  gpu->is_current = LG_DRIVER(NULL, cuCtxPushCurrent, gpu->context);
  return gpu->is_current &&
         (!gpu->loans || lg_cuda_order_streams(gpu, CU_STREAM_LEGACY, gpu->card.stream));
}

bool lg_cuda_leave(lg_device *device, bool result) {
  lg_gpu *gpu = (lg_gpu *)device;
  lg_scratch *scratch = &gpu->scratch;
  size_t used = 0;
  for (size_t i = 0; i < scratch->count; i++) {
    if (scratch->blocks[i].depth == gpu->depth) scratch->blocks[i].depth = 0;
    if (scratch->blocks[i].depth) used = i + 1;
  }
  // A recording has these addresses, so it keeps the blocks.
  if (gpu->mode == LG_RUNNING) lg_cuda_release_scratch(device, scratch, used);
  if (--gpu->depth == 0 && gpu->is_current) {
    if (gpu->loans) result &= lg_cuda_order_streams(gpu, gpu->card.stream, CU_STREAM_LEGACY);
    if (!result) lg_cuda_still_works(device);
    lg_cuda_pop_context();
  }
  lg_unlock(&gpu->lock);
  return result;
}

bool lg_cuda_run_entered(lg_kernel kernel, const lg_launch *launch) {
  lg_device *device = launch->device;
  bool ready = lg_cuda_enter(device) &&
               (((lg_gpu *)device)->mode != LG_SPOILED || lg_cuda_refuse_recording(device));
  return lg_cuda_leave(device, ready && kernel(launch));
}

void lg_cuda_release_scratch(lg_device *device, lg_scratch *scratch, size_t keep) {
  while (scratch->count > keep) {
    lg_scratch_block *block = &scratch->blocks[--scratch->count];
    lg_deallocate(device, block->data, block->bytes);
  }
}

void *lg_cuda_scratch(lg_device *device, size_t bytes) {
  lg_gpu *gpu = (lg_gpu *)device;
  lg_scratch *scratch = &gpu->scratch;
  for (size_t i = 0; i < scratch->count; i++) {
    lg_scratch_block *block = &scratch->blocks[i];
    if (block->depth || block->bytes < bytes) continue;
    block->depth = gpu->depth;
    return block->data;
  }
  if (!lg_reserve(&scratch->blocks, &scratch->capacity, scratch->count + 1,
                  sizeof *scratch->blocks)) {
    return NULL;
  }
  if (bytes == 0) bytes = 1;
  void *data = lg_allocate(device, bytes);
  if (data) scratch->blocks[scratch->count++] = (lg_scratch_block){data, bytes, gpu->depth};
  return data;
}

bool lg_cuda_zero(lg_device *device, void *data, size_t bytes) {
  return bytes == 0 || LG_DRIVER(device, cuMemsetD8Async, (CUdeviceptr)data, 0, bytes,
                                 lg_cuda_card_of(device)->stream);
}

lg_reporter lg_cuda_reporter(lg_device *device, const char *caller, const char *text) {
  lg_gpu *gpu = (lg_gpu *)device;
  gpu->may_have_faulted = true;
  return (lg_reporter){gpu->fault, caller, text};
}

const lg_cuda_card *lg_cuda_card_of(const lg_device *device) {
  return &((const lg_gpu *)device)->card;
}

void **lg_cuda_slot(lg_device *device, const void *owner) {
  lg_gpu *gpu = (lg_gpu *)device;
  int i = 0;
  while (gpu->library_slots[i].owner && gpu->library_slots[i].owner != owner) i++;
  gpu->library_slots[i].owner = owner;
  return &gpu->library_slots[i].value;
}

// ---- The back end

// The other library's streams are unknown, so a loan starts and ends with a wait for them all.
static bool begin_loan(lg_device *device) {
  bool waited = lg_cuda_enter(device) && lg_cuda_refuse_recording(device) &&
                lg_cuda_succeeded(device, "cuCtxSynchronize", lg_driver.cuCtxSynchronize());
  ((lg_gpu *)device)->loans += waited;
  return lg_cuda_leave(device, waited);
}

static void end_loan(lg_device *device) {
  lg_gpu *gpu = (lg_gpu *)device;
  lg_lock(&gpu->lock);
  gpu->loans--;
  if (lg_driver.cuCtxPushCurrent(gpu->context) == CUDA_SUCCESS) {
    lg_driver.cuCtxSynchronize();
    lg_cuda_pop_context();
  }
  lg_unlock(&gpu->lock);
}

#define LG_KERNEL(name) bool lg_cuda_entered_##name(const lg_launch *launch);
#include "cuda_kernels.def"
#undef LG_KERNEL

static lg_kernel find_kernel(const char *name) {
  static const lg_named_kernel kernels[] = {
#define LG_KERNEL(name) {#name, lg_cuda_entered_##name},
#include "cuda_kernels.def"
      {NULL, NULL}};
  return lg_find_named_kernel(kernels, name);
}

static const lg_backend backend = {.kind = LG_CUDA,
                                   .alignment = 256,
                                   .allocate = lg_cuda_allocate,
                                   .free = lg_cuda_free,
                                   .pooled_bytes = lg_cuda_pooled_bytes,
                                   .trim_pools = lg_cuda_trim_pools,
                                   .check = lg_cuda_still_works,
                                   .begin_loan = begin_loan,
                                   .end_loan = end_loan,
                                   .upload = lg_cuda_upload,
                                   .download = lg_cuda_download,
                                   .synchronize = lg_cuda_synchronize,
                                   .find_kernel = find_kernel,
                                   .read_clock = lg_cuda_read_clock,
                                   .record = lg_cuda_record,
                                   .replay = lg_cuda_replay,
                                   .forget = lg_cuda_forget,
                                   .can_record = lg_cuda_can_record,
                                   .launch_bytes = 2 << 20};

static bool read_card(lg_cuda_card *card, CUdevice handle) {
  int major = 0, minor = 0;
#define READ(to, name) LG_DRIVER(NULL, cuDeviceGetAttribute, to, CU_DEVICE_ATTRIBUTE_##name, handle)
  bool done = READ(&major, COMPUTE_CAPABILITY_MAJOR) && READ(&minor, COMPUTE_CAPABILITY_MINOR) &&
              READ(&card->processors, MULTIPROCESSOR_COUNT) &&
              READ(&card->float64_cost, SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) &&
              READ(&card->cache_bytes, L2_CACHE_SIZE) &&
              READ(&card->max_shared, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) &&
              READ(&card->processor_shared, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) &&
              READ(&card->reserved_shared, RESERVED_SHARED_MEMORY_PER_BLOCK);
  card->capability = 10 * major + minor;
  return done && (major >= 6 ||
                  lg_fail("the GPU has compute capability %d.%d, and 6.0 is needed", major, minor));
}

// The surest sign that NVRTC is there, whole, and serves this card. The result is cached.
static bool can_build(const lg_cuda_card *card) {
  lg_text image = {0};
  bool built = lg_cuda_compile("", card->capability, &image);
  free(image.data);
  return built;
}

// What an earlier try got before it failed is kept, and not asked for again.
#define ONCE(field, ...) ((field) || LG_DRIVER(NULL, __VA_ARGS__))

static bool furnish(lg_gpu *gpu, CUdevice handle) {
  bool opened =
      lg_cuda_open_memory(gpu, handle) &&
      ONCE(gpu->side_stream, cuStreamCreate, &gpu->side_stream, CU_STREAM_NON_BLOCKING) &&
      ONCE(gpu->order_event, cuEventCreate, &gpu->order_event, CU_EVENT_DISABLE_TIMING) &&
      ONCE(gpu->card.stream, cuStreamCreate, (CUstream *)&gpu->card.stream,
           CU_STREAM_NON_BLOCKING) &&
      ONCE(gpu->fault, cuMemAlloc, (CUdeviceptr *)&gpu->fault, sizeof(lg_fault)) &&
      LG_DRIVER(NULL, cuMemsetD8Async, (CUdeviceptr)gpu->fault, 0, sizeof(lg_fault),
                gpu->card.stream) &&
      ONCE(gpu->fault_on_host, cuMemHostAlloc, (void **)&gpu->fault_on_host, sizeof(lg_fault), 0) &&
      ONCE(gpu->staging, cuMemHostAlloc, (void **)&gpu->staging,
           (size_t)LG_STAGING_SLOTS * LG_STAGING_BYTES, 0);
  for (int i = 0; opened && i < LG_STAGING_SLOTS; i++) {
    opened = ONCE(gpu->slot_read[i], cuEventCreate, &gpu->slot_read[i], CU_EVENT_DISABLE_TIMING);
  }
  for (int i = 0; opened && i < LG_COUNT(gpu->ticks); i++) {
    opened = ONCE(gpu->ticks[i], cuEventCreate, &gpu->ticks[i], CU_EVENT_DEFAULT);
  }
  return opened && LG_DRIVER(NULL, cuEventRecord, gpu->ticks[0], gpu->card.stream);
}

// The primary context is the one that NVIDIA's libraries, and other frameworks, use.
static bool open_gpu(lg_gpu *gpu, int index) {
  CUdevice handle;
  gpu->card.index = index;
  if (!LG_DRIVER(NULL, cuDeviceGet, &handle, index) || !read_card(&gpu->card, handle) ||
      !can_build(&gpu->card) ||
      !ONCE(gpu->context, cuDevicePrimaryCtxRetain, &gpu->context, handle) ||
      !LG_DRIVER(NULL, cuCtxPushCurrent, gpu->context)) {
    return false;
  }
  bool opened = furnish(gpu, handle);
  lg_cuda_pop_context();
  if (!opened) return false;

  lg_mutex_init(&gpu->lock, true);
  char name[sizeof gpu->device.name] = "cuda";
  if (index > 0) snprintf(name, sizeof name, "cuda:%d", index);
  lg_device_init(&gpu->device, &backend, name);
  lg_cuda_start_allocator(gpu);
  return true;
}

static lg_device *find_gpu(int index) {
  static lg_gpu *gpus;
  static int count;
  if (!gpus) {
    if (!lg_cuda_start_driver() || !LG_DRIVER(NULL, cuDeviceGetCount, &count)) return NULL;
    if (!(gpus = lg_calloc(count + 1, sizeof *gpus))) return NULL;
  }
  if (index < 0 || index >= count) {
    return LG_FAIL_NULL("there is no cuda:%d: the NVIDIA driver finds %d GPU%s, numbered from 0",
                        index, count, count == 1 ? "" : "s");
  }
  lg_gpu *gpu = &gpus[index];
  return gpu->device.backend || open_gpu(gpu, index) ? &gpu->device : NULL;
}

lg_device *lg_cuda_device(int index) {
  static lg_mutex lock = LG_MUTEX_INIT;
  lg_lock(&lock);
  lg_device *device = find_gpu(index);
  lg_unlock(&lock);
  return device;
}
