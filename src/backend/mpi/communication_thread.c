// The thread that carries out exchanges, in order, while the caller computes. MPI's own
// non-blocking calls would not do: they advance only while somebody is inside MPI.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "backend/devices.h"
#include "backend/mpi/job.h"
#include "core/error.h"

// MPI counts in an int.
enum { MAX_SUMMED = 1 << 24 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER, has_result = PTHREAD_COND_INITIALIZER;
static lg_exchange *first, **last = &first;
static lg_intent *intents;
static _Atomic double moving_since;  // 0 while no data moves

// After a failure, exchanges are dropped until the caller has heard of it. So every rank has sat
// out the same one, however many it had queued behind.
static lg_mpi_outcome state;
static int failures;
static char problem[512];

static MPI_Datatype type_of(lg_dtype dtype) {
  if (lg_is_float(dtype)) return dtype == LG_FLOAT32 ? MPI_FLOAT : MPI_DOUBLE;
  return dtype == LG_INT32 ? MPI_INT32_T : MPI_INT64_T;
}

static int move(const lg_exchange *e) {
  int64_t size = (int64_t)lg_dtype_size(e->dtype);
  if (e->kind == LG_BROADCAST)
    return MPI_Bcast(e->data, (int)(e->count * size), MPI_BYTE, e->root, lg_mpi_world);
  if (e->kind == LG_ALL_GATHER)
    return MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, e->data, (int)(e->count * size), MPI_BYTE,
                         lg_mpi_world);
  int result = MPI_SUCCESS;
  for (int64_t start = 0; result == MPI_SUCCESS && start < e->count; start += MAX_SUMMED) {
    int count = e->count - start < MAX_SUMMED ? (int)(e->count - start) : MAX_SUMMED;
    result = MPI_Allreduce(MPI_IN_PLACE, e->data + start * size, count, type_of(e->dtype), MPI_SUM,
                           lg_mpi_world);
  }
  return result;
}

static lg_mpi_outcome carry(const lg_exchange *exchange) {
  lg_mpi_outcome outcome = lg_mpi_meet(exchange, intents);
  if (outcome != LG_MPI_DONE || exchange->device != lg_cpu_device()) return outcome;
  moving_since = lg_mpi_now();
  bool moved = lg_mpi_succeeded(move(exchange));
  moving_since = 0;
  return moved ? LG_MPI_DONE : LG_MPI_BROKEN;
}

// False if a second has passed without the signal.
static bool await(pthread_cond_t *signal) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec++;
  return pthread_cond_timedwait(signal, &lock, &until) == 0;
}

// A GPU that has lost its peers never finishes, and nothing can wake the thread that waits for it.
static void check_device(void) {
  const char *(*find_problem)(void) = lg_this_world.find_device_problem;
  const char *reason = find_problem ? find_problem() : NULL;
  if (reason) lg_mpi_end_job(1, reason);
}

static void *run(void *unused) {
  pthread_mutex_lock(&lock);
  for (bool has_left = false; !has_left;) {
    while (!first)
      if (!await(&has_work)) check_device();
    lg_exchange *exchange = first;
    if (state == LG_MPI_DONE) {
      pthread_mutex_unlock(&lock);
      lg_mpi_outcome outcome = carry(exchange);
      pthread_mutex_lock(&lock);
      state = outcome;
      failures += outcome != LG_MPI_DONE;
      if (outcome != LG_MPI_DONE) snprintf(problem, sizeof problem, "%s", lg_error_message());
    }
    has_left = state == LG_MPI_DONE && exchange->kind == LG_LEAVE;
    if (!(first = exchange->next)) last = &first;
    exchange->failure = state == LG_MPI_DONE ? 0 : failures;
    exchange->is_over = true;
    pthread_cond_broadcast(&has_result);
  }
  pthread_mutex_unlock(&lock);
  return unused;
}

static void begin(lg_exchange *exchange) {
  pthread_mutex_lock(&lock);
  *last = exchange;
  last = &exchange->next;
  pthread_mutex_unlock(&lock);
  pthread_cond_signal(&has_work);
}

static bool finish(lg_exchange *exchange) {
  pthread_mutex_lock(&lock);
  while (!exchange->is_over || (exchange->failure && state == LG_MPI_FAILED && first)) {
    await(&has_result);
    // MPI cannot be called back from a transfer, so this cannot be an error to catch.
    double since = moving_since;
    if (since > 0 && lg_mpi_now() - since > lg_this_world.timeout)
      lg_mpi_end_job(1, "a transfer has taken longer than the timeout");
  }
  if (exchange->failure == failures && state == LG_MPI_FAILED) state = LG_MPI_DONE;
  bool done = !exchange->failure || lg_fail("%s", problem);
  pthread_mutex_unlock(&lock);
  return done;
}

// A rank that goes on gets an error each time, and so comes to its own end.
bool lg_mpi_leave(void) {
  for (;;) {
    lg_exchange exchange = {.intent = {.text = "the end of its script"}, .kind = LG_LEAVE};
    begin(&exchange);
    if (finish(&exchange)) return true;
    if (state == LG_MPI_BROKEN) return false;
  }
}

bool lg_mpi_start_thread(void) {
  int size;
  MPI_Comm_size(lg_mpi_world, &size);
  if (!(intents = lg_calloc(size, sizeof *intents))) return false;
  // Signals are for the host's own threads.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  int error = pthread_create(&thread, NULL, run, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) return lg_fail("cannot start a thread: %s", strerror(error));
  pthread_detach(thread);
  lg_this_world.size = size;
  lg_this_world.begin = begin;
  lg_this_world.finish = finish;
  return true;
}
