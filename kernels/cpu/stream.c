#include "stream.h"

#include "platform/platform.h"
#include "vector.h"

#ifdef LG_ISA_STREAM

enum { PROBES = 8, HALF_PAGE = 2048, REMEMBERED_BITS = 6 };
// In seconds. The last-level cache answers in 10 to 35 ns, and main memory in over 70. Memory that
// is written again within a millisecond would have stayed in the caches, had it not been streamed.
static const double MISS_LATENCY = 60e-9, SOON = 1e-3;

// Each address depends on the access before, so that their latencies add up. They add 0, which
// counts as a write: a new page that is read first loses its huge page.
static double time_accesses(char *const places[PROBES]) {
  char zero = 0;
  __asm__("" : "+r"(zero));
  double started = lg_now();
  for (int i = 0, offset = 0; i < PROBES; i++)
    offset = __atomic_fetch_add(places[i] + offset, zero, __ATOMIC_SEQ_CST) & zero;
  return lg_now() - started;
}

// Notes that a result starts here, and returns whether one did a moment ago. The table is shared,
// since a worker's first thread-local variable would cost it a heap of its own. It is only a hint.
static bool is_reused_soon(const void *first) {
  static struct {
    _Atomic(const void *) first;
    _Atomic double time;
  } recent[1 << REMEMBERED_BITS];
  __auto_type entry = &recent[(uintptr_t)first * 0x9E3779B97F4A7C15U >> (64 - REMEMBERED_BITS)];
  double now = lg_now();
  bool found = entry->first == first && now - entry->time < SOON;
  entry->first = first;
  entry->time = now;
  return found;
}

// It times a few accesses. The allocator could only guess: it sees no reads, and does not know how
// much of a shared cache is ours.
bool lg_is_cold(void *first, void *last) {
  if (is_reused_soon(first)) return false;
  char *places[PROBES];
  ptrdiff_t span = (char *)last - (char *)first;
  for (int i = 0; i < PROBES; i++) {
    // In an order that no prefetcher follows.
    places[i] = (char *)first + span / PROBES * (i * (i + 1) / 2 % PROBES);
    // Another line of the same page, so that a TLB miss is not taken for a cache miss.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)((uintptr_t)places[i] ^ HALF_PAGE));
  }
  double seconds = time_accesses(places);
  // The second time all are hits, which leaves the cost of the clock.
  return seconds - time_accesses(places) > PROBES * MISS_LATENCY;
}

// Less than a vector. An ordinary store here would wait for its line, and hold up all that follow.
LG_INLINE void stream_words(char *to, const char *from, int64_t bytes) {
  if (((uintptr_t)to | (uintptr_t)bytes) % sizeof(int32_t)) {
    memcpy(to, from, (size_t)bytes);
    return;
  }
  for (int64_t i = 0; i < bytes; i += sizeof(int32_t)) {
    int32_t word;
    memcpy(&word, from + i, sizeof word);
    LG_ISA_STREAM_WORD((int32_t *)(to + i), word);
  }
}

void lg_stream(void *to, const void *from, int64_t bytes) {
  char *target = to;
  const char *source = from;
  int64_t done = lg_imin(bytes, (int64_t)(-(uintptr_t)to % LG_VECTOR_BYTES));
  stream_words(target, source, done);
  for (; done + LG_VECTOR_BYTES <= bytes; done += LG_VECTOR_BYTES) {
    lg_vector_f32 value;
    memcpy(&value, source + done, sizeof value);
    LG_ISA_STREAM((float *)(target + done), value);
  }
  stream_words(target + done, source + done, bytes - done);
}

void lg_end_streams(void) { LG_ISA_END_STREAMS(); }

#else

bool lg_is_cold(void *first, void *last) {
  (void)first, (void)last;
  return false;
}

void lg_stream(void *to, const void *from, int64_t bytes) { memcpy(to, from, (size_t)bytes); }
void lg_end_streams(void) {}

#endif
