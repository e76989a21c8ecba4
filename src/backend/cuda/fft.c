// Fourier transforms, by cuFFT.
#include <cufft.h>
#include <stdlib.h>

#include "backend/complex_primitives.h"
#include "backend/cuda/gpu.h"
#include "backend/devices.h"

// clang-format off
#define FUNCTIONS(X)                                                                     \
  X(cufftCreate) X(cufftDestroy) X(cufftSetAutoAllocation) X(cufftMakePlanMany64)        \
  X(cufftSetStream) X(cufftSetWorkArea) X(cufftExecC2C) X(cufftExecR2C) X(cufftExecC2R)  \
  X(cufftExecZ2Z) X(cufftExecD2Z) X(cufftExecZ2D)
// clang-format on
LG_CUDA_LIBRARY(fft, FUNCTIONS, "cuFFT", "cufft", "11", "12")

#define FFT(device, name, ...) succeeded(device, #name, fft.name(__VA_ARGS__))

static bool succeeded(lg_device *device, const char *call, cufftResult result) {
  if (result == CUFFT_ALLOC_FAILED) return lg_cuda_fail_memory(device);
  return result == CUFFT_SUCCESS || lg_fail("cuFFT error %d in %s", (int)result, call);
}

// ---- Plans. Each device has a list, with the latest first.

enum { MAX_PLANS = 64 };

typedef struct plan {
  struct plan *next;
  cufftType type;
  long long length, batch;
  cufftHandle handle;
  size_t work_bytes;
  bool is_recorded;  // a CUDA graph reads its tables, so it stays
} plan;

static bool forget_old_plans(lg_device *device, plan **link) {
  for (int kept = 0; *link;) {
    plan *old = *link;
    if (old->is_recorded || ++kept < MAX_PLANS) {
      link = &old->next;
      continue;
    }
    if (!LG_DRIVER(device, cuStreamSynchronize, lg_cuda_card_of(device)->stream)) return false;
    *link = old->next;
    fft.cufftDestroy(old->handle);
    free(old);
  }
  return true;
}

static plan *make_plan(lg_device *device, plan wanted) {
  plan *made = lg_malloc(sizeof *made);
  if (made && FFT(device, cufftCreate, &wanted.handle)) {
    if (FFT(device, cufftSetAutoAllocation, wanted.handle, false) &&
        FFT(device, cufftMakePlanMany64, wanted.handle, 1, &wanted.length, NULL, 1, 1, NULL, 1, 1,
            wanted.type, wanted.batch, &wanted.work_bytes)) {
      *made = wanted;
      return made;
    }
    fft.cufftDestroy(wanted.handle);
  }
  free(made);
  return NULL;
}

static plan *find_plan(lg_device *device, plan wanted) {
  plan **first = (plan **)lg_cuda_slot(device, &fft), **link = first, *found;
  while ((found = *link) && (found->type != wanted.type || found->length != wanted.length ||
                             found->batch != wanted.batch))
    link = &found->next;
  if (found) {
    *link = found->next;
  } else if (!lg_cuda_refuse_recording(device) || !lg_cuda_load(&fft_library) ||
             !forget_old_plans(device, first) || !(found = make_plan(device, wanted))) {
    return NULL;
  }
  found->next = *first;
  found->is_recorded |= ((lg_gpu *)device)->mode != LG_RUNNING;
  return *first = found;
}

// ---- Transforms

// cuFFT leaves the result undefined unless a real signal's spectrum is real at both ends.
static bool make_ends_real(const lg_array *spectrum, int64_t length) {
  lg_array ends = lg_array_part(spectrum, 1),
           zero = {.data = (char *)&(int64_t){0}, .dtype = LG_INT64};
  LG_SIZE(&ends, -1) = length % 2 ? 1 : 2;
  LG_STRIDE(&ends, -1) *= length / 2;
  return lg_copy_array(&ends, &zero);
}

static bool is_aligned_for_complex(const lg_array *x) {
  return (uintptr_t)x->data % (2 * lg_dtype_size(lg_real_dtype(x->dtype))) == 0;
}

// cuFFT wants row-major memory that is aligned for complex numbers, even if it holds real ones, and
// it may overwrite a spectrum that it makes real.
static bool stage(const lg_fft_params *params, const lg_array *x, lg_array *input) {
  *input = *x;
  if (params->kind != LG_FFT_TO_REAL && is_aligned_for_complex(x) && lg_is_row_major(x))
    return true;
  return lg_cuda_scratch_array(input, x, x->dtype) && lg_copy_array(input, x) &&
         (params->kind != LG_FFT_TO_REAL || make_ends_real(input, params->length));
}

static bool execute(lg_device *device, const plan *p, void *x, void *y, int direction) {
  switch (p->type) {
    case CUFFT_C2C: return FFT(device, cufftExecC2C, p->handle, x, y, direction);
    case CUFFT_Z2Z: return FFT(device, cufftExecZ2Z, p->handle, x, y, direction);
    case CUFFT_R2C: return FFT(device, cufftExecR2C, p->handle, x, y);
    case CUFFT_D2Z: return FFT(device, cufftExecD2Z, p->handle, x, y);
    case CUFFT_C2R: return FFT(device, cufftExecC2R, p->handle, x, y);
    default: return FFT(device, cufftExecZ2D, p->handle, x, y);
  }
}

// y = x * scale, for row-major arrays.
static bool scale(const lg_fft_params *params, const lg_array *x, const lg_array *y) {
  lg_array from = lg_array_reals(x), to = lg_array_reals(y);
  lg_array factor = {.data = (char *)&params->scale, .dtype = LG_FLOAT64};
  lg_map_params map = {params->product, y->device, to.dtype, to.dtype};
  return lg_find_kernel(y->device, "map")(&(lg_launch){
      y->device, &map, (const lg_array *[]){&from, &factor}, (const lg_array *[]){&to}, 2, 1});
}

LG_CUDA_KERNEL(fft) {
  static const cufftType types[][2] = {[LG_FFT_FORWARD] = {CUFFT_C2C, CUFFT_Z2Z},
                                       [LG_FFT_INVERSE] = {CUFFT_C2C, CUFFT_Z2Z},
                                       [LG_FFT_FROM_REAL] = {CUFFT_R2C, CUFFT_D2Z},
                                       [LG_FFT_TO_REAL] = {CUFFT_C2R, CUFFT_Z2D}};
  const lg_fft_params *params = launch->params;
  const lg_array *x = launch->inputs[0], *y = launch->outputs[0];
  lg_device *device = launch->device;
  const plan *p =
      find_plan(device, (plan){.type = types[params->kind][lg_real_dtype(x->dtype) == LG_FLOAT64],
                               .length = params->length,
                               .batch = lg_count_elements(x->shape, x->ndim - 1)});
  lg_array input, output = *y;
  void *work = p ? lg_cuda_scratch(device, p->work_bytes) : NULL;
  // A loop's result may lie anywhere in a stack of them.
  return work && stage(params, x, &input) &&
         (is_aligned_for_complex(y) || lg_cuda_scratch_array(&output, y, y->dtype)) &&
         FFT(device, cufftSetStream, p->handle, lg_cuda_card_of(device)->stream) &&
         FFT(device, cufftSetWorkArea, p->handle, work) &&
         execute(device, p, input.data, output.data,
                 params->kind == LG_FFT_INVERSE ? CUFFT_INVERSE : CUFFT_FORWARD) &&
         ((params->scale == 1 && output.data == y->data) || scale(params, &output, y));
}
