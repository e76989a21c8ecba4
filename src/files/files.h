// The parts of the Lua binding's input and output that must be C.
#pragma once

#include "luagrad.h"

// A file that is written beside its target, and takes its place only once it is whole and on disk.
typedef struct lg_replacement lg_replacement;

lg_replacement *lg_replacement_open(const char *path);
bool lg_replacement_write(lg_replacement *file, const void *data, size_t bytes);
// As lseek.
int64_t lg_replacement_seek(lg_replacement *file, int64_t offset, int whence);
bool lg_replacement_commit(lg_replacement *file);
// Removes what was written, unless it was committed.
void lg_replacement_close(lg_replacement *file);

// A zip_source_callback, by which libzip writes a new archive straight into a replacement.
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

// Holds `x` until the deleter is called. The caller fills in the data, the device and the dtype.
lg_dlpack *lg_dlpack_export(lg_tensor *x);
// Releases this thread's exports whose deleters were called on other threads.
void lg_dlpack_sweep(void);
