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
// Runs all queued work, or a stream's and what that waits for.
void standin_finish(void);
void standin_finish_stream(CUstream stream);
// Nothing that is on the stream, or that waits for it, will ever finish.
void standin_stall(CUstream stream);
bool standin_is_capturing(CUstream stream);
// Whether the host may wait or free now. If not, this invalidates the capture in progress.
bool standin_may_wait(void);
void standin_expose_memory(bool exposed);
// The card's own count of memory, in a pool or in none. False if there is no room.
bool standin_take_memory(CUmemoryPool pool, size_t bytes, size_t *place);
void standin_return_memory(CUmemoryPool pool, size_t bytes, size_t place);
// What a wait does to pools: each gives back the unused memory above its release threshold.
void standin_settle_pools(void);
// What every call gives first: an error if the driver has shut down, a kernel has crashed, or the
// thread has no context.
CUresult standin_state(void);
#define STANDIN_NEEDS_CONTEXT \
  if (standin_state()) return standin_state()

// ---- The card that STANDIN_CARD names

typedef struct standin_card {
  const char *name;
  int capability, processors, cache_kib, block_shared_kib, processor_shared_kib, memory_mib;
} standin_card;
const standin_card *standin_this_card(void);

// With STANDIN_BOOKKEEPING=1 nothing is built or run, memory has no contents, and reads give zeros.
bool standin_is_bookkeeping(void);
// Then this adds a call to the ledger. The format gives the rest of its fields, in Lua.
__attribute__((format(printf, 2, 3))) void standin_note(const char *call, const char *format, ...);

extern _Thread_local CUcontext standin_context;
// Holds the stand-in's one recursive lock until the end of the block.
#define STANDIN_LOCKED __attribute__((cleanup(standin_unlock))) int locked_ = standin_lock()
int standin_lock(void);
void standin_unlock(const int *unused);

long standin_setting(const char *name, long otherwise);
__attribute__((noreturn, format(printf, 1, 2))) void standin_abort(const char *format, ...);
#endif
