// Loading NVIDIA's libraries at run time.
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/gpu.h"
#include "platform/platform.h"

struct lg_driver lg_driver;
static _Atomic int driver_version;
static _Atomic bool has_old_card;

void *lg_cuda_open(const char *name, const char *version) {
  const char *const homes[] = {lg_setting("CUDA_HOME"), lg_setting("CUDA_PATH"), LG_CUDA_HOME};
  for (int i = 0; i < LG_COUNT(homes); i++) {
    lg_path path;
    for (int choice = 0; *(path = lg_cuda_library_choice(name, version, homes[i], choice)).text;
         choice++) {
      void *handle = lg_open_library(path.text, false);
      if (handle) return handle;
    }
  }
  return NULL;
}

static lg_path file_of(const lg_cuda_library *library, const char *version) {
  return lg_cuda_library_choice(library->file, version, NULL, 0);
}

static bool load(lg_cuda_library *library) {
  // CUDA 13's libraries need its driver, while a newer driver runs CUDA 12's.
  const char *older = library->versions[0];
  const char *newer = driver_version >= 13000 ? library->versions[1] : NULL, *version = NULL;
  const char *const choices[] = {has_old_card ? older : NULL, newer, older};
  void *handle = NULL;
  for (int i = 0; !handle && i < LG_COUNT(choices); i++) {
    if ((version = choices[i])) handle = lg_cuda_open(library->file, version);
  }
  lg_path file = file_of(library, version);
  if (!handle) {
    const char *why = !newer && library->versions[1] ? ", the version that this driver runs" : "";
    snprintf(library->problem, sizeof library->problem,
             "%s is missing: cannot load %.64s%s%.64s%s. Install it, or add its folder to %s",
             library->title, newer ? file_of(library, newer).text : "", newer ? " or " : "",
             file.text, why, lg_library_path_variable());
    return false;
  }
  void **table = library->table;
  for (int i = 0; library->symbols[i]; i++) {
    if ((table[i] = lg_find_symbol(handle, library->symbols[i]))) continue;
    snprintf(library->problem, sizeof library->problem, "%s is too old: %.64s has no %s",
             library->title, file.text, library->symbols[i]);
    return false;
  }
  return true;
}

bool lg_cuda_load(lg_cuda_library *library) {
  static lg_mutex lock = LG_MUTEX_INIT;
  if (library->state == LG_UNTRIED) {
    lg_lock(&lock);
    if (library->state == LG_UNTRIED) library->state = load(library) ? LG_LOADED : LG_MISSING;
    lg_unlock(&lock);
  }
  return library->state == LG_LOADED || lg_fail("%s", library->problem);
}

// CUDA 13's libraries dropped the cards below compute capability 7.5.
static bool finds_old_card(void) {
  int count = 0, major, minor;
  lg_driver.cuDeviceGetCount(&count);
  for (int index = 0; index < count; index++) {
    CUdevice card;
#define READ(to, name) lg_driver.cuDeviceGetAttribute(to, CU_DEVICE_ATTRIBUTE_##name, card)
    bool failed = lg_driver.cuDeviceGet(&card, index) || READ(&major, COMPUTE_CAPABILITY_MAJOR) ||
                  READ(&minor, COMPUTE_CAPABILITY_MINOR);
    if (!failed && 10 * major + minor < 75) return true;
  }
  return false;
}

bool lg_cuda_start_driver(void) {
  static const char *const symbols[] = {LG_DRIVER_FUNCTIONS(LG_CUDA_SYMBOL) NULL};
  static lg_cuda_library library = {.title = "the NVIDIA driver",
                                    .file = "cuda",
                                    .versions = {"1"},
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
  if (!lg_cuda_succeeded(NULL, "cuInit", result)) return false;
  has_old_card = finds_old_card();
  return true;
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
