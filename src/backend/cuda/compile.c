// From a kernel's source to code for one card.
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cache.h"
#include "backend/cuda/gpu.h"

// clang-format off
#define FUNCTIONS(X)                                                                            \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs) \
  X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) \
  X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)
// clang-format on
LG_CUDA_LIBRARY(nvrtc, FUNCTIONS, "NVRTC, CUDA's run-time compiler,", "nvrtc", "12", "13")

static const lg_source cuda_sources[] = {
#include "cuda_sources.def"
    {NULL, NULL}};

enum { MAX_HEADERS = 256, MAX_TARGETS = 256 };

static struct {
  lg_cache_key key;  // of the compiler and all the headers
  const char *names[MAX_HEADERS], *texts[MAX_HEADERS];
  int header_count, targets[MAX_TARGETS], target_count;
} setup;

static void add_headers(const lg_source *sources) {
  lg_key_add_sources(&setup.key, sources);
  for (; sources->name && setup.header_count < MAX_HEADERS; sources++) {
    setup.names[setup.header_count] = sources->name;
    setup.texts[setup.header_count++] = sources->text;
  }
}

static void set_up(void) {
  int major = 0, minor = 0, count = 0;
  nvrtc.nvrtcVersion(&major, &minor);
  char version[32];
  snprintf(version, sizeof version, "%d.%d", major, minor);
  // NVRTC opens this by its bare name, which fails if only we know the toolkit's folder.
  lg_cuda_open("nvrtc-builtins", version);
  lg_key_add(&setup.key, version);
  add_headers(lg_prelude);
  add_headers(cuda_sources);
  if (nvrtc.nvrtcGetNumSupportedArchs(&count) == NVRTC_SUCCESS && count <= MAX_TARGETS &&
      nvrtc.nvrtcGetSupportedArchs(setup.targets) == NVRTC_SUCCESS) {
    setup.target_count = count;
  }
}

static bool succeeded(nvrtcResult result) {
  return result == NVRTC_SUCCESS || lg_fail("NVRTC failed: %s", nvrtc.nvrtcGetErrorString(result));
}

// NVRTC gives each of its products by a pair of calls.
static bool take(nvrtcProgram program, __typeof__(nvrtcGetPTXSize) *measure,
                 __typeof__(nvrtcGetPTX) *copy, lg_text *product) {
  if (!succeeded(measure(program, &product->size))) return false;
  product->data = lg_calloc(product->size + 1, 1);
  return product->data && succeeded(copy(program, product->data));
}

static bool build(nvrtcProgram program, const char *const *options, int count, bool native,
                  lg_text *image) {
  nvrtcResult result = nvrtc.nvrtcCompileProgram(program, count, options);
  if (result == NVRTC_SUCCESS) {
    return native ? take(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, image)
                  : take(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, image);
  }
  return take(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, image) &&
         lg_fail("NVRTC failed: %s\n%s", nvrtc.nvrtcGetErrorString(result), image->data);
}

bool lg_cuda_compile(const char *source, int capability, lg_text *image) {
  static lg_once once = LG_ONCE_INIT;
  if (!lg_cuda_load(&nvrtc_library)) return false;
  lg_run_once(&once, set_up);

  // A card that is newer than NVRTC gets PTX, which its driver translates.
  int target = 0;
  for (int i = 0; i < setup.target_count; i++) {
    if (setup.targets[i] <= capability && setup.targets[i] > target) target = setup.targets[i];
  }
  if (!target) {
    return lg_fail("this NVRTC does not build for compute capability %d.%d: use CUDA 12's",
                   capability / 10, capability % 10);
  }
  bool native = target == capability;
  char architecture[48];
  snprintf(architecture, sizeof architecture, "--gpu-architecture=%s_%d", native ? "sm" : "compute",
           target);
  // No contraction, as on the CPU: fusing kernels must change no result.
  const char *const options[] = {architecture, "--std=c++17", "--fmad=false",
                                 "--device-as-default-execution-space",
                                 "--pre-include=cuda/prelude.cuh"};

  lg_cache_key key = setup.key;
  for (int i = 0; i < LG_COUNT(options); i++) lg_key_add(&key, options[i]);
  lg_key_add(&key, source);
  if (lg_cache_load(key, image)) return true;

  nvrtcProgram program;
  if (!succeeded(nvrtc.nvrtcCreateProgram(&program, source, "kernel.cu", setup.header_count,
                                          setup.texts, setup.names))) {
    return false;
  }
  bool built = build(program, options, LG_COUNT(options), native, image);
  nvrtc.nvrtcDestroyProgram(&program);
  if (built) lg_cache_store(key, image);
  return built;
}
