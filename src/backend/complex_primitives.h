// The kernels that see complex numbers, under the conventions of primitives.h.
#pragma once

#include "backend/primitives.h"

// The real parts of a complex array, or with `part` 1 the imaginary ones.
static inline lg_array lg_array_part(const lg_array *z, int part) {
  lg_array x = *z;
  x.dtype = lg_real_dtype(z->dtype);
  x.data += part * lg_dtype_size(x.dtype);
  for (int d = 0; d < x.ndim; d++) x.strides[d] *= 2;
  return x;
}

// All the real numbers of a row-major array, as a vector.
static inline lg_array lg_array_reals(const lg_array *z) {
  int64_t count = lg_array_size(z) * lg_part_count(z->dtype);
  return (lg_array){z->data, z->device, lg_real_dtype(z->dtype), 1, {count}, {1}};
}

// "complex_map", which backend/portable.c has for every device: the "map" kernel of `lowered`, with
// each complex operand as two, its real and its imaginary parts.
typedef struct lg_complex_map_params {
  lg_map_params map;
  const lg_formula *lowered;
  uint32_t conjugates;   // a bit for each input and then the result, of those that are conjugated
  uint16_t keeps_apart;  // `map` gives the same if it takes every part for a number of its own
  uint16_t is_row_major;
} lg_complex_map_params;

// "fft": `scale` times the discrete Fourier transform of `length` points along the last dimension.
// The spectrum of a real signal has the first length / 2 + 1 frequencies. LG_FFT_TO_REAL ignores
// the imaginary parts of those that are their own mirror images, the first and perhaps the last.
typedef enum lg_fft_kind {
  LG_FFT_FORWARD,
  LG_FFT_INVERSE,
  LG_FFT_FROM_REAL,
  LG_FFT_TO_REAL
} lg_fft_kind;
typedef struct lg_fft_params {
  int64_t kind, length;
  double scale;
  const lg_formula *product;  // of two operands, for a library that does not scale
} lg_fft_params;
