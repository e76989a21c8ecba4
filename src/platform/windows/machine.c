// Facts about the machine, memory for tensors, and time.
#include <malloc.h>
#include <math.h>
#include <stdio.h>

#include "platform/windows/system.h"
// After windows.h.
#include <bcrypt.h>

void lg_architecture(char *name, size_t room) {
#ifdef __aarch64__
  snprintf(name, room, "arm64-windows");
#else
  snprintf(name, room, "x86_64-windows");
#endif
}

void lg_host_name(char *name, size_t room) {
  const char *own = lg_setting("COMPUTERNAME");
  snprintf(name, room, "%s", own ? own : "");
}

void lg_usable_cores(bool *is_usable, int count) { memset(is_usable, true, count); }

uint64_t lg_entropy(void) {
  uint64_t bits = (uint64_t)(lg_now() * 1e9) ^ (uint64_t)lg_process_id() << 40;
  BCryptGenRandom(NULL, (UCHAR *)&bits, sizeof bits, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
  return bits;
}

void *lg_allocate_aligned(size_t bytes) {
  enum { CACHE_LINE = 64 };
  return bytes <= PTRDIFF_MAX ? _aligned_malloc(bytes ? bytes : 1, CACHE_LINE) : NULL;
}

void lg_free_aligned(void *block) { _aligned_free(block); }

bool lg_has_room(size_t bytes) {
  void *block = VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return block && VirtualFree(block, 0, MEM_RELEASE);
}

double lg_now(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return (double)ticks.QuadPart / (double)rate.QuadPart;
}

void lg_sleep(double seconds) { Sleep((DWORD)ceil(fmax(0, fmin(seconds, 1e6)) * 1e3)); }
