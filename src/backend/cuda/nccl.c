// Exchanges between GPUs by NCCL, if its header was found when building. They run on a stream of
// their own, beside the backward pass.
#include "backend/cuda/gpu.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

#include "backend/devices.h"
#include "backend/world.h"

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
  CUevent event;
} ring;

static bool succeeded(ncclResult_t result) {
  return result == ncclSuccess ||
         lg_fail("NCCL failed: %s; NCCL_DEBUG=WARN tells more", nccl.ncclGetErrorString(result));
}

static const char *find_problem(void) {
  ncclResult_t state = ncclSuccess;
  bool is_well =
      succeeded(nccl.ncclCommGetAsyncError(ring.communicator, &state)) && succeeded(state);
  return is_well ? NULL : lg_error_message();
}

static void close_ring(void) {
  bool is_idle = lg_cuda_enter(ring.device) && LG_DRIVER(NULL, cuStreamSynchronize, ring.stream);
  lg_cuda_leave(ring.device, is_idle && succeeded(nccl.ncclCommDestroy(ring.communicator)));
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
      !LG_DRIVER(NULL, cuEventCreate, &ring.event, CU_EVENT_DISABLE_TIMING) ||
      (world->rank == 0 && !succeeded(nccl.ncclGetUniqueId(&id))) || !lg_begin_exchange(&sharing) ||
      !lg_finish_exchange(&sharing) ||
      !succeeded(nccl.ncclCommInitRank(&ring.communicator, world->size, id, world->rank)))
    return false;
  ring.device = device;
  world->close_device = close_ring;
  world->find_device_problem = find_problem;
  return true;
}

// What is queued on `later` from now on waits for what is on `earlier` now.
static bool order_streams(CUstream earlier, CUstream later) {
  return LG_DRIVER(NULL, cuEventRecord, ring.event, earlier) &&
         LG_DRIVER(NULL, cuStreamWaitEvent, later, ring.event, 0);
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
  if (ring.device == device) return !find_problem();
  return lg_fail("a rank sends from one GPU, and this one has used %s, not %s", ring.device->name,
                 device->name);
}

static bool begin(const lg_launch *launch) {
  return lg_cuda_refuse_recording(launch->device) && join(launch->device) &&
         order_streams(lg_cuda_card_of(launch->device)->stream, ring.stream) &&
         succeeded(queue(launch->params));
}

static bool finish(const lg_launch *launch) {
  return lg_cuda_refuse_recording(launch->device) &&
         order_streams(ring.stream, lg_cuda_card_of(launch->device)->stream);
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
