// Apple's Clang has no OpenMP. Accelerate uses Grand Central Dispatch too, so there is one pool.
#include "platform/team.h"

#include <dispatch/dispatch.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/sysctl.h>

#include "platform/platform.h"

int lg_default_team_size(void) {
  const char *text = lg_setting("OMP_NUM_THREADS");
  long asked = text ? strtol(text, NULL, 10) : 0;
  if (asked > 0) return asked < INT_MAX ? (int)asked : INT_MAX;
  // Shares are equal, so a loop would wait for the efficiency cores.
  int cores = 1;
  size_t size = sizeof cores;
  if (sysctlbyname("hw.perflevel0.logicalcpu", &cores, &size, NULL, 0) != 0)
    sysctlbyname("hw.logicalcpu", &cores, &size, NULL, 0);
  return cores;
}

void lg_set_library_team_size(int threads) { (void)threads; }

static _Thread_local bool is_in_team;

bool lg_is_in_team(void) { return is_in_team; }

typedef struct team {
  lg_team_work work;
  void *state;
  int size;
  double *results;
} team;

static void run_member(void *argument, size_t member) {
  const team *own = argument;
  is_in_team = true;
  own->results[member] = own->work(own->state, (int)member, own->size);
  is_in_team = false;
}

double lg_run_team(int wanted, lg_team_work work, void *state) {
  double results[wanted], sum = 0;
  dispatch_apply_f(wanted, DISPATCH_APPLY_AUTO, &(team){work, state, wanted, results}, run_member);
  for (int i = 0; i < wanted; i++) sum += results[i];
  return sum;
}
