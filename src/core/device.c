#include "core/device.h"

#include <stdio.h>
#include <string.h>

#include "core/error.h"

void lg_device_init(lg_device *device, const lg_backend *backend, const char *name) {
  *device = (lg_device){.backend = backend};
  snprintf(device->name, sizeof device->name, "%s", name);
  lg_mutex_init(&device->allocator.lock, false);
}

const char *lg_device_name(const lg_device *device) { return device ? device->name : NULL; }

bool lg_synchronize(lg_device *device) {
  return device && (!device->backend->synchronize || device->backend->synchronize(device));
}

bool lg_read_clock(lg_device *device, double *seconds) {
  if (device && !device->backend->read_clock) return lg_fail("%s is not a GPU", device->name);
  return device && device->backend->read_clock(device, seconds);
}

lg_kernel lg_find_named_kernel(const lg_named_kernel *kernels, const char *name) {
  for (; kernels->name; kernels++)
    if (strcmp(kernels->name, name) == 0) return kernels->run;
  return NULL;
}
