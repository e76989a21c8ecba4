// The barrier before each exchange, which finds a rank that is missing or that disagrees.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/mpi/job.h"
#include "core/error.h"
#include "platform/platform.h"

enum { ROLL_CALL_TAG = 1, ROLL_CALL_SECONDS = 1, MAX_NAMED = 8 };

// Sleeping for an eighth of the wait so far costs little time, and next to no CPU.
static void rest(double waited) {
  if (waited < 100e-6) {
    lg_yield_thread();
  } else {
    lg_sleep(fmin(waited / 8, 1e-3));
  }
}

// The rank that has answered a roll call, or -1.
static int next_caller(void) {
  MPI_Status status;
  int has_come = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, ROLL_CALL_TAG, lg_mpi_world, &has_come, &status);
  if (!has_come) return -1;
  MPI_Recv(NULL, 0, MPI_BYTE, status.MPI_SOURCE, ROLL_CALL_TAG, lg_mpi_world, MPI_STATUS_IGNORE);
  return status.MPI_SOURCE;
}

// Every waiting rank tells all others that it is here, so those that stay silent are at fault.
static void call_roll(const lg_intent *intent, int caller) {
  const lg_world *world = &lg_this_world;
  bool *is_here = lg_calloc(world->size, sizeof *is_here);
  if (!is_here) return;
  for (int rank = 0; rank < world->size; rank++) {
    MPI_Request request;
    if (MPI_Isend(NULL, 0, MPI_BYTE, rank, ROLL_CALL_TAG, lg_mpi_world, &request) == MPI_SUCCESS)
      MPI_Request_free(&request);
  }
  for (double end = lg_now() + ROLL_CALL_SECONDS; lg_now() < end; caller = next_caller()) {
    if (caller >= 0) is_here[caller] = true;
    if (caller < 0) rest(1);
  }
  char names[MAX_NAMED * sizeof ", rank 2147483647"] = "", *end = names;
  for (int rank = 0, named = 0; rank < world->size && named < MAX_NAMED; rank++)
    if (!is_here[rank]) end += sprintf(end, "%srank %d", named++ ? ", " : "", rank + 1);
  free(is_here);
  lg_fail("%s did not come to %s within the timeout of %g s", *names ? names : "a rank",
          intent->text, world->timeout);
}

// The gradients of two collectives of the same shapes must not be added up.
static lg_mpi_outcome compare_origins(const lg_intent *intents) {
  int first[2] = {-1, -1};  // the ranks that number them in the job, and within a graph
  for (int rank = 0; rank < lg_this_world.size; rank++) {
    int64_t origin = intents[rank].origin;
    if (!origin) continue;
    if (first[origin < 0] < 0) first[origin < 0] = rank;
    int known = first[origin < 0];
    if (origin == intents[known].origin) continue;
    lg_fail("the ranks disagree: the losses of rank %d and rank %d depend on different collectives",
            known + 1, rank + 1);
    return LG_MPI_FAILED;
  }
  return LG_MPI_DONE;
}

static lg_mpi_outcome compare(const lg_intent *intents) {
  for (int rank = 1; rank < lg_this_world.size; rank++) {
    if (intents[rank].signature == intents[0].signature) continue;
    if (strcmp(intents[0].text, intents[rank].text) == 0) {
      lg_fail("the ranks disagree: rank 1 and rank %d are both at %s, but the rest differs",
              rank + 1, intents[0].text);
    } else {
      lg_fail("the ranks disagree: rank 1 is at %s, and rank %d is at %s", intents[0].text,
              rank + 1, intents[rank].text);
    }
    return LG_MPI_FAILED;
  }
  return compare_origins(intents);
}

lg_mpi_outcome lg_mpi_meet(const lg_exchange *exchange, lg_intent *intents) {
  intents[lg_this_world.rank] = exchange->intent;
  MPI_Request request;
  int have_met = 0, result = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, intents, sizeof *intents,
                                            MPI_BYTE, lg_mpi_world, &request);
  for (double start = lg_now(); result == MPI_SUCCESS;) {
    result = MPI_Test(&request, &have_met, MPI_STATUS_IGNORE);
    if (result != MPI_SUCCESS) break;
    if (have_met) return compare(intents);
    double waited = lg_now() - start;
    int caller = next_caller();
    // Another rank may have long work of its own left after this one has ended.
    if (caller >= 0 || (waited > lg_this_world.timeout && exchange->kind != LG_LEAVE)) {
      call_roll(&exchange->intent, caller);
      return LG_MPI_BROKEN;
    }
    rest(waited);
  }
  lg_mpi_succeeded(result);
  return LG_MPI_BROKEN;
}
