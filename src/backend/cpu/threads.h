// The one thread pool, which is OpenMP's.
#pragma once

#include "luagrad.h"

// `thread` is below lg_threads(), for indexing scratch space.
typedef void (*lg_range_task)(void *state, int64_t begin, int64_t end, int thread);

// From here on, the calling thread starts no others: it is itself one of several workers.
void lg_keep_work_on_this_thread(void);

// The number of threads, from 1, that lg_parallel_for would find worth using.
int lg_parallel_parts(int64_t count, int64_t cost);

// Runs `task` over ranges that cover [0, count). `cost` is the work in one item, counted in
// float32 additions. Small work, nested calls and calls after a fork stay on this thread. A task
// cannot report a failure from another thread: it notes one in `state`.
void lg_parallel_for(int64_t count, int64_t cost, lg_range_task task, void *state);
