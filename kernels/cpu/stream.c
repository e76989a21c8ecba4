#include "stream.h"

#include "platform/platform.h"
#include "vector.h"

#ifdef LG_ISA_STREAM

enum { PROBES = 8, HALF_PAGE = 2048 };
// In seconds. A load from the last-level cache takes 10 to 35 ns, and one from main memory over 70.
static const double MISS_LATENCY = 55e-9;

// Each load's address depends on the load before, so that their latencies add up.
static double time_loads(const char *const places[PROBES]) {
  uintptr_t zero = 0, offset = 0;
  __asm__("" : "+r"(zero));
  double started = lg_now();
  for (int i = 0; i < PROBES; i++) offset = *(const volatile uint8_t *)(places[i] + offset) & zero;
  return lg_now() - started;
}

// It times a few loads. The allocator could only guess: it sees no reads, and does not know how
// much of a shared cache is ours.
bool lg_is_cold(const void *first, const void *last) {
  const char *places[PROBES];
  ptrdiff_t span = (const char *)last - (const char *)first;
  for (int i = 0; i < PROBES; i++) {
    // In an order that no prefetcher follows.
    places[i] = (const char *)first + span / PROBES * (i * (i + 1) / 2 % PROBES);
    // Another line of the same page, so that a TLB miss is not taken for a cache miss.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)((uintptr_t)places[i] ^ HALF_PAGE));
  }
  double seconds = time_loads(places);
  // The second time all are hits, which leaves the cost of the clock.
  return seconds - time_loads(places) > PROBES * MISS_LATENCY;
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

bool lg_is_cold(const void *first, const void *last) {
  (void)first, (void)last;
  return false;
}

void lg_stream(void *to, const void *from, int64_t bytes) { memcpy(to, from, (size_t)bytes); }
void lg_end_streams(void) {}

#endif
