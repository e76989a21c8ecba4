// A stand-in for NVIDIA's driver and libraries, which runs kernels on the host. It checks their
// logic and the arguments of calls. It says nothing of speed, PTX or NVIDIA's own code.
#pragma once

#include <stddef.h>
#include <stdint.h>

// ---- What kernels see

typedef struct standin_dim {
  unsigned x, y, z;
} standin_dim;

typedef struct standin_entry {
  void (*run)(const void *args);
  size_t argument_bytes;
  unsigned max_threads;
} standin_entry;

extern standin_dim threadIdx, blockIdx, blockDim, gridDim;
extern char *lg_dynamic_shared;

// Waits for the lanes in `mask`, and gives the value that each brought.
const uint64_t *standin_meet_warp(unsigned mask, uint64_t value);
// Waits for the block, and gives the number of threads whose flag is set.
int standin_meet_block(int flag);
// cp.async. The destination holds NaNs until the thread waits. With no source, it gets zeros.
void standin_copy_later(void *to, const void *from, size_t bytes);
void standin_await_copies(void);

#ifndef __cplusplus
#include <cuda.h>
#include <stdbool.h>

// ---- What the fake libraries share

void standin_run_grid(const standin_entry *entry, const void *args, standin_dim grid,
                      standin_dim block, size_t shared);

// Puts `run` on a stream, with a copy of `data`. Work is put off until the host waits for it, and
// device memory can be touched only from within it.
CUresult standin_enqueue(CUstream stream, void (*run)(void *data), const void *data, size_t bytes);
// Runs all queued work.
void standin_finish(void);
// Whether the host may wait or free now. If not, this invalidates the capture in progress.
bool standin_may_wait(void);
void standin_expose_memory(bool exposed);

extern _Thread_local CUcontext standin_context;
// Holds the stand-in's one recursive lock until the end of the block.
#define STANDIN_LOCKED __attribute__((cleanup(standin_unlock))) int locked_ = standin_lock()
int standin_lock(void);
void standin_unlock(const int *unused);

long standin_setting(const char *name, long otherwise);
__attribute__((noreturn, format(printf, 1, 2))) void standin_abort(const char *format, ...);
#endif
