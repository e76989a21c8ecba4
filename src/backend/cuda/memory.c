// Device memory, from the driver's stream-ordered pools. They split and join blocks, and free with
// no wait for the card. These functions do not take the device's lock, which kernels hold while
// they ask the allocator.
#include <stdlib.h>

#include "backend/cuda/gpu.h"

// Blocks up to this size are also cached by the allocator, which is quicker than a call of the
// driver. They have a pool of their own, or the long-lived ones would pin the large blocks' pages.
enum { SMALL_BLOCK = 1 << 20 };

bool lg_cuda_open_memory(lg_gpu *gpu, CUdevice handle) {
  int has_pools = 0;
  if (!LG_DRIVER(NULL, cuDeviceGetAttribute, &has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                 handle)) {
    return false;
  }
  if (!has_pools || getenv("LUAGRAD_CUDA_NO_CACHING")) return true;
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, handle}};
  for (CUmemoryPool *pool = gpu->pools; pool < gpu->pools + LG_COUNT(gpu->pools); pool++) {
    // With the default threshold, each wait would give all unused memory back to the system.
    if (!(*pool || LG_DRIVER(NULL, cuMemPoolCreate, pool, &properties)) ||
        !LG_DRIVER(NULL, cuMemPoolSetAttribute, *pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                   &(cuuint64_t){UINT64_MAX})) {
      return false;
    }
  }
  return true;
}

void lg_cuda_start_allocator(lg_gpu *gpu) {
  lg_mutex_init(&gpu->pool_lock, false);
  gpu->pool_stream = gpu->card.stream;
  gpu->device.allocator.is_exact = getenv("LUAGRAD_CUDA_NO_CACHING");
  if (gpu->pools[0]) gpu->device.allocator.max_cached_block = SMALL_BLOCK;
}

// Gives NULL, and holds nothing, if the driver has shut down.
static lg_gpu *take(lg_device *device) {
  lg_gpu *gpu = (lg_gpu *)device;
  if (lg_driver.cuCtxPushCurrent(gpu->context) != CUDA_SUCCESS) return NULL;
  lg_lock(&gpu->pool_lock);
  return gpu;
}

static void put_back(lg_gpu *gpu) {
  lg_unlock(&gpu->pool_lock);
  lg_cuda_pop_context();
}

static size_t unused_bytes(const lg_gpu *gpu) {
  size_t bytes = 0;
  for (int i = 0; i < LG_COUNT(gpu->pools) && gpu->pools[i]; i++) {
    cuuint64_t reserved = 0, used = 0;
    lg_driver.cuMemPoolGetAttribute(gpu->pools[i], CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    lg_driver.cuMemPoolGetAttribute(gpu->pools[i], CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    if (reserved > used) bytes += reserved - used;
  }
  return bytes;
}

static CUresult take_from_pool(lg_gpu *gpu, CUdeviceptr *block, size_t bytes) {
  CUmemoryPool pool = gpu->pools[bytes > SMALL_BLOCK];
  CUresult result = lg_driver.cuMemAllocFromPoolAsync(block, bytes, pool, gpu->pool_stream);
  // The driver can remap freed memory only once the card is done with it. That is worth a wait
  // only if there would then be enough.
  size_t available, total;
  if (result != CUDA_ERROR_OUT_OF_MEMORY ||
      lg_driver.cuMemGetInfo(&available, &total) != CUDA_SUCCESS ||
      available + unused_bytes(gpu) < bytes) {
    return result;
  }
  lg_driver.cuStreamSynchronize(gpu->pool_stream);
  return lg_driver.cuMemAllocFromPoolAsync(block, bytes, pool, gpu->pool_stream);
}

void *lg_cuda_allocate(lg_device *device, size_t bytes) {
  lg_gpu *gpu = take(device);
  if (!gpu) return NULL;
  CUdeviceptr block;
  CUresult result =
      gpu->pools[0] ? take_from_pool(gpu, &block, bytes) : lg_driver.cuMemAlloc(&block, bytes);
  put_back(gpu);
  return result == CUDA_SUCCESS ? (void *)block : NULL;
}

void lg_cuda_free(lg_device *device, void *block, size_t bytes) {
  (void)bytes;
  lg_gpu *gpu = take(device);
  if (!gpu) return;
  if (gpu->pools[0]) {
    lg_driver.cuMemFreeAsync((CUdeviceptr)block, gpu->pool_stream);
  } else {
    lg_driver.cuMemFree((CUdeviceptr)block);
  }
  put_back(gpu);
}

size_t lg_cuda_pooled_bytes(lg_device *device) {
  lg_gpu *gpu = take(device);
  if (!gpu) return 0;
  size_t bytes = unused_bytes(gpu);
  put_back(gpu);
  return bytes;
}

// A free counts only once the host has waited for it.
void lg_cuda_trim_pools(lg_device *device) {
  lg_gpu *gpu = take(device);
  if (!gpu) return;
  if (gpu->pools[0]) lg_driver.cuStreamSynchronize(gpu->pool_stream);
  for (int i = 0; i < LG_COUNT(gpu->pools) && gpu->pools[i]; i++)
    lg_driver.cuMemPoolTrimTo(gpu->pools[i], 0);
  put_back(gpu);
}

bool lg_cuda_move_pools(lg_gpu *gpu, CUstream stream) {
  lg_lock(&gpu->pool_lock);
  bool ordered = lg_cuda_order_streams(gpu, gpu->pool_stream, stream);
  if (ordered) gpu->pool_stream = stream;
  lg_unlock(&gpu->pool_lock);
  return ordered;
}
