// Finding devices and their kernels.
#pragma once

#include "core/device.h"

lg_device *lg_cpu_device(void);

// What the CUDA library exports as `lg_cuda_device`. It fails with what is missing.
typedef lg_device *(*lg_cuda_device_function)(int index);

extern const lg_named_kernel lg_portable_kernels[];
// The device's own kernel, or else a portable one, or NULL.
lg_kernel lg_find_kernel(const lg_device *device, const char *name);

// Copies between arrays on one device by its "map" kernel, converting and broadcasting `from`,
// which may be a number.
bool lg_copy_array(const lg_array *to, const lg_array *from);
