// Finding devices and their kernels.
#pragma once

#include <limits.h>

#include "core/device.h"

lg_device *lg_cpu_device(void);

// Where an optional library, which lies beside this one, is if it was built.
typedef struct lg_path {
  char text[PATH_MAX + NAME_MAX];
} lg_path;
lg_path lg_path_of_part(const char *file);

// What libluagrad_cuda.so exports as `lg_cuda_device`. It fails with what is missing.
typedef lg_device *(*lg_cuda_device_function)(int index);

extern const lg_named_kernel lg_portable_kernels[];
// The device's own kernel, or else a portable one, or NULL.
lg_kernel lg_find_kernel(const lg_device *device, const char *name);

// Copies between arrays on one device by its "map" kernel, converting and broadcasting `from`,
// which may be a number.
bool lg_copy_array(const lg_array *to, const lg_array *from);
