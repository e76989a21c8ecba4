#include <math.h>
#include <time.h>

#include "platform/posix/posix.h"

double lg_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void lg_sleep(double seconds) {
  double whole, fraction = modf(fmin(seconds, 1e9), &whole);
  nanosleep(&(struct timespec){(time_t)whole, (long)(fraction * 1e9)}, NULL);
}
