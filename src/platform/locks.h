// Locks. They are apart from platform.h because their types are the system's own.
#pragma once

#include <stdbool.h>

// Gives lg_mutex, lg_condition and lg_once, and LG_MUTEX_INIT, LG_CONDITION_INIT and LG_ONCE_INIT
// for static ones.
#include "platform/posix/locks.h"

// The thread that holds a recursive mutex may lock it again.
void lg_mutex_init(lg_mutex *mutex, bool is_recursive);
void lg_lock(lg_mutex *mutex);
void lg_unlock(lg_mutex *mutex);

// Unlocks `mutex` while it waits, and may return early. False if the time ran out.
bool lg_wait(lg_condition *condition, lg_mutex *mutex, int seconds);
void lg_wake_all(lg_condition *condition);

// Returns when `run` has finished, on whichever thread came first.
void lg_run_once(lg_once *once, void (*run)(void));
