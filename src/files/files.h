// The parts of the Lua binding's input and output that must be C.
#pragma once

#include "luagrad.h"

// A zip_source_callback, by which libzip writes a new archive straight into an lg_replacement.
int64_t lg_serve_zip(void *file, void *data, uint64_t length, int command);

// DLPack's DLManagedTensor.
typedef struct lg_dlpack {
  struct {
    void *data;
    struct {
      int32_t device_type, device_id;
    } device;
    int32_t ndim;
    struct {
      uint8_t code, bits;
      uint16_t lanes;
    } dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
  } dl_tensor;
  void *manager_ctx;
  void (*deleter)(struct lg_dlpack *self);
} lg_dlpack;

// Between these two, another library may use some of the device's memory that we use too. Each
// waits for the work that either has queued. The second leaves the latest failure's message alone.
bool lg_begin_loan(lg_device *device);
void lg_end_loan(lg_device *device);

// Holds `x` until the deleter is called. The caller fills in the data, the device and the dtype.
lg_dlpack *lg_dlpack_export(lg_tensor *x);
// Releases this thread's exports whose deleters were called on other threads.
void lg_dlpack_sweep(void);
