// The CPU device, which runs the build of kernels/cpu that suits the processor.
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/fused.h"
#include "backend/devices.h"
#include "core/error.h"
#include "cpu_isas.h"
#include "platform/platform.h"

#define NAME_OF(name, isa) #isa,
static const char *const isa_names[] = {EACH_ISA(NAME_OF, )};

#define DECLARE(name, isa) bool lg_cpu_##name##_##isa(const lg_launch *launch);
#define LG_KERNEL(name) EACH_ISA(DECLARE, name)
#include "cpu_kernels.def"
#undef LG_KERNEL

#define BUILD_OF(name, isa) lg_cpu_##name##_##isa,
static const struct {
  const char *name;
  lg_kernel builds[LG_COUNT(isa_names)];
} kernels[] = {
#define LG_KERNEL(name) {#name, {EACH_ISA(BUILD_OF, name)}},
#include "cpu_kernels.def"
#undef LG_KERNEL
};

static lg_device cpu;
static int isa;
static bool is_runnable;

static bool can_run(const char *name) {
#ifdef __x86_64__
  // Every processor with both of these has F16C too.
  bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (strcmp(name, "avx2") == 0) return has_avx2;
  if (strcmp(name, "avx512") == 0) {
    return has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  }
#elif defined(__aarch64__)
  if (strcmp(name, "neon") == 0) return true;
#endif
  return strcmp(name, "baseline") == 0;
}

// The build lists its instruction sets from the least to the best.
static int choose_isa(void) {
  const char *asked = getenv("LUAGRAD_ISA");
  int chosen = 0;
  for (int i = 0; i < LG_COUNT(isa_names); i++) {
    if (!can_run(isa_names[i])) continue;
    chosen = i;
    if (asked && strcmp(asked, isa_names[i]) == 0) break;
  }
  return chosen;
}

static lg_kernel find_kernel(const char *name) {
  for (int i = 0; i < LG_COUNT(kernels); i++) {
    if (strcmp(kernels[i].name, name) == 0) return is_runnable ? kernels[i].builds[isa] : NULL;
  }
  return NULL;
}

static void *allocate(lg_device *device, size_t bytes) {
  (void)device;
  return lg_allocate_aligned(bytes);
}

static void release(lg_device *device, void *block, size_t bytes) {
  (void)device, (void)bytes;
  lg_free_aligned(block);
}

static bool copy(lg_device *device, void *to, const void *from, size_t bytes) {
  (void)device;
  if (bytes > 0) memmove(to, from, bytes);
  return true;
}

static bool synchronize(lg_device *device) {
  (void)device;
  return true;
}

static const lg_backend backend = {.kind = LG_CPU,
                                   .alignment = 64,
                                   .allocate = allocate,
                                   .free = release,
                                   .upload = copy,
                                   .download = copy,
                                   .synchronize = synchronize,
                                   .find_kernel = find_kernel,
                                   .fuses_map = lg_cpu_fuses_map,
                                   .fuses_reduction = lg_cpu_fuses_reduction,
                                   .prepare_fused = lg_cpu_prepare_fused,
                                   .release_fused = lg_cpu_release_fused,
                                   .is_built = lg_cpu_is_built};

__attribute__((constructor)) static void start(void) {
  isa = choose_isa();
  is_runnable = can_run(isa_names[isa]);
  lg_device_init(&cpu, &backend, "cpu");
#ifdef __SANITIZE_ADDRESS__
  cpu.allocator.is_exact = true;
#endif
}

lg_device *lg_cpu_device(void) { return &cpu; }

const char *lg_cpu_isa(void) { return isa_names[isa]; }
