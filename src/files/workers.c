#include "files/workers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/threads.h"
#include "core/error.h"
#include "platform/locks.h"
#include "platform/platform.h"

// How long a fork or an exit waits for threads that are in the middle of a sample.
enum { PATIENCE_SECONDS = 2 };

struct lg_workers {
  lg_lua_api lua;
  char *program, failure[512];
  int64_t next_claimed, next_taken, last;
  int ahead, thread_count;
  unsigned generation;
  bool is_closing;
  lg_message job, results[];
};

// One lock serves every set of workers, so that a fork can stop them all.
static lg_mutex lock = LG_MUTEX_INIT;
static lg_condition changed = LG_CONDITION_INIT;
static int busy_count;  // the threads that may hold some other lock, such as the allocator's
static bool is_paused;
static unsigned generation;  // one more in the child of each fork

// ---- Forks and exits

static void wake_and_unlock(void) {
  lg_wake_all(&changed);
  lg_unlock(&lock);
}

// With the lock held. Whether `*count` fell to 0 in time.
static bool wait_for_zero(const int *count, int seconds) {
  for (double until = lg_now() + seconds; *count && lg_now() < until;) lg_wait(&changed, &lock, 1);
  return !*count;
}

// It keeps the lock.
static void pause_all(void) {
  lg_lock(&lock);
  is_paused = true;
  wait_for_zero(&busy_count, PATIENCE_SECONDS);
}

static void resume_all(void) {
  is_paused = false;
  wake_and_unlock();
}

static void forget_all(void) {
  lock = (lg_mutex)LG_MUTEX_INIT;
  changed = (lg_condition)LG_CONDITION_INIT;
  busy_count = 0, is_paused = false, generation++;
}

// A thread must not run on into libraries that are being torn down.
static void pause_for_exit(int status) {
  (void)status;
  pause_all();
  lg_unlock(&lock);
}

static void install_hooks(void) {
  lg_around_fork(pause_all, resume_all, forget_all);
  lg_on_exit(pause_for_exit);
}

// ---- The threads

static bool has_room_ahead(const lg_workers *workers) {
  return workers->next_claimed > workers->last ||
         workers->next_claimed < workers->next_taken + workers->ahead;
}

// With the lock held.
static bool idle(const lg_workers *workers, bool needs_task) {
  while (!workers->is_closing && (is_paused || (needs_task && !has_room_ahead(workers)))) {
    busy_count--;
    if (is_paused && !busy_count) lg_wake_all(&changed);
    lg_wait(&changed, &lock, 60);
    busy_count++;
  }
  return !workers->is_closing;
}

bool lg_workers_proceed(lg_workers *workers) {
  lg_lock(&lock);
  bool proceeds = idle(workers, false);
  lg_unlock(&lock);
  return proceeds;
}

static lg_message *result_of(lg_workers *workers, int64_t task) {
  return &workers->results[task % workers->ahead];
}

lg_message *lg_workers_claim(lg_workers *workers) {
  lg_message *result = NULL;
  lg_lock(&lock);
  if (idle(workers, true) && workers->next_claimed <= workers->last) {
    result = result_of(workers, workers->next_claimed);
    result->task = workers->next_claimed++;
  }
  lg_unlock(&lock);
  return result;
}

void lg_workers_post(lg_message *result) {
  lg_lock(&lock);
  result->is_posted = true;
  wake_and_unlock();
}

static _Thread_local const lg_lua_api *this_lua;

static int open_libraries(void *state) {
  this_lua->openlibs(state);
  return 0;
}

static void run_program(lg_workers *workers) {
  const lg_lua_api *lua = this_lua = &workers->lua;
  void *state = lua->newstate();
  if (!state || lua->cpcall(state, (void *)open_libraries, NULL) ||
      lua->loadstring(state, workers->program) || lua->pcall(state, 0, 0, 0)) {
    const char *problem = state ? lua->tolstring(state, -1, NULL) : "not enough memory";
    lg_lock(&lock);
    if (!*workers->failure)
      snprintf(workers->failure, sizeof workers->failure, "%s", problem ? problem : "an error");
    wake_and_unlock();
  }
  if (state) lua->close(state);
}

static void run_thread(void *argument) {
  lg_workers *workers = argument;
  lg_keep_work_on_this_thread();
  run_program(workers);
  lg_lock(&lock);
  workers->thread_count--, busy_count--;
  wake_and_unlock();
}

// ---- Their owner

lg_workers *lg_workers_new(const lg_lua_api *lua, int64_t first, int64_t last, int ahead) {
  static lg_once once = LG_ONCE_INIT;
  lg_run_once(&once, install_hooks);
  lg_workers *workers = lg_calloc(1, sizeof *workers + ahead * sizeof(lg_message));
  if (!workers) return NULL;
  workers->lua = *lua;
  workers->next_claimed = workers->next_taken = first;
  workers->last = last, workers->ahead = ahead, workers->generation = generation;
  return workers;
}

lg_message *lg_workers_job(lg_workers *workers) { return &workers->job; }

bool lg_workers_start(lg_workers *workers, int count, const char *program) {
  size_t bytes = strlen(program) + 1;
  if (!(workers->program = lg_malloc(bytes))) return false;
  memcpy(workers->program, program, bytes);
  lg_lock(&lock);
  while (workers->thread_count < count && lg_start_thread(run_thread, workers))
    workers->thread_count++, busy_count++;
  // Fewer threads give the same results.
  bool has_started = workers->thread_count > 0;
  lg_unlock(&lock);
  return has_started || lg_fail_in("cannot start a thread");
}

lg_message *lg_workers_wait(lg_workers *workers) {
  lg_lock(&lock);
  lg_message *result = result_of(workers, workers->next_taken);
  if (!result->is_posted && !*workers->failure) lg_wait(&changed, &lock, 1);
  if (!result->is_posted) result = NULL;
  lg_unlock(&lock);
  return result;
}

void lg_workers_advance(lg_workers *workers) {
  lg_message_clear(result_of(workers, workers->next_taken));
  lg_lock(&lock);
  workers->next_taken++;
  wake_and_unlock();
}

const char *lg_workers_failure(lg_workers *workers) {
  lg_lock(&lock);
  bool has_failed = *workers->failure;
  lg_unlock(&lock);
  return has_failed ? workers->failure : NULL;
}

bool lg_workers_are_lost(const lg_workers *workers) { return workers->generation != generation; }

bool lg_workers_close(lg_workers *workers, int seconds) {
  if (!lg_workers_are_lost(workers)) {
    lg_lock(&lock);
    workers->is_closing = true;
    lg_wake_all(&changed);
    bool have_ended = wait_for_zero(&workers->thread_count, seconds);
    lg_unlock(&lock);
    if (!have_ended) return false;
  }
  lg_message_clear(&workers->job);
  for (int i = 0; i < workers->ahead; i++) lg_message_clear(&workers->results[i]);
  free(workers->program);
  free(workers);
  return true;
}
