// Copies to and from the host, waits, and the failures that a wait brings to light.
#include <string.h>

#include "backend/cuda/gpu.h"

static bool next_slot(lg_gpu *gpu) {
  lg_device *device = &gpu->device;
  if (!LG_DRIVER(device, cuEventRecord, gpu->slot_read[gpu->slot], gpu->card.stream)) return false;
  size_t next = (gpu->slot + 1) % LG_STAGING_SLOTS;
  if (!LG_DRIVER(device, cuEventSynchronize, gpu->slot_read[next])) return false;
  gpu->slot = next;
  gpu->slot_used = 0;
  return true;
}

// Given the caller's memory, the driver might wait for the stream, or read it after we return.
static bool stage(lg_gpu *gpu, char *to, const char *host, size_t bytes) {
  while (bytes > 0) {
    size_t part = bytes < LG_STAGING_BYTES ? bytes : LG_STAGING_BYTES;
    if (gpu->slot_used + part > LG_STAGING_BYTES && !next_slot(gpu)) return false;
    char *staged = gpu->staging + gpu->slot * LG_STAGING_BYTES + gpu->slot_used;
    memcpy(staged, host, part);
    gpu->slot_used += lg_ceil_div((int64_t)part, 64) * 64;
    if (!LG_DRIVER(&gpu->device, cuMemcpyHtoDAsync, (CUdeviceptr)to, staged, part,
                   gpu->card.stream)) {
      return false;
    }
    to += part, host += part, bytes -= part;
  }
  return true;
}

bool lg_cuda_upload(lg_device *device, void *to, const void *host, size_t bytes) {
  return lg_cuda_leave(device, lg_cuda_enter(device) && lg_cuda_refuse_recording(device) &&
                                   stage((lg_gpu *)device, to, host, bytes));
}

static bool fetch(lg_gpu *gpu, void *host, const void *from, size_t bytes) {
  return bytes == 0 || LG_DRIVER(&gpu->device, cuMemcpyDtoHAsync, host, (CUdeviceptr)from, bytes,
                                 gpu->card.stream);
}

static bool report_fault(lg_gpu *gpu) {
  lg_fault fault = *gpu->fault_on_host;
  if (!fault.raised) return true;
  if (!lg_cuda_zero(&gpu->device, gpu->fault, sizeof fault)) return false;
  if (fault.size < 0) {
    lg_fail("%s", fault.text);
  } else {
    lg_fail_position(fault.text, fault.position, fault.size);
  }
  return fault.caller && lg_fail_in(fault.caller);
}

static bool read_and_wait(lg_gpu *gpu, void *host, const void *from, size_t bytes) {
  bool checks = gpu->may_have_faulted;
  if (!fetch(gpu, gpu->fault_on_host, gpu->fault, checks ? sizeof(lg_fault) : 0) ||
      !fetch(gpu, host, from, bytes) ||
      !LG_DRIVER(&gpu->device, cuStreamSynchronize, gpu->card.stream)) {
    return false;
  }
  gpu->may_have_faulted = false;
  return !checks || report_fault(gpu);
}

bool lg_cuda_download(lg_device *device, void *host, const void *from, size_t bytes) {
  return lg_cuda_leave(device, lg_cuda_enter(device) && lg_cuda_refuse_recording(device) &&
                                   read_and_wait((lg_gpu *)device, host, from, bytes));
}

bool lg_cuda_synchronize(lg_device *device) { return lg_cuda_download(device, NULL, NULL, 0); }

// The driver gives a float, so the clock adds up short intervals.
static bool tick(lg_gpu *gpu) {
  CUevent before = gpu->ticks[0], now = gpu->ticks[1];
  float milliseconds = 0;
  if (!LG_DRIVER(&gpu->device, cuEventRecord, now, gpu->card.stream) ||
      !lg_cuda_synchronize(&gpu->device) ||
      !LG_DRIVER(&gpu->device, cuEventElapsedTime, &milliseconds, before, now)) {
    return false;
  }
  gpu->ticks[0] = now;
  gpu->ticks[1] = before;
  gpu->seconds += milliseconds / 1e3;
  return true;
}

bool lg_cuda_read_clock(lg_device *device, double *seconds) {
  lg_gpu *gpu = (lg_gpu *)device;
  bool read = lg_cuda_enter(device) && lg_cuda_refuse_recording(device) && tick(gpu);
  *seconds = gpu->seconds;
  return lg_cuda_leave(device, read);
}
