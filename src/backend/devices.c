#include "backend/devices.h"

#include <stdlib.h>
#include <string.h>

#include "backend/primitives.h"
#include "core/error.h"
#include "platform/platform.h"

// ---- "meta": shapes and no data

static bool do_nothing(const lg_launch *launch) { return launch; }
static lg_kernel find_meta_kernel(const char *name) { return name ? do_nothing : NULL; }

static const lg_backend meta_backend = {
    .kind = LG_META, .alignment = 64, .find_kernel = find_meta_kernel};
static lg_device meta = {.backend = &meta_backend, .name = "meta", .allocator.lock = LG_MUTEX_INIT};

// ---- CUDA, which is a library of its own beside this one

static lg_device *find_cuda_device(int index) {
  lg_path path = lg_path_of_part("luagrad_cuda");
  if (!lg_file_exists(path.text))
    return LG_FAIL_NULL(
        "CUDA is not available: luagrad was built without the CUDA toolkit; install it and build "
        "again");
  void *library = lg_open_library(path.text, false);
  lg_cuda_device_function find = library ? lg_find_symbol(library, "lg_cuda_device") : NULL;
  return find ? find(index) : LG_FAIL_NULL("CUDA is not available: %s", lg_error_message());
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
