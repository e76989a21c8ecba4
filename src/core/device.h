// The device interface: all that a back end implements, and the only code that touches data.
#pragma once

#include "core/allocator.h"
#include "core/array.h"

// One run of a primitive. Shapes and dtypes have been checked, and at least one output has
// elements, if there are outputs; inputs may be empty. backend/primitives.h has each contract.
typedef struct lg_launch {
  lg_device *device;
  const void *params;
  const lg_array *const *inputs;
  const lg_array *const *outputs;
  int input_count, output_count;
} lg_launch;

typedef bool (*lg_kernel)(const lg_launch *launch);

typedef struct lg_named_kernel {
  const char *name;
  lg_kernel run;
} lg_named_kernel;

typedef enum lg_backend_kind { LG_CPU, LG_CUDA, LG_META, LG_BACKEND_COUNT } lg_backend_kind;

struct lg_map_params;
struct lg_reduce_params;

typedef struct lg_backend {
  lg_backend_kind kind;
  size_t alignment;  // in bytes, at which an array is quickest to read
  // Aligned to 64 bytes or more; NULL, with no message, when there is no room. A back end without
  // this function holds no data.
  void *(*allocate)(lg_device *device, size_t bytes);
  void (*free)(lg_device *device, void *block, size_t bytes);
  // Optional, where `free` keeps memory in pools: how much, and giving it back to the system.
  size_t (*pooled_bytes)(lg_device *device);
  void (*trim_pools)(lg_device *device);
  // Optional: fails if the device has stopped working, which is then why `allocate` gave nothing.
  bool (*check)(lg_device *device);
  // Optional: lg_begin_loan and lg_end_loan.
  bool (*begin_loan)(lg_device *device);
  void (*end_loan)(lg_device *device);
  // The host's memory may be reused as soon as these return.
  bool (*upload)(lg_device *device, void *to, const void *host, size_t bytes);
  bool (*download)(lg_device *device, void *host, const void *from, size_t bytes);
  // This and `download` report a failure that a kernel found since the last of them.
  bool (*synchronize)(lg_device *device);
  // Optional: lg_read_clock.
  bool (*read_clock)(lg_device *device, double *seconds);
  // NULL if the back end has none of that name.
  lg_kernel (*find_kernel)(const char *name);

  // Optional: whether the "fused" kernel would be as fast as the op's own, over an array like
  // `space`. Without these, everything fuses.
  bool (*fuses_map)(const struct lg_map_params *map, const lg_array *space);
  bool (*fuses_reduction)(const struct lg_reduce_params *reduce, const lg_array *space);
  // Optional, for a back end that builds its "fused" launches in advance, all together.
  // `prepare_fused` may replace their parameters with its own, which belong to the object that it
  // returns. Afterwards only the arrays' `data` may change. `is_built` says whether a launch can be
  // prepared without running a compiler.
  void *(*prepare_fused)(lg_launch *const *launches, size_t count);
  void (*release_fused)(void *prepared);
  bool (*is_built)(const lg_launch *launch);

  // Optional: many launches as one. `record` calls `run`, whose kernels are noted with their
  // addresses and numbers, and not run; they should have run once before. It gives NULL if `run`
  // failed or a kernel cannot be recorded, and then they must be launched one by one.
  void *(*record)(lg_device *device, bool (*run)(void *context), void *context);
  bool (*replay)(lg_device *device, void *recording);
  void (*forget)(lg_device *device, void *recording);
  // For recordings: `can_record` is false for a kernel that must not even be tried in one, and
  // `launch_bytes` is the bytes that could be copied in the time of one launch.
  bool (*can_record)(const char *kernel);
  size_t launch_bytes;
} lg_backend;

// Devices live as long as the process. A back end may put this first in a larger struct.
struct lg_device {
  const lg_backend *backend;
  char name[16];
  lg_allocator allocator;
};

void lg_device_init(lg_device *device, const lg_backend *backend, const char *name);
static inline bool lg_holds_data(const lg_device *device) { return device->backend->allocate; }
// Searches a table that ends with a NULL name.
lg_kernel lg_find_named_kernel(const lg_named_kernel *kernels, const char *name);
