#include "backend/cpu/threads.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/object.h"
#include "platform/platform.h"
#include "platform/team.h"

enum { MAX_THREADS = 1024 };
// Less work than this takes about as long as handing it to a thread.
enum { WORK_PER_THREAD = 1 << 15 };

static atomic_int thread_count;
// A child process inherits OpenMP's pool without its threads, and would wait on them for ever.
static bool forked;

// Kernels size their scratch space by this, so another thread's change must wait until they end.
static _Thread_local struct {
  int count;
  size_t drains;
  bool is_alone;
} latched;

static void after_fork(void) {
  forked = true;
  lg_set_library_team_size(1);
  thread_count = latched.count = 1;
}

__attribute__((constructor)) static void start(void) {
  int threads = lg_default_team_size();
  thread_count = threads < MAX_THREADS ? threads : MAX_THREADS;
  lg_on_fork(after_fork);
}

void lg_keep_work_on_this_thread(void) {
  lg_set_library_team_size(1);
  latched.is_alone = true;
}

int64_t lg_threads(void) {
  if (latched.is_alone) return 1;
  size_t drains = lg_pool_drains();
  if (!latched.count || latched.drains != drains) latched.count = thread_count;
  latched.drains = drains;
  return latched.count;
}

bool lg_set_threads(int64_t threads) {
  if (threads < 1 || threads > MAX_THREADS) {
    return lg_fail("the number of threads must be from 1 to %d, not %" PRId64, MAX_THREADS,
                   threads);
  }
  if (forked || latched.is_alone) return true;
  lg_set_library_team_size((int)threads);
  thread_count = latched.count = (int)threads;
  return true;
}

// When other programs hold the cores, each loop waits for a thread that is not running, and one
// thread alone is many times faster. So we keep a balance of the time that threads have saved. When
// it goes negative, work stays on the calling thread for a while. All figures are seconds.
static const double MAX_SAVED = 0.03, MAX_DEBT = 0.01, MIN_PAUSE = 0.05, MAX_PAUSE = 1;
static _Thread_local struct { double saved, pause, paused_until; } account;

static void note_saving(double seconds, double now) {
  account.saved += seconds;
  if (account.saved > MAX_SAVED) account.saved = MAX_SAVED, account.pause = 0;
  if (account.saved > -MAX_DEBT) return;
  account.saved = 0;
  account.pause = fmin(fmax(2 * account.pause, MIN_PAUSE), MAX_PAUSE);
  account.paused_until = now + account.pause;
}

// OpenMP's setting: a number and a unit, which is KiB unless given. 0 is the system's default.
static size_t stack_bytes(void) {
  const char *text = lg_setting("OMP_STACKSIZE"), *units = "bkmg";
  if (!text && !(text = lg_setting("GOMP_STACKSIZE"))) return 0;
  char *rest;
  size_t size = strtoull(text, &rest, 10);
  const char *unit = strchr(units, tolower(rest[strspn(rest, " ")]));
  return size << (unit && *unit ? 10 * (unit - units) : 10);
}

// OpenMP ends the process when it cannot start a thread, so we first try starting the missing
// threads ourselves. If some fail, only half of those that started are used, to leave memory for
// tensors.
static int team_size(int wanted, double now) {
  enum { BYTES_BESIDE_STACK = 1 << 20 };
  static _Thread_local struct {
    int workers;
    double refused_until;
  } team;
  int missing = wanted - 1 - team.workers;
  if (missing <= 0) {
    team.workers = wanted - 1;
  } else if (now >= team.refused_until) {
    int count = lg_count_startable_threads(missing, stack_bytes(), BYTES_BESIDE_STACK);
    bool was_refused = team.refused_until > 0;
    team.workers += count == missing ? count : was_refused ? 0 : count / 2;
    team.refused_until = count == missing ? 0 : now + MAX_PAUSE;
  }
  return team.workers + 1;
}

int lg_parallel_parts(int64_t count, int64_t cost) {
  double worth = (double)count * (double)cost / WORK_PER_THREAD;
  if (worth < 2 || count < 2 || lg_is_in_team()) return 1;
  int64_t parts = count < lg_threads() ? count : lg_threads();
  return worth < (double)parts ? (int)worth : (int)parts;
}

typedef struct loop {
  int64_t count, parts;
  lg_range_task task;
  void *state;
} loop;

// Returns the seconds that it took.
static double run_share(void *argument, int thread, int threads) {
  const loop *whole = argument;
  double arrived = lg_now();
  int64_t team = threads < whole->parts ? threads : whole->parts;
  int64_t share = whole->count / team, extra = whole->count % team;
  int64_t begin = thread * share + (thread < extra ? thread : extra);
  if (thread < team) whole->task(whole->state, begin, begin + share + (thread < extra), thread);
  return lg_now() - arrived;
}

void lg_parallel_for(int64_t count, int64_t cost, lg_range_task task, void *state) {
  if (count <= 0) return;
  int parts = lg_parallel_parts(count, cost);
  double started = parts < 2 ? 0 : lg_now();
  bool alone = parts < 2 || started < account.paused_until;
  int threads = alone ? 1 : team_size((int)lg_threads(), started);
  if (threads == 1) {
    task(state, 0, count, 0);
    return;
  }
  // The team keeps one size, since OpenMP ends the threads that a smaller team leaves out.
  double worked = lg_run_team(threads, run_share, &(loop){count, parts, task, state});
  double now = lg_now();
  note_saving(worked - (now - started), now);
}
