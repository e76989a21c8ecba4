// Worker threads for lg.data.batches. Each runs a Lua state of its own. They share only messages:
// one that describes the job, and one for the result of each task, which are taken in order.
#pragma once

#include "files/messages.h"

// The engine is not linked to LuaJIT, so it is given these functions of the host's.
typedef struct lg_lua_api {
  void *(*newstate)(void);
  void (*openlibs)(void *state);
  int (*cpcall)(void *state, void *function, void *argument);
  int (*loadstring)(void *state, const char *text);
  int (*pcall)(void *state, int arguments, int results, int handler);
  const char *(*tolstring)(void *state, int place, size_t *length);
  void (*close)(void *state);
} lg_lua_api;

typedef struct lg_workers lg_workers;

// For the tasks from `first` to `last`, of which at most `ahead` are begun and not yet taken.
lg_workers *lg_workers_new(const lg_lua_api *lua, int64_t first, int64_t last, int ahead);
lg_message *lg_workers_job(lg_workers *workers);
// Starts `count` threads that run the Lua text `program`.
bool lg_workers_start(lg_workers *workers, int count, const char *program);
// Waits up to a second for the next result. It stays the next until lg_workers_advance.
lg_message *lg_workers_wait(lg_workers *workers);
void lg_workers_advance(lg_workers *workers);
// The error that ended a thread's program, or NULL.
const char *lg_workers_failure(lg_workers *workers);
// Whether the threads were left behind by a fork. Only lg_workers_close may then be called.
bool lg_workers_are_lost(const lg_workers *workers);
// Tells the threads to end, and frees all if they do within `seconds`. Otherwise call it again.
bool lg_workers_close(lg_workers *workers, int seconds);

// ---- For the threads

// Waits for a task, and gives the empty message for its result. NULL when it is time to end.
lg_message *lg_workers_claim(lg_workers *workers);
void lg_workers_post(lg_message *result);
// Call it often, with no lock held: a fork or an exit stops the thread here. False when it is time
// to end.
bool lg_workers_proceed(lg_workers *workers);
