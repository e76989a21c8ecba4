// MinGW-w64 has POSIX threads too, since its OpenMP needs them.
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "platform/locks.h"
#include "platform/shared/shared.h"

// Other systems give a new thread far less than Linux does.
#ifdef __linux__
enum { THREAD_STACK_BYTES = 0 };
#else
enum { THREAD_STACK_BYTES = 8 << 20 };
#endif

void lg_mutex_init(lg_mutex *mutex, bool is_recursive) {
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  if (is_recursive) pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutex_init(mutex, &kind);
  pthread_mutexattr_destroy(&kind);
}

void lg_lock(lg_mutex *mutex) { pthread_mutex_lock(mutex); }
void lg_unlock(lg_mutex *mutex) { pthread_mutex_unlock(mutex); }

static bool wait_for(lg_condition *condition, lg_mutex *mutex, double seconds) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  double whole, fraction = modf(fmin(seconds, 1e6) + (double)now.tv_nsec * 1e-9, &whole);
  struct timespec until = {now.tv_sec + (time_t)whole, (long)(fraction * 1e9)};
  return pthread_cond_timedwait(condition, mutex, &until) == 0;
}

bool lg_wait(lg_condition *condition, lg_mutex *mutex, int seconds) {
  return wait_for(condition, mutex, seconds);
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

// The thread gets none of the host's signals. A `stack_bytes` of 0 is the usual size.
static int create(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument) {
  pthread_attr_t kind;
  pthread_attr_init(&kind);
  if (stack_bytes) pthread_attr_setstacksize(&kind, stack_bytes);
#ifdef _WIN32
  int error = pthread_create(thread, &kind, run, argument);
#else
  // A thread begins with its parent's mask.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(thread, &kind, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
#endif
  pthread_attr_destroy(&kind);
  return error;
}

bool lg_start_thread(void (*run)(void *argument), void *argument) {
  start *given = lg_malloc(sizeof *given);
  if (!given) return false;
  *given = (start){run, argument};
  pthread_t thread;
  int error = create(&thread, THREAD_STACK_BYTES, call, given);
  if (error) {
    free(given);
    return lg_fail("%s", strerror(error));
  }
  pthread_detach(thread);
  return true;
}

static void *wait_at(void *gate) {
  lg_lock(gate);
  lg_unlock(gate);
  return NULL;
}

int lg_count_startable_threads(int wanted, size_t stack_bytes, size_t further_bytes) {
  pthread_t *threads = malloc(wanted * sizeof *threads);
  lg_mutex gate = LG_MUTEX_INIT;
  lg_lock(&gate);
  int started = 0, count = 0;
  while (threads && count < wanted && create(&threads[count], stack_bytes, wait_at, &gate) == 0) {
    if (!lg_has_room(++started * further_bytes)) break;
    count++;
  }
  lg_unlock(&gate);
  for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
  pthread_mutex_destroy(&gate);
  free(threads);
  return count;
}

uintptr_t lg_thread_id(void) { return (uintptr_t)pthread_self(); }

void lg_yield_thread(void) { sched_yield(); }

// ---- Alarms. Each has a thread, which releases it once it is cancelled.

struct lg_alarm {
  double due;
  void (*ring)(void);
  bool is_cancelled;
};

static lg_mutex alarm_lock = LG_MUTEX_INIT;
static lg_condition alarm_cancelled = LG_CONDITION_INIT;

static void watch(void *argument) {
  lg_alarm *alarm = argument;
  lg_lock(&alarm_lock);
  while (!alarm->is_cancelled) {
    double left = alarm->due - lg_now();
    if (left > 0) {
      wait_for(&alarm_cancelled, &alarm_lock, left);
      continue;
    }
    alarm->due = INFINITY;
    lg_unlock(&alarm_lock);
    alarm->ring();
    lg_lock(&alarm_lock);
  }
  lg_unlock(&alarm_lock);
  free(alarm);
}

lg_alarm *lg_set_alarm(double seconds, void (*ring)(void)) {
  lg_alarm *alarm = lg_malloc(sizeof *alarm);
  if (!alarm) return NULL;
  *alarm = (lg_alarm){lg_now() + seconds, ring, false};
  if (lg_start_thread(watch, alarm)) return alarm;
  free(alarm);
  return NULL;
}

void lg_cancel_alarm(lg_alarm *alarm) {
  if (!alarm) return;
  lg_lock(&alarm_lock);
  alarm->is_cancelled = true;
  lg_wake_all(&alarm_cancelled);
  lg_unlock(&alarm_lock);
}
