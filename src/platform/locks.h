// Locks. They are apart from platform.h because their types are the system's own.
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef pthread_mutex_t lg_mutex;
typedef pthread_cond_t lg_condition;
typedef pthread_once_t lg_once;

#define LG_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#define LG_CONDITION_INIT PTHREAD_COND_INITIALIZER
#define LG_ONCE_INIT PTHREAD_ONCE_INIT

// The thread that holds a recursive mutex may lock it again.
void lg_mutex_init(lg_mutex *mutex, bool is_recursive);
void lg_lock(lg_mutex *mutex);
void lg_unlock(lg_mutex *mutex);

// Unlocks `mutex` while it waits, and may return early. False if the time ran out.
bool lg_wait(lg_condition *condition, lg_mutex *mutex, int seconds);
void lg_wake_all(lg_condition *condition);

// Returns when `run` has finished, on whichever thread came first.
void lg_run_once(lg_once *once, void (*run)(void));
