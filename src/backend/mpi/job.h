// What the files of the MPI part share. Between start and exit, only the communication thread calls
// MPI.
#pragma once

#include <mpi.h>

#include "backend/world.h"

// Our own copy of the world, so that a host's use of MPI does not meet ours.
extern MPI_Comm lg_mpi_world;

// FAILED leaves the ranks in step, and BROKEN does not. Both leave a message.
typedef enum lg_mpi_outcome { LG_MPI_DONE, LG_MPI_FAILED, LG_MPI_BROKEN } lg_mpi_outcome;

bool lg_mpi_succeeded(int result);
// Writes the reason with this rank's number, and stops every rank.
__attribute__((noreturn)) void lg_mpi_end_job(int status, const char *reason);

// Waits, mostly asleep, until every rank has come with its intent, and compares them. `intents` has
// room for one a rank, and lives as long as the process.
lg_mpi_outcome lg_mpi_meet(const lg_exchange *exchange, lg_intent *intents);

bool lg_mpi_start_thread(void);
// Waits for the other ranks to end too.
bool lg_mpi_leave(void);
