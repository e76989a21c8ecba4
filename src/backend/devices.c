#include "backend/devices.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/primitives.h"
#include "core/error.h"

// ---- "meta": shapes and no data

static bool do_nothing(const lg_launch *launch) { return launch; }
static lg_kernel find_meta_kernel(const char *name) { return name ? do_nothing : NULL; }

static const lg_backend meta_backend = {.kind = LG_META, .find_kernel = find_meta_kernel};
static lg_device meta = {
    .backend = &meta_backend, .name = "meta", .allocator.lock = PTHREAD_MUTEX_INITIALIZER};

// ---- CUDA and MPI, which are libraries of their own beside this one

static char own_folder[PATH_MAX];

// At load, since the path may be relative and the host may change its folder later.
__attribute__((constructor)) static void locate_own_folder(void) {
  Dl_info self;
  if (dladdr(&meta, &self) && realpath(self.dli_fname, own_folder)) *strrchr(own_folder, '/') = 0;
}

lg_path lg_path_of_part(const char *file) {
  lg_path path;
  snprintf(path.text, sizeof path.text, "%s/%s", own_folder, file);
  return path;
}

static lg_device *find_cuda_device(int index) {
  lg_path path = lg_path_of_part("libluagrad_cuda.so");
  if (access(path.text, F_OK) != 0)
    return LG_FAIL_NULL(
        "CUDA is not available: luagrad was built without the CUDA toolkit; install it and build "
        "again");
  void *library = dlopen(path.text, RTLD_NOW | RTLD_NODELETE);
  lg_cuda_device_function find = library ? dlsym(library, "lg_cuda_device") : NULL;
  return find ? find(index) : LG_FAIL_NULL("CUDA is not available: %s", dlerror());
}

lg_device *lg_find_device(const char *name) {
  if (strcmp(name, "cpu") == 0) return lg_cpu_device();
  if (strcmp(name, "meta") == 0) return &meta;
  if (strcmp(name, "cuda") == 0) return find_cuda_device(0);
  if (strncmp(name, "cuda:", 5) == 0) {
    const char *number = name + 5;
    size_t digits = strspn(number, "0123456789");
    if (digits > 0 && digits < 5 && !number[digits])
      return find_cuda_device((int)strtol(number, NULL, 10));
  }
  return LG_FAIL_NULL("unknown device \"%.40s\": expected \"cpu\", \"cuda\" or \"cuda:N\"", name);
}

lg_kernel lg_find_kernel(const lg_device *device, const char *name) {
  lg_kernel kernel = device->backend->find_kernel(name);
  return kernel ? kernel : lg_find_named_kernel(lg_portable_kernels, name);
}
