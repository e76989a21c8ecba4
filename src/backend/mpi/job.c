// The start and the end of a job.
#include "backend/mpi/job.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/error.h"
#include "platform/platform.h"

MPI_Comm lg_mpi_world;
static int64_t process;
static bool started_mpi;

bool lg_mpi_succeeded(int result) {
  if (result == MPI_SUCCESS) return true;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length;
  MPI_Error_string(result, text, &length);
  return lg_fail("MPI failed: %s", text);
}

void lg_mpi_end_job(int status, const char *reason) {
  char host[256];
  lg_host_name(host, sizeof host);
  fflush(NULL);
  fprintf(stderr, "luagrad: rank %d of %d, on %s, ends the job: %s\n", lg_this_world.rank + 1,
          lg_this_world.size, host, reason);
  // Open MPI's mpirun needs only the exit, and 4.1 garbles its notice of an abort.
  if (!getenv("OMPI_COMM_WORLD_SIZE")) MPI_Abort(MPI_COMM_WORLD, status);
  _Exit(status);
}

// MPI_Finalize would wait for ranks that are waiting for this one.
static void at_exit(int status) {
  static bool has_left;
  int is_finalized;
  if (lg_process_id() != process || has_left) return;
  has_left = true;
  lg_this_world.find_device_problem = NULL;
  if (MPI_Finalized(&is_finalized), is_finalized) return;
  if (status != 0) {
    lg_fail("it failed, with exit status %d", status);
  } else if (lg_mpi_leave()) {
    if (lg_this_world.close_device) lg_this_world.close_device();
    if (started_mpi) MPI_Finalize();
    return;
  }
  lg_mpi_end_job(status ? status : 1, lg_error_message());
}

// Each core is divided among the ranks that may run on it.
static bool share_machine(MPI_Comm machine) {
  enum { MAX_CORES = 1024 };
  bool is_usable[MAX_CORES];
  int users[MAX_CORES];
  lg_usable_cores(is_usable, MAX_CORES);
  for (int i = 0; i < MAX_CORES; i++) users[i] = is_usable[i];
  if (!lg_mpi_succeeded(MPI_Allreduce(MPI_IN_PLACE, users, MAX_CORES, MPI_INT, MPI_SUM, machine)))
    return false;
  double share = 1e-6;
  for (int i = 0; i < MAX_CORES; i++)
    if (is_usable[i]) share += 1.0 / users[i];
  lg_this_world.cores = share < 1 ? 1 : (int)share;
  return lg_mpi_succeeded(MPI_Comm_rank(machine, &lg_this_world.local_rank));
}

static void give_up(void) {
  fprintf(stderr, "luagrad: a rank did not come to init within the timeout of %g s\n",
          lg_this_world.timeout);
  _Exit(1);
}

// MPI waits for ever for a rank that has ended without joining. The host program may call MPI too,
// beside the communication thread.
static int join_in_time(int *support) {
  lg_alarm *alarm = lg_set_alarm(ceil(lg_this_world.timeout), give_up);
  int result = MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, support);
  lg_cancel_alarm(alarm);
  return result;
}

static bool initialise(void) {
  int is_running, support;
  MPI_Initialized(&is_running);
  if (is_running) {
    MPI_Query_thread(&support);
    return support == MPI_THREAD_MULTIPLE ||
           lg_fail(
               "luagrad calls MPI from a thread of its own, so a program that starts MPI itself "
               "must ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
  }
  // The communication thread shares its core with the backward pass.
  lg_default_setting("OMPI_MCA_mpi_yield_when_idle", "1");
  if (!lg_mpi_succeeded(join_in_time(&support))) return false;
  started_mpi = true;
  return support >= MPI_THREAD_SERIALIZED || lg_fail("this MPI lacks MPI_THREAD_SERIALIZED");
}

__attribute__((visibility("default"))) bool lg_start_mpi(void) {
  if (process) return true;
  MPI_Comm machine;
  if (!initialise() || !lg_mpi_succeeded(MPI_Comm_dup(MPI_COMM_WORLD, &lg_mpi_world))) return false;
  MPI_Comm_set_errhandler(lg_mpi_world, MPI_ERRORS_RETURN);
  MPI_Comm_rank(lg_mpi_world, &lg_this_world.rank);
  if (!lg_mpi_succeeded(
          MPI_Comm_split_type(lg_mpi_world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine)))
    return false;
  bool started = share_machine(machine) && lg_mpi_start_thread();
  MPI_Comm_free(&machine);
  if (!started) return false;
  process = lg_process_id();
  lg_this_world.end_job = lg_mpi_end_job;
  lg_this_world.leave = at_exit;
  lg_on_exit(at_exit);
  return true;
}
