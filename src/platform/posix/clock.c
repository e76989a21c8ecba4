#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "platform/posix/posix.h"

double lg_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static struct timespec duration(double seconds) {
  double whole, fraction = modf(fmin(seconds, 1e9), &whole);
  return (struct timespec){(time_t)whole, (long)(fraction * 1e9)};
}

void lg_sleep(double seconds) {
  struct timespec time = duration(seconds);
  nanosleep(&time, NULL);
}

struct lg_alarm {
  timer_t timer;
};

static void call(union sigval ring) { ((void (*)(void))ring.sival_ptr)(); }

lg_alarm *lg_set_alarm(double seconds, void (*ring)(void)) {
  struct sigevent event = {.sigev_notify = SIGEV_THREAD,
                           .sigev_notify_function = call,
                           .sigev_value.sival_ptr = (void *)ring};
  lg_alarm *alarm = lg_malloc(sizeof *alarm);
  if (!alarm || timer_create(CLOCK_MONOTONIC, &event, &alarm->timer) != 0) {
    free(alarm);
    return NULL;
  }
  timer_settime(alarm->timer, 0, &(struct itimerspec){.it_value = duration(seconds)}, NULL);
  return alarm;
}

void lg_cancel_alarm(lg_alarm *alarm) {
  if (alarm) timer_delete(alarm->timer);
  free(alarm);
}
