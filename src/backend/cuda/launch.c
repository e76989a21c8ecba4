// Finding a loaded kernel by a few bytes of key, and queueing it.
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/gpu.h"

typedef struct lg_loaded_kernel {
  struct lg_loaded_kernel *next;
  CUfunction function;
  uint64_t hash;
  int shared_limit;
  size_t key_size;
  char key[];
} loaded_kernel;

uint64_t lg_cuda_hash(const void *key, size_t size) {
  uint64_t hash = 0, word;
  for (size_t i = 0; i < size; i += sizeof word) {
    memcpy(&word, (const char *)key + i, sizeof word);
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    hash ^= hash >> 32;
  }
  return hash;
}

static void link_kernel(loaded_kernel **table, size_t capacity, loaded_kernel *kernel) {
  loaded_kernel **bucket = &table[kernel->hash & (capacity - 1)];
  kernel->next = *bucket;
  *bucket = kernel;
}

static bool grow_table(lg_gpu *gpu) {
  size_t capacity = gpu->kernel_capacity ? 2 * gpu->kernel_capacity : 16;
  loaded_kernel **table = lg_calloc(capacity, sizeof *table);
  if (!table) return false;
  for (size_t i = 0; i < gpu->kernel_capacity; i++) {
    for (loaded_kernel *kernel = gpu->kernels[i], *next; kernel; kernel = next) {
      next = kernel->next;
      link_kernel(table, capacity, kernel);
    }
  }
  free(gpu->kernels);
  gpu->kernels = table;
  gpu->kernel_capacity = capacity;
  return true;
}

static bool load_function(lg_gpu *gpu, const lg_cuda_generator *generator, CUfunction *function) {
  lg_text source = {0}, image = {0};
  CUmodule module;
  bool loaded = generator->write_source(generator->key, &source) && !source.failed &&
                lg_cuda_compile(source.data, gpu->card.capability, &image) &&
                LG_DRIVER(&gpu->device, cuModuleLoadData, &module, image.data) &&
                LG_DRIVER(&gpu->device, cuModuleGetFunction, function, module, generator->entry);
  free(source.data);
  free(image.data);
  return loaded;
}

static loaded_kernel *find_kernel(lg_gpu *gpu, const lg_cuda_generator *generator) {
  if (gpu->kernel_count == gpu->kernel_capacity && !grow_table(gpu)) return NULL;
  uint64_t hash = lg_cuda_hash(generator->key, generator->key_size);
  loaded_kernel *kernel = gpu->kernels[hash & (gpu->kernel_capacity - 1)];
  for (; kernel; kernel = kernel->next) {
    if (kernel->key_size == generator->key_size &&
        memcmp(kernel->key, generator->key, generator->key_size) == 0) {
      return kernel;
    }
  }
  if (!(kernel = lg_malloc(sizeof *kernel + generator->key_size))) return NULL;
  *kernel = (loaded_kernel){.hash = hash, .key_size = generator->key_size};
  memcpy(kernel->key, generator->key, generator->key_size);
  if (!load_function(gpu, generator, &kernel->function)) {
    free(kernel);
    return NULL;
  }
  link_kernel(gpu->kernels, gpu->kernel_capacity, kernel);
  gpu->kernel_count++;
  return kernel;
}

bool lg_cuda_launch_generated(lg_device *device, const lg_cuda_generator *generator,
                              lg_cuda_grid grid, const void *args) {
  lg_gpu *gpu = (lg_gpu *)device;
  if (grid.blocks == 0) return true;
  if (grid.blocks > INT32_MAX) return lg_fail("the tensor is too large for one CUDA kernel");
  loaded_kernel *kernel = find_kernel(gpu, generator);
  if (!kernel) return false;
  if (grid.shared > kernel->shared_limit) {
    if (!LG_DRIVER(device, cuFuncSetAttribute, kernel->function,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, grid.shared)) {
      return false;
    }
    kernel->shared_limit = grid.shared;
  }
  void *parameters[] = {(void *)args};
  return LG_DRIVER(device, cuLaunchKernel, kernel->function, grid.blocks,
                   grid.blocks_y ? grid.blocks_y : 1, 1, grid.threads ? grid.threads : LG_BLOCK, 1,
                   1, grid.shared, gpu->card.stream, parameters, NULL);
}

static bool write_build(const void *key, lg_text *source) {
  const lg_cuda_build *build = key;
  const char *name = build->names ? build->names : "";
  for (int i = 0; *(name += strspn(name, " ")); i++) {
    int length = (int)strcspn(name, " ");
    lg_print(source, "#define %.*s %d\n", length, name, build->values[i]);
    name += length;
  }
  lg_print(source, "#include \"cuda/%s\"\n", build->file);
  return true;
}

bool lg_cuda_launch(lg_device *device, const lg_cuda_build *build, lg_cuda_grid grid,
                    const void *args) {
  lg_cuda_generator generator = {build, sizeof *build, build->entry, write_build};
  return lg_cuda_launch_generated(device, &generator, grid, args);
}
