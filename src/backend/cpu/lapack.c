// OpenBLAS maps a buffer for each thread that calls it, and retries for ever if that fails. It
// never frees them, so this file makes it map them in advance, when there is known to be room.
#include "backend/cpu/lapack.h"

#include <stdio.h>
#include <string.h>

#include "backend/devices.h"
#include "core/error.h"
#include "platform/locks.h"
#include "platform/platform.h"

enum { OWN_THREADS = 1 };  // from openblas_get_parallel
// Its tables hold twice as many buffers as threads, and Debian builds it for 64 or more.
enum { MAX_CALLERS = 64 };
// A buffer on x86-64, which has the largest, and some slack. The library itself is smaller.
static const size_t BUFFER_BYTES = (size_t)136 << 20;

static lg_mutex lock = LG_MUTEX_INIT;
static struct {
  bool is_loaded;
  lg_lapack routines[2];
  void *(*take_buffer)(int);
  void (*return_buffer)(void *);
  // NULL for the OpenMP build, which shares our threads, and would change their number.
  void (*set_threads)(int);
  int workers;        // its own threads, each of which keeps a buffer
  int buffers, busy;  // for callers
} blas;

static bool has_room(size_t bytes) {
  if (lg_has_room(bytes)) return true;
  lg_empty_cache(lg_cpu_device());
  return lg_has_room(bytes) || lg_fail_memory(bytes, "the host, for OpenBLAS");
}

static bool find(void *library, const char *name, void *function) {
  void *symbol = lg_find_symbol(library, name);
  memcpy(function, (const void *)&symbol, sizeof symbol);
  return symbol;
}

static bool find_routines(void *library) {
  static const char *const names[] = {"getrf", "getrs", "trsm",  "potrf",
                                      "geqrf", "orgqr", "gesdd", "syevd"};
  _Static_assert(sizeof names == sizeof(lg_lapack), "a name for each routine, in order");
  for (int wide = 0; wide < 2; wide++) {
    for (int i = 0; i < LG_COUNT(names); i++) {
      char name[16];
      (void)snprintf(name, sizeof name, "%c%s", wide ? 'd' : 's', names[i]);
      void *routine = lg_find_lapack_routine(library, name);
      if (!routine) return false;
      memcpy((char *)&blas.routines[wide] + i * sizeof routine, (void *)&routine, sizeof routine);
    }
  }
  // Accelerate has none of these, and looks after its own memory and threads.
  int (*threading)(void);
  if (find(library, "blas_memory_free", (void *)&blas.return_buffer))
    find(library, "blas_memory_alloc", (void *)&blas.take_buffer);
  if (find(library, "openblas_get_parallel", (void *)&threading) && threading() == OWN_THREADS)
    find(library, "openblas_set_num_threads", (void *)&blas.set_threads);
  return true;
}

// A failure is not remembered, since it may be for want of memory.
static bool load(void) {
  if (blas.is_loaded) return true;
  if (!has_room(BUFFER_BYTES)) return false;
  void *library = lg_open_lapack();
  blas.is_loaded = library && find_routines(library);
  return blas.is_loaded;
}

// Makes OpenBLAS map buffers until `wanted` are free of running calls. Returns how many are free.
static int reserve_buffers(int wanted) {
  if (!blas.take_buffer) return wanted;
  if (blas.buffers < blas.busy + wanted) {
    void *taken[2 * MAX_CALLERS];
    int count = 0;
    while (count < blas.busy + wanted && count < LG_COUNT(taken) && has_room(BUFFER_BYTES))
      taken[count++] = blas.take_buffer(0);
    for (int i = 0; i < count; i++) blas.return_buffer(taken[i]);
    if (count > blas.buffers) blas.buffers = count;
  }
  int spare = blas.buffers - blas.busy;
  if (spare == 0 && blas.busy == 2 * MAX_CALLERS) lg_fail("too many threads are inside OpenBLAS");
  return spare < wanted ? spare : wanted;
}

// Gives the number of threads, up to `wanted`, that a call may use.
static int start_workers(int wanted) {
  int missing = (wanted < MAX_CALLERS ? wanted : MAX_CALLERS) - 1 - blas.workers;
  if (missing > 0) {
    int added = lg_count_startable_threads(missing, 0, BUFFER_BYTES);
    // Its workers map their buffers at an unknown time, so those are mapped first.
    int callers = blas.buffers;
    blas.workers += added ? reserve_buffers(callers + added) - callers : 0;
    blas.buffers = callers;
  }
  return wanted < blas.workers + 1 ? wanted : blas.workers + 1;
}

const lg_lapack *lg_begin_lapack(lg_dtype dtype, int *callers, bool shares_call) {
  lg_lock(&lock);
  *callers = load() ? reserve_buffers(*callers < MAX_CALLERS ? *callers : MAX_CALLERS) : 0;
  if (*callers && blas.set_threads)
    blas.set_threads(shares_call && !blas.busy ? start_workers((int)lg_threads()) : 1);
  blas.busy += *callers;
  lg_unlock(&lock);
  return *callers ? &blas.routines[dtype == LG_FLOAT64] : NULL;
}

void lg_end_lapack(int callers) {
  lg_lock(&lock);
  blas.busy -= callers;
  lg_unlock(&lock);
}
