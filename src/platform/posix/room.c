// Trials on behalf of libraries that hang, or end the process, when the system refuses them.
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "platform/posix/posix.h"

bool lg_has_room(size_t bytes) {
  void *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return block != MAP_FAILED && munmap(block, bytes) == 0;
}

static void *wait_at(void *gate) {
  pthread_mutex_lock(gate);
  pthread_mutex_unlock(gate);
  return NULL;
}

int lg_count_startable_threads(int wanted, size_t stack_bytes, size_t further_bytes) {
  pthread_t *threads = malloc(wanted * sizeof *threads);
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  pthread_attr_t kind;
  pthread_attr_init(&kind);
  if (stack_bytes) pthread_attr_setstacksize(&kind, stack_bytes);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_mutex_lock(&gate);
  int started = 0, count = 0;
  while (threads && count < wanted && pthread_create(&threads[count], &kind, wait_at, &gate) == 0) {
    if (!lg_has_room(++started * further_bytes)) break;
    count++;
  }
  pthread_mutex_unlock(&gate);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
  pthread_attr_destroy(&kind);
  free(threads);
  return count;
}

void *lg_open_library_on_one_core(const char *file) {
  cpu_set_t own, one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  bool is_narrowed =
      sched_getaffinity(0, sizeof own, &own) == 0 && sched_setaffinity(0, sizeof one, &one) == 0;
  void *library = lg_open_library(file, false);
  if (is_narrowed) sched_setaffinity(0, sizeof own, &own);
  return library;
}
