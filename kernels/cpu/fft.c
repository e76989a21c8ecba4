// Fourier transforms, by pocketfft. The signals are shared among our own threads.
#include <stdatomic.h>

#include "backend/complex_primitives.h"
#include "backend/fft/transform.h"
#include "cpu/cpu.h"
#include "platform/platform.h"

static lg_fft_function *find_pocketfft(void) {
  static _Atomic(lg_fft_function *) found;
  lg_fft_function *run = atomic_load(&found);
  if (run) return run;
  lg_path path = lg_path_of_part("luagrad_fft");
  if (!lg_file_exists(path.text))
    return LG_FAIL_NULL(
        "luagrad was built without pocketfft; install it and a C++ compiler (on Debian or Ubuntu, "
        "gemmi-dev and g++) and build again");
  void *library = lg_open_library(path.text, false);
  if (library) atomic_store(&found, run = lg_find_symbol(library, "lg_run_pocketfft"));
  return run;
}

// pocketfft puts neighbouring signals in the lanes of a vector, so a thread takes them in groups.
enum { GROUP = 4 };

typedef struct task {
  lg_fft_function *run;
  lg_fft_job whole;
  int dim;  // the one that threads share
  atomic_bool failed;
} task;

static void run_range(void *state, int64_t begin, int64_t end, int thread) {
  (void)thread;
  task *t = state;
  lg_fft_job job = t->whole;
  size_t shape[LG_MAX_DIMS], first = begin * GROUP, past = end * GROUP;
  for (int d = 0; d < job.ndim; d++) shape[d] = job.shape[d];
  if (job.ndim > 1) shape[t->dim] = (past < shape[t->dim] ? past : shape[t->dim]) - first;
  job.shape = shape;
  job.input += (ptrdiff_t)first * job.input_strides[t->dim];
  job.output += (ptrdiff_t)first * job.output_strides[t->dim];
  if (!t->run(&job)) t->failed = true;
}

LG_CPU_KERNEL(fft) {
  const lg_fft_params *params = launch->params;
  const lg_array *x = launch->inputs[0], *y = launch->outputs[0];
  size_t shape[LG_MAX_DIMS];
  ptrdiff_t from[LG_MAX_DIMS], to[LG_MAX_DIMS];
  task t = {find_pocketfft(),
            {x->ndim, shape, from, to, x->data, y->data, lg_real_dtype(x->dtype) == LG_FLOAT64,
             x->dtype != y->dtype,
             params->kind == LG_FFT_FORWARD || params->kind == LG_FFT_FROM_REAL, params->scale},
            0,
            false};
  if (!t.run) return false;
  for (int d = 0; d < x->ndim; d++) {
    bool is_last = d == x->ndim - 1;
    shape[d] = is_last ? params->length : x->shape[d];
    from[d] = x->strides[d] * (ptrdiff_t)lg_dtype_size(x->dtype);
    to[d] = y->strides[d] * (ptrdiff_t)lg_dtype_size(y->dtype);
    if (!is_last && x->shape[d] > x->shape[t.dim]) t.dim = d;
  }
  int64_t groups = x->ndim > 1 ? (x->shape[t.dim] + GROUP - 1) / GROUP : 1;
  int64_t passes = 64 - __builtin_clzll(params->length);
  lg_parallel_for(groups, lg_array_size(y) / groups * 4 * passes, run_range, &t);
  return !t.failed ||
         lg_fail_memory(params->length * lg_dtype_size(y->dtype), "the host, for pocketfft");
}
