// The threads that share a loop: OpenMP's, or Grand Central Dispatch's on macOS.
#pragma once

#include <stdbool.h>

// OMP_NUM_THREADS, or else the number of cores that the process may use.
int lg_default_team_size(void);
// For libraries, such as OpenBLAS, that use the same threads when the calling thread calls them.
void lg_set_library_team_size(int threads);
bool lg_is_in_team(void);

// Calls `work` once for each `member` below `size`, and waits. `size` may be less than `wanted`,
// and members need not run at once. Returns the sum of their results.
typedef double (*lg_team_work)(void *state, int member, int size);
double lg_run_team(int wanted, lg_team_work work, void *state);
