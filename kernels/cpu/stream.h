// Non-temporal stores, for results whose memory is in no cache. Lua frees a tensor long after its
// last use, so that is true of most large eager results.
#pragma once

#include "cpu.h"

// Below this many bytes for one thread, asking lg_is_cold costs more than the answer can save.
enum { LG_MIN_STREAM_BYTES = 256 << 10 };
// Shorter runs of bytes would leave too many cache lines partly written.
enum { LG_MIN_STREAM_RUN = 512 };

// Whether a result's memory between two addresses, given in either order, is out of this
// thread's caches. It is an estimate, so nothing but speed may depend on it.
#define lg_is_cold LG_ISA_NAME(lg_is_cold)
bool lg_is_cold(void *first, void *last);

// memcpy with non-temporal stores. An ordinary store to cold memory first reads the line, only to
// overwrite it. A task that has called this must end with lg_end_streams, or other threads may not
// see its stores.
#define lg_stream LG_ISA_NAME(lg_stream)
void lg_stream(void *to, const void *from, int64_t bytes);
#define lg_end_streams LG_ISA_NAME(lg_end_streams)
void lg_end_streams(void);
