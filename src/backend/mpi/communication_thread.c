// The thread that carries out exchanges, in order, while the caller computes. MPI's own
// non-blocking calls would not do: they advance only while somebody is inside MPI.
#include <stdio.h>

#include "backend/devices.h"
#include "backend/mpi/job.h"
#include "core/error.h"
#include "platform/locks.h"
#include "platform/platform.h"

// MPI counts in an int.
enum { MAX_SUMMED = 1 << 24 };

static lg_mutex lock = LG_MUTEX_INIT;
static lg_condition has_work = LG_CONDITION_INIT, has_result = LG_CONDITION_INIT;
static lg_exchange *first, **last = &first;
static lg_intent *intents;
static _Atomic double moving_since;  // 0 while no data moves

// After a failure, exchanges are dropped until the caller has been told. So all ranks resume from
// the same point, however many exchanges each had queued.
static lg_mpi_outcome state;
static int failures;
static char problem[512];

static MPI_Datatype type_of(lg_dtype dtype) {
#define NONE MPI_DATATYPE_NULL
#define LG_DTYPE(id, ...) LG_LIBRARY_NAMES(LG_MPI_NAME, __VA_ARGS__),
  const MPI_Datatype types[] = {
#include "dtypes.def"
  };
#undef LG_DTYPE
#undef NONE
  return types[dtype];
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
  moving_since = lg_now();
  bool moved = lg_mpi_succeeded(move(exchange));
  moving_since = 0;
  return moved ? LG_MPI_DONE : LG_MPI_BROKEN;
}

// A GPU that has lost its peers never finishes, and nothing can wake the thread that waits for it.
static void check_device(void) {
  const char *(*find_problem)(void) = lg_this_world.find_device_problem;
  const char *reason = find_problem ? find_problem() : NULL;
  if (reason) lg_mpi_end_job(1, reason);
}

static void run(void *unused) {
  (void)unused;
  lg_lock(&lock);
  for (bool has_left = false; !has_left;) {
    while (!first)
      if (!lg_wait(&has_work, &lock, 1)) check_device();
    lg_exchange *exchange = first;
    if (state == LG_MPI_DONE) {
      lg_unlock(&lock);
      lg_mpi_outcome outcome = carry(exchange);
      lg_lock(&lock);
      state = outcome;
      failures += outcome != LG_MPI_DONE;
      if (outcome != LG_MPI_DONE) snprintf(problem, sizeof problem, "%s", lg_error_message());
    }
    has_left = state == LG_MPI_DONE && exchange->kind == LG_LEAVE;
    if (!(first = exchange->next)) last = &first;
    exchange->failure = state == LG_MPI_DONE ? 0 : failures;
    exchange->is_over = true;
    lg_wake_all(&has_result);
  }
  lg_unlock(&lock);
}

static void begin(lg_exchange *exchange) {
  lg_lock(&lock);
  *last = exchange;
  last = &exchange->next;
  lg_unlock(&lock);
  lg_wake_all(&has_work);
}

static bool finish(lg_exchange *exchange) {
  lg_lock(&lock);
  while (!exchange->is_over || (exchange->failure && state == LG_MPI_FAILED && first)) {
    lg_wait(&has_result, &lock, 1);
    // An MPI transfer cannot be cancelled, so this ends the job and is not an error to catch.
    double since = moving_since;
    if (since > 0 && lg_now() - since > lg_this_world.timeout)
      lg_mpi_end_job(1, "a transfer has taken longer than the timeout");
  }
  if (exchange->failure == failures && state == LG_MPI_FAILED) state = LG_MPI_DONE;
  bool done = !exchange->failure || lg_fail("%s", problem);
  lg_unlock(&lock);
  return done;
}

// A rank that continues gets an error at each exchange, and so ends by itself.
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
  if (!lg_start_thread(run, NULL)) return lg_fail_in("cannot start a thread");
  lg_this_world.size = size;
  lg_this_world.begin = begin;
  lg_this_world.finish = finish;
  return true;
}
