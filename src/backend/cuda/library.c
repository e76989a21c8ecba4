// Loading NVIDIA's libraries at run time.
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/gpu.h"

struct lg_driver lg_driver;
static _Atomic int driver_version;

void *lg_cuda_open(const char *file) {
  const char *const homes[] = {secure_getenv("CUDA_HOME"), LG_CUDA_HOME};
  void *handle = NULL;
  for (int i = -1; !handle && i < LG_COUNT(homes); i++) {
    char path[PATH_MAX];
    if (i >= 0 && !homes[i]) continue;
    if (i >= 0) snprintf(path, sizeof path, "%s/lib64/%s", homes[i], file);
    handle = dlopen(i < 0 ? file : path, RTLD_NOW | RTLD_LOCAL);
  }
  return handle;
}

static bool load(lg_cuda_library *library) {
  // CUDA 13's libraries need its driver, while a newer driver runs CUDA 12's.
  const char *older = library->files[0], *newer = driver_version >= 13000 ? library->files[1] : 0;
  const char *file = newer;
  void *handle = newer ? lg_cuda_open(newer) : NULL;
  if (!handle) handle = lg_cuda_open(file = older);
  if (!handle) {
    const char *why = !newer && library->files[1] ? ", the version that this driver runs" : "";
    snprintf(library->problem, sizeof library->problem,
             "%s is missing: cannot load %s%s%s%s. Install it, or add its folder to "
             "LD_LIBRARY_PATH",
             library->title, newer ? newer : "", newer ? " or " : "", older, why);
    return false;
  }
  void **table = library->table;
  for (int i = 0; library->symbols[i]; i++) {
    if ((table[i] = dlsym(handle, library->symbols[i]))) continue;
    snprintf(library->problem, sizeof library->problem, "%s is too old: %s has no %s",
             library->title, file, library->symbols[i]);
    return false;
  }
  return true;
}

bool lg_cuda_load(lg_cuda_library *library) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (library->state == LG_UNTRIED) {
    pthread_mutex_lock(&lock);
    if (library->state == LG_UNTRIED) library->state = load(library) ? LG_LOADED : LG_MISSING;
    pthread_mutex_unlock(&lock);
  }
  return library->state == LG_LOADED || lg_fail("%s", library->problem);
}

bool lg_cuda_start_driver(void) {
  static const char *const symbols[] = {LG_DRIVER_FUNCTIONS(LG_CUDA_SYMBOL) NULL};
  static lg_cuda_library library = {.title = "the NVIDIA driver",
                                    .files = {"libcuda.so.1"},
                                    .symbols = symbols,
                                    .table = &lg_driver};
  int version = 0;
  if (!lg_cuda_load(&library) || !LG_DRIVER(NULL, cuDriverGetVersion, &version)) return false;
  if (version < 12000) {
    return lg_fail("the NVIDIA driver is too old: it runs CUDA %d.%d, and 12.0 is needed",
                   version / 1000, version % 1000 / 10);
  }
  driver_version = version;
  CUresult result = lg_driver.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE) {
    return lg_fail("the NVIDIA driver finds no GPU%s",
                   getenv("CUDA_VISIBLE_DEVICES") ? " among CUDA_VISIBLE_DEVICES" : "");
  }
  return lg_cuda_succeeded(NULL, "cuInit", result);
}

bool lg_cuda_fail_memory(lg_device *device) {
  lg_empty_cache(device);
  return lg_fail_memory(0, device->name);
}

bool lg_cuda_succeeded(lg_device *device, const char *call, CUresult result) {
  if (result == CUDA_SUCCESS) return true;
  if (result == CUDA_ERROR_OUT_OF_MEMORY && device) return lg_cuda_fail_memory(device);
  const char *meaning = NULL;
  lg_driver.cuGetErrorString(result, &meaning);
  return lg_fail("CUDA error %d in %s: %s", (int)result, call, meaning ? meaning : "unknown");
}
