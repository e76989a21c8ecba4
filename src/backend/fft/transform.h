// The FFT part: pocketfft, which is C++, in a library of its own that is loaded at first use.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Transforms along the last dimension, as in the "fft" kernel. Strides count bytes.
typedef struct lg_fft_job {
  int ndim;
  const size_t *shape;  // of the signals
  const ptrdiff_t *input_strides, *output_strides;
  const char *input;
  char *output;
  bool is_double, is_real, is_forward;
  double scale;
} lg_fft_job;

// What the part exports as `lg_run_pocketfft`. It stays on the calling thread, and gives false if
// memory has run out.
typedef bool lg_fft_function(const lg_fft_job *job);
