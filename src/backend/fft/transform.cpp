extern "C" {
#include "backend/fft/transform.h"
__attribute__((visibility("default"))) lg_fft_function lg_run_pocketfft;
}

// The plans that it keeps, for each dtype.
#define POCKETFFT_CACHE_SIZE 16
#include <pocketfft_hdronly.h>

template <typename Real>
static void run(const lg_fft_job &job) {
  using Complex = std::complex<Real>;
  const pocketfft::shape_t shape(job.shape, job.shape + job.ndim);
  const pocketfft::stride_t from(job.input_strides, job.input_strides + job.ndim);
  const pocketfft::stride_t to(job.output_strides, job.output_strides + job.ndim);
  const size_t axis = job.ndim - 1;
  const Real scale = Real(job.scale);
  if (!job.is_real) {
    pocketfft::c2c(shape, from, to, {axis}, job.is_forward, (const Complex *)job.input,
                   (Complex *)job.output, scale);
  } else if (job.is_forward) {
    pocketfft::r2c(shape, from, to, axis, true, (const Real *)job.input, (Complex *)job.output,
                   scale);
  } else {
    pocketfft::c2r(shape, from, to, axis, false, (const Complex *)job.input, (Real *)job.output,
                   scale);
  }
}

bool lg_run_pocketfft(const lg_fft_job *job) {
  try {
    (job->is_double ? run<double> : run<float>)(*job);
    return true;
  } catch (const std::exception &) {
    return false;
  }
}
