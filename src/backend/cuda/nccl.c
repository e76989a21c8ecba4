// Exchanges between GPUs by NCCL, if its header was found when building. They run on a stream of
// their own, beside the backward pass.
#include "backend/cuda/gpu.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

#include "backend/devices.h"
#include "backend/world.h"
#include "platform/platform.h"

// clang-format off
#define FUNCTIONS(X)                                                                              \
  X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclCommDestroy) X(ncclCommGetAsyncError)              \
  X(ncclGetErrorString) X(ncclAllReduce) X(ncclBroadcast) X(ncclAllGather)
// clang-format on
LG_CUDA_LIBRARY(nccl, FUNCTIONS, "NCCL", "nccl", "2")

static struct {
  lg_device *device;
  ncclComm_t communicator;
  CUstream stream;
  CUevent latest;  // follows the last transfer
  _Atomic int64_t transfers;
} ring;

static bool succeeded(ncclResult_t result) {
  return result == ncclSuccess ||
         lg_fail("NCCL failed: %s; NCCL_DEBUG=WARN tells more", nccl.ncclGetErrorString(result));
}

static bool is_connected(void) {
  ncclResult_t state = ncclSuccess;
  return succeeded(nccl.ncclCommGetAsyncError(ring.communicator, &state)) && succeeded(state);
}

static bool is_busy(void) {
  if (lg_driver.cuCtxPushCurrent(((lg_gpu *)ring.device)->context) != CUDA_SUCCESS) return false;
  // In this mode, the question does not end a capture by the host program.
  lg_driver.cuThreadExchangeStreamCaptureMode(
      &(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
  CUresult state = lg_driver.cuEventQuery(ring.latest);
  lg_cuda_pop_context();
  return state == CUDA_ERROR_NOT_READY;
}

// The watchdog. NCCL has no timeout, and a transfer whose peer is silent never ends. The host then
// soon stops queueing others, so it is enough to time the last.
static const char *find_problem(void) {
  static int64_t timed;
  static double since;
  if (!is_connected()) return lg_error_message();
  if (timed != ring.transfers || !is_busy()) timed = ring.transfers, since = lg_now();
  bool is_late = lg_now() - since > lg_this_world.timeout;
  return is_late ? "a transfer has taken longer than the timeout" : NULL;
}

// A thread inside NCCL cannot be cancelled, so this ends the job and is not an error to catch.
static void give_up(void) {
  lg_this_world.end_job(1, ring.device ? "a transfer has taken longer than the timeout"
                                       : "NCCL has not connected the ranks within the timeout");
}

static void close_ring(void) {
  lg_alarm *alarm = lg_set_alarm(lg_this_world.timeout, give_up);
  bool is_idle = lg_cuda_enter(ring.device) && LG_DRIVER(NULL, cuStreamSynchronize, ring.stream);
  lg_cuda_leave(ring.device, is_idle && succeeded(nccl.ncclCommDestroy(ring.communicator)));
  lg_cancel_alarm(alarm);
}

// NCCL takes its GPU from the current context, and rank 1's id travels by MPI.
static bool open_ring(lg_device *device) {
  ncclUniqueId id = {0};
  lg_exchange sharing = {.intent = {.signature = 1, .text = "the start of NCCL"},
                         .kind = LG_BROADCAST,
                         .device = lg_cpu_device(),
                         .dtype = LG_UINT8,
                         .data = id.internal,
                         .count = sizeof id};
  lg_world *world = &lg_this_world;
  if (!lg_cuda_load(&nccl_library) ||
      !LG_DRIVER(NULL, cuStreamCreate, &ring.stream, CU_STREAM_NON_BLOCKING) ||
      !LG_DRIVER(NULL, cuEventCreate, &ring.latest, CU_EVENT_DISABLE_TIMING) ||
      (world->rank == 0 && !succeeded(nccl.ncclGetUniqueId(&id))) || !lg_begin_exchange(&sharing) ||
      !lg_finish_exchange(&sharing))
    return false;
  lg_alarm *alarm = lg_set_alarm(world->timeout, give_up);
  ncclResult_t result = nccl.ncclCommInitRank(&ring.communicator, world->size, id, world->rank);
  lg_cancel_alarm(alarm);
  if (!succeeded(result)) return false;
  ring.device = device;
  world->close_device = close_ring;
  world->find_device_problem = find_problem;
  lg_on_exit(world->leave);
  return true;
}

static ncclDataType_t type_of(lg_dtype dtype) {
#define NONE ncclNumTypes
#define LG_DTYPE(id, ...) LG_LIBRARY_NAMES(LG_NCCL_NAME, __VA_ARGS__),
  static const ncclDataType_t types[] = {
#include "dtypes.def"
  };
#undef LG_DTYPE
#undef NONE
  return types[dtype];
}

static ncclResult_t queue(const lg_exchange *e) {
  size_t bytes = e->count * lg_dtype_size(e->dtype);
  if (e->kind == LG_BROADCAST)
    return nccl.ncclBroadcast(e->data, e->data, bytes, ncclUint8, e->root, ring.communicator,
                              ring.stream);
  if (e->kind == LG_ALL_GATHER)
    return nccl.ncclAllGather(e->data + lg_this_world.rank * bytes, e->data, bytes, ncclUint8,
                              ring.communicator, ring.stream);
  return nccl.ncclAllReduce(e->data, e->data, e->count, type_of(e->dtype), ncclSum,
                            ring.communicator, ring.stream);
}

static bool join(lg_device *device) {
  if (!ring.device) return open_ring(device);
  if (ring.device == device) return is_connected();
  return lg_fail("a rank sends from one GPU, and this one has used %s, not %s", ring.device->name,
                 device->name);
}

// The first transfer of each kind makes its connections, and so may wait on the host.
static bool send(const lg_exchange *exchange) {
  lg_alarm *alarm = lg_set_alarm(lg_this_world.timeout, give_up);
  ncclResult_t result = queue(exchange);
  lg_cancel_alarm(alarm);
  ring.transfers++;
  return succeeded(result) && LG_DRIVER(NULL, cuEventRecord, ring.latest, ring.stream);
}

static bool begin(const lg_launch *launch) {
  lg_gpu *gpu = (lg_gpu *)launch->device;
  return lg_cuda_refuse_recording(launch->device) && join(launch->device) &&
         lg_cuda_order_streams(gpu, gpu->card.stream, ring.stream) && send(launch->params);
}

static bool finish(const lg_launch *launch) {
  lg_gpu *gpu = (lg_gpu *)launch->device;
  return lg_cuda_refuse_recording(launch->device) &&
         lg_cuda_order_streams(gpu, ring.stream, gpu->card.stream);
}

#else

static bool begin(const lg_launch *launch) {
  return lg_fail(
      "tensors on %s cannot be sent: luagrad was built without NCCL; install libnccl-dev and build "
      "again",
      launch->device->name);
}

static bool finish(const lg_launch *launch) { return begin(launch); }

#endif

LG_CUDA_KERNEL(begin_nccl) { return begin(launch); }
LG_CUDA_KERNEL(finish_nccl) { return finish(launch); }
