// The start and the end of a job.
#include "backend/mpi/job.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/error.h"

MPI_Comm lg_mpi_world;
static pid_t process;
static bool started_mpi;

bool lg_mpi_succeeded(int result) {
  if (result == MPI_SUCCESS) return true;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length;
  MPI_Error_string(result, text, &length);
  return lg_fail("MPI failed: %s", text);
}

double lg_mpi_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void lg_mpi_end_job(int status, const char *reason) {
  char host[256] = "";
  gethostname(host, sizeof host - 1);
  fflush(NULL);
  fprintf(stderr, "luagrad: rank %d of %d, on %s, ends the job: %s\n", lg_this_world.rank + 1,
          lg_this_world.size, host, reason);
  // Open MPI's mpirun needs only the exit, and 4.1 garbles its notice of an abort.
  if (!getenv("OMPI_COMM_WORLD_SIZE")) MPI_Abort(MPI_COMM_WORLD, status);
  _exit(status);
}

// MPI_Finalize would wait for ranks that are waiting for this one.
static void at_exit(int status, void *unused) {
  (void)unused;
  int is_finalized;
  if (getpid() != process || (MPI_Finalized(&is_finalized), is_finalized)) return;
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
  cpu_set_t own;
  int users[CPU_SETSIZE];
  bool is_known = sched_getaffinity(0, sizeof own, &own) == 0;
  for (int i = 0; i < CPU_SETSIZE; i++) users[i] = !is_known || CPU_ISSET(i, &own);
  if (!lg_mpi_succeeded(MPI_Allreduce(MPI_IN_PLACE, users, CPU_SETSIZE, MPI_INT, MPI_SUM, machine)))
    return false;
  double share = 1e-6;
  for (int i = 0; i < CPU_SETSIZE; i++)
    if (!is_known || CPU_ISSET(i, &own)) share += 1.0 / users[i];
  lg_this_world.cores = share < 1 ? 1 : (int)share;
  return lg_mpi_succeeded(MPI_Comm_rank(machine, &lg_this_world.local_rank));
}

static void give_up(union sigval unused) {
  (void)unused;
  fprintf(stderr, "luagrad: a rank did not come to init within the timeout of %g s\n",
          lg_this_world.timeout);
  _exit(1);
}

// MPI waits for ever for a rank that has ended without joining.
static int join_in_time(int *support) {
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = give_up};
  struct itimerspec limit = {.it_value.tv_sec = (time_t)ceil(fmin(lg_this_world.timeout, 1e9))};
  bool is_timed = timer_create(CLOCK_MONOTONIC, &event, &timer) == 0;
  if (is_timed) timer_settime(timer, 0, &limit, NULL);
  int result = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, support);
  if (is_timed) timer_delete(timer);
  return result;
}

static bool initialise(void) {
  int is_running, support;
  MPI_Initialized(&is_running);
  if (is_running) {
    MPI_Query_thread(&support);
  } else {
    // The communication thread shares its core with the backward pass.
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
    if (!lg_mpi_succeeded(join_in_time(&support))) return false;
    started_mpi = true;
  }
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
  process = getpid();
  on_exit(at_exit, NULL);
  return true;
}
