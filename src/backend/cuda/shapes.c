// Dividing work among threads.
#include "backend/cuda/launch.h"

lg_cuda_grid lg_cuda_grid_for(int64_t count) {
  int64_t blocks = lg_ceil_div(count, LG_BLOCK);
  return (lg_cuda_grid){.blocks = blocks < 1 << 22 ? blocks : 1 << 22};
}

static int log2_up(int64_t n) { return n <= 1 ? 0 : 64 - __builtin_clzll(n - 1); }

// Granlund and Montgomery, "Division by invariant integers using multiplication", 1994.
lg_extent lg_cuda_extent(int64_t size) {
  if (size <= 1 || size > INT32_MAX) return (lg_extent){size > 1 ? size : 1, 0, 0};
  int shift = log2_up(size);
  return (lg_extent){size, (lg_u32)(((((lg_u64)1 << shift) - size) << 32) / size + 1), shift};
}

void lg_cuda_walk(lg_walk *walk, const lg_array *const *arrays, int count, lg_dims skipped) {
  lg_loop loop;
  lg_loop_init(&loop, arrays, count, skipped, LG_LOGICAL_ORDER);
  walk->size = loop.size;
  walk->ndim = loop.ndim;
  for (int d = 0; d < loop.ndim; d++) {
    int from = loop.ndim - 1 - d;
    walk->extents[d] = lg_cuda_extent(loop.shape[from]);
    for (int i = 0; i < count; i++) walk->strides[d][i] = loop.strides[i][from];
  }
}

int lg_cuda_pack_size(const void *data, lg_dtype dtype, int64_t length) {
  uint64_t size = lg_dtype_size(dtype), bits = (uintptr_t)data | length * size | 16;
  uint64_t bytes = bits & -bits;
  return bytes > size ? (int)(bytes / size) : 1;
}

static int least(int a, int b) { return a < b ? a : b; }

lg_teams lg_cuda_teams(const lg_device *device, int64_t rows, int64_t length, bool along) {
  enum { BLOCK_LOG = 8, WARP_LOG = 5, RESIDENT_THREADS = 2048 };
  _Static_assert(1 << BLOCK_LOG == LG_BLOCK, "teams fill a block");
  int64_t threads = (int64_t)lg_cuda_card_of(device)->processors * RESIDENT_THREADS;
  // With threads to spare each takes one step; otherwise four, to pay for combining its result.
  int wanted = log2_up(rows * length <= threads ? length : length / 4);
  if (along) return (lg_teams){least(wanted, BLOCK_LOG), 0};
  int size_log = rows >= threads ? 0 : least(wanted, BLOCK_LOG - least(log2_up(rows), WARP_LOG));
  return (lg_teams){size_log, BLOCK_LOG - size_log};
}

bool lg_cuda_scratch_array(lg_array *array, const lg_array *like, lg_dtype dtype) {
  *array = *like;
  array->dtype = dtype;
  lg_set_row_major(array);
  array->data = lg_cuda_scratch(array->device, lg_array_size(array) * lg_dtype_size(dtype));
  return array->data;
}
