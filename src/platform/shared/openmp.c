#include <omp.h>

#include "platform/team.h"

int lg_default_team_size(void) { return omp_get_max_threads(); }
void lg_set_library_team_size(int threads) { omp_set_num_threads(threads); }
bool lg_is_in_team(void) { return omp_in_parallel(); }

double lg_run_team(int wanted, lg_team_work work, void *state) {
  double sum = 0;
#pragma omp parallel num_threads(wanted) reduction(+ : sum)
  sum += work(state, omp_get_thread_num(), omp_get_num_threads());
  return sum;
}
