#include "core/device.h"

#include <stdio.h>
#include <string.h>

void lg_device_init(lg_device *device, const lg_backend *backend, const char *name) {
  *device = (lg_device){.backend = backend};
  snprintf(device->name, sizeof device->name, "%s", name);
  pthread_mutex_init(&device->allocator.lock, NULL);
}

const char *lg_device_name(const lg_device *device) { return device ? device->name : NULL; }

bool lg_synchronize(lg_device *device) {
  return device && (!device->backend->synchronize || device->backend->synchronize(device));
}

lg_kernel lg_find_named_kernel(const lg_named_kernel *kernels, const char *name) {
  for (; kernels->name; kernels++)
    if (strcmp(kernels->name, name) == 0) return kernels->run;
  return NULL;
}
