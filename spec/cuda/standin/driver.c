// Devices, modules and launches.
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

enum { DEFAULT_SHARED = 48 << 10, RESERVED_SHARED = 1 << 10, MAX_ARGUMENTS = 4096 };

_Thread_local CUcontext standin_context;
static _Thread_local CUcontext contexts_below[16];
static _Thread_local int context_depth;
static _Atomic bool has_shut_down;
// For specs: the error of a kernel that has crashed, which every later call gives too.
_Atomic int standin_sticky_error;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int standin_lock(void) { return pthread_mutex_lock(&lock); }

void standin_unlock(const int *unused) {
  (void)unused;
  pthread_mutex_unlock(&lock);
}

long standin_setting(const char *name, long otherwise) {
  const char *text = getenv(name);
  return text ? strtol(text, NULL, 10) : otherwise;
}

void standin_abort(const char *format, ...) {
  va_list values;
  va_start(values, format);
  fputs("CUDA stand-in: ", stderr);
  vfprintf(stderr, format, values);
  fputs("\n", stderr);
  abort();
}

CUresult cuDriverGetVersion(int *version) {
  *version = (int)standin_setting("STANDIN_DRIVER_VERSION", 13000);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = (int)standin_setting("STANDIN_GPUS", 2);
  return CUDA_SUCCESS;
}

CUresult standin_state(void) {
  if (has_shut_down) return CUDA_ERROR_DEINITIALIZED;
  return standin_context ? (CUresult)standin_sticky_error : CUDA_ERROR_INVALID_CONTEXT;
}

static void shut_down(void) { has_shut_down = true; }

// The driver ends in an exit handler, so before the handlers of whatever started earlier.
CUresult cuInit(unsigned flags) {
  static atomic_flag has_started;
  if (!atomic_flag_test_and_set(&has_started)) atexit(shut_down);
  // Kernels find the built-ins here.
  dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  int count;
  cuDeviceGetCount(&count);
  return flags ? CUDA_ERROR_INVALID_VALUE : count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error ? "refused by the stand-in" : "no error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  (void)device;
  const standin_card *card = standin_this_card();
  int capability = (int)standin_setting("STANDIN_CAPABILITY", card->capability);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = card->processors; break;
    case CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO:
      *value = card->capability == 90 ? 2 : 64;
      break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = card->cache_kib << 10; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      *value = card->block_shared_kib << 10;
      break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      *value = card->processor_shared_kib << 10;
      break;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: *value = RESERVED_SHARED; break;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      *value = (int)standin_setting("STANDIN_POOLS", 1);
      break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = (CUcontext)((uintptr_t)device + 1);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  standin_context = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = standin_context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (has_shut_down) return CUDA_ERROR_DEINITIALIZED;
  contexts_below[context_depth++] = standin_context;
  return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (context_depth == 0) standin_abort("a context was popped that had not been pushed");
  if (context) *context = standin_context;
  return cuCtxSetCurrent(contexts_below[--context_depth]);
}

// An image from the stand-in's NVRTC is the path of a shared library, or in bookkeeping the
// start of the source.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  STANDIN_NEEDS_CONTEXT;
  if (standin_is_bookkeeping()) standin_note(__func__, "source = '%s'", (const char *)image);
  *module = standin_is_bookkeeping() ? NULL : dlopen(image, RTLD_NOW | RTLD_LOCAL);
  if (!*module && !standin_is_bookkeeping()) standin_abort("%s", dlerror());
  return CUDA_SUCCESS;
}

struct CUfunc_st {
  const standin_entry *entry;
  CUcontext context;
  unsigned shared_limit;
  char name[64];
};

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  char symbol[256];
  snprintf(symbol, sizeof symbol, "standin_entry_%s", name);
  static const standin_entry unbuilt = {.max_threads = 1024};
  const standin_entry *entry = module ? dlsym(module, symbol) : &unbuilt;
  if (!entry) return CUDA_ERROR_NOT_FOUND;
  if (entry->argument_bytes > MAX_ARGUMENTS) standin_abort("%s has too many arguments", name);
  *function = malloc(sizeof **function);
  **function = (struct CUfunc_st){entry, standin_context, DEFAULT_SHARED, ""};
  snprintf((*function)->name, sizeof(*function)->name, "%s", name);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
      value > standin_this_card()->block_shared_kib << 10) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  function->shared_limit = value;
  return CUDA_SUCCESS;
}

typedef struct launch {
  const standin_entry *entry;
  standin_dim grid, block;
  size_t shared;
  _Alignas(16) char args[MAX_ARGUMENTS];
} launch;

// The warps that one processor can hold at once, if registers allow.
static unsigned resident_warps(unsigned threads, unsigned shared) {
  unsigned blocks = (standin_this_card()->processor_shared_kib << 10) / (shared + RESERVED_SHARED);
  return (blocks * threads < 2048 ? blocks : 2048 / threads) * threads / 32;
}

static void run_launch(void *data) {
  launch *l = data;
  standin_run_grid(l->entry, l->args, l->grid, l->block, l->shared);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
  const standin_entry *entry = function->entry;
  unsigned threads = block_x * block_y * block_z;
  if (function->context != standin_context) return CUDA_ERROR_INVALID_HANDLE;
  if (extra || grid_x - 1 >= INT32_MAX || grid_y - 1 >= UINT16_MAX || grid_z - 1 >= UINT16_MAX ||
      threads - 1 >= 1024 || threads > entry->max_threads || shared > function->shared_limit) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  standin_note("cuLaunchKernel",
               "kernel = '%s', blocks = %zu, threads = %u, shared = %u, warps = %u", function->name,
               (size_t)grid_x * grid_y * grid_z, threads, shared, resident_warps(threads, shared));
  launch l;
  l.entry = entry;
  l.grid = (standin_dim){grid_x, grid_y, grid_z};
  l.block = (standin_dim){block_x, block_y, block_z};
  l.shared = shared;
  memcpy(l.args, parameters[0], entry->argument_bytes);
  return standin_enqueue(stream, run_launch, &l, offsetof(launch, args) + entry->argument_bytes);
}
