#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "platform/locks.h"
#include "platform/posix/posix.h"

void lg_mutex_init(lg_mutex *mutex, bool is_recursive) {
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  if (is_recursive) pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutex_init(mutex, &kind);
  pthread_mutexattr_destroy(&kind);
}

void lg_lock(lg_mutex *mutex) { pthread_mutex_lock(mutex); }
void lg_unlock(lg_mutex *mutex) { pthread_mutex_unlock(mutex); }

bool lg_wait(lg_condition *condition, lg_mutex *mutex, int seconds) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += seconds;
  return pthread_cond_timedwait(condition, mutex, &until) == 0;
}

void lg_wake_all(lg_condition *condition) { pthread_cond_broadcast(condition); }

void lg_run_once(lg_once *once, void (*run)(void)) { pthread_once(once, run); }

typedef struct start {
  void (*run)(void *argument);
  void *argument;
} start;

static void *call(void *given) {
  start own = *(start *)given;
  free(given);
  own.run(own.argument);
  return NULL;
}

bool lg_start_thread(void (*run)(void *argument), void *argument) {
  start *given = lg_malloc(sizeof *given);
  if (!given) return false;
  *given = (start){run, argument};
  // A thread begins with its parent's mask.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  int error = pthread_create(&thread, NULL, call, given);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) {
    free(given);
    return lg_fail("%s", strerror(error));
  }
  pthread_detach(thread);
  return true;
}

uintptr_t lg_thread_id(void) { return (uintptr_t)pthread_self(); }

void lg_yield_thread(void) { sched_yield(); }
