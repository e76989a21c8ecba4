#include "backend/cpu/threads.h"

#include <inttypes.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

#include "core/error.h"

// OpenMP ends the process when it cannot start a thread, so the count has a limit.
enum { MAX_THREADS = 1024 };
// Less work than this takes about as long as handing it to a thread.
enum { WORK_PER_THREAD = 1 << 15 };

static atomic_int thread_count;
// A child process inherits OpenMP's pool without its threads, and would wait on them for ever.
static bool forked;

static void after_fork(void) {
  forked = true;
  omp_set_num_threads(1);
  thread_count = 1;
}

__attribute__((constructor)) static void start(void) {
  int threads = omp_get_max_threads();
  thread_count = threads < MAX_THREADS ? threads : MAX_THREADS;
  pthread_atfork(NULL, NULL, after_fork);
}

int64_t lg_threads(void) { return thread_count; }

bool lg_set_threads(int64_t threads) {
  if (threads < 1 || threads > MAX_THREADS) {
    return lg_fail("the number of threads must be from 1 to %d, not %" PRId64, MAX_THREADS,
                   threads);
  }
  if (forked) return true;
  omp_set_num_threads((int)threads);  // for OpenBLAS
  thread_count = (int)threads;
  return true;
}

void lg_parallel_for(int64_t count, int64_t cost, lg_range_task task, void *state) {
  if (count <= 0) return;
  int threads = thread_count;
  double worth = (double)count * (double)cost / WORK_PER_THREAD;
  int64_t parts = worth < threads ? (int64_t)worth : threads;
  if (parts > count) parts = count;
  if (parts < 2 || omp_in_parallel()) {
    task(state, 0, count, 0);
    return;
  }
  // The team keeps one size, since OpenMP ends the threads that a smaller team leaves out.
#pragma omp parallel num_threads(threads)
  {
    int64_t team = omp_get_num_threads() < parts ? omp_get_num_threads() : parts;
    int64_t share = count / team, extra = count % team;
    int thread = omp_get_thread_num();
    int64_t begin = thread * share + (thread < extra ? thread : extra);
    if (thread < team) task(state, begin, begin + share + (thread < extra), thread);
  }
}
