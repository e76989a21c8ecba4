// What the files of the MPI part share. Between start and exit, only the communication thread calls
// MPI.
#pragma once

#include <mpi.h>

#include "backend/world.h"

// A duplicate of MPI_COMM_WORLD, which keeps our messages apart from the host program's.
extern MPI_Comm lg_mpi_world;

// FAILED leaves the ranks in step, and BROKEN does not. Both leave a message.
typedef enum lg_mpi_outcome { LG_MPI_DONE, LG_MPI_FAILED, LG_MPI_BROKEN } lg_mpi_outcome;

bool lg_mpi_succeeded(int result);
// Writes the reason with this rank's number, and stops every rank.
__attribute__((noreturn)) void lg_mpi_end_job(int status, const char *reason);

// A barrier that mostly sleeps. Each rank brings its intent, which describes the exchange that it
// is about to make, and the intents are compared. `intents` has room for one for each rank, and
// lives as long as the process.
lg_mpi_outcome lg_mpi_meet(const lg_exchange *exchange, lg_intent *intents);

bool lg_mpi_start_thread(void);
// Waits for the other ranks to end too.
bool lg_mpi_leave(void);
