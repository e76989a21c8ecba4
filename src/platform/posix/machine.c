// Facts about the machine and the terminal, and memory for tensors.
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "platform/posix/posix.h"

void lg_host_name(char *name, size_t room) {
  struct utsname system;
  snprintf(name, room, "%s", uname(&system) == 0 ? system.nodename : "");
}

uint64_t lg_entropy(void) {
  uint64_t bits;
  if (getentropy(&bits, sizeof bits) == 0) return bits;
  // A sandbox may forbid that call.
  return (uint64_t)(lg_now() * 1e9) ^ (uint64_t)getpid() << 40;
}

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

// Huge pages make a large block several times cheaper to touch for the first time.
void *lg_allocate_aligned(size_t bytes) {
  bool large = bytes >= (size_t)2 * HUGE_PAGE;
  void *block = NULL;
  if (posix_memalign(&block, large ? HUGE_PAGE : CACHE_LINE, bytes ? bytes : 1) != 0) return NULL;
#ifdef MADV_HUGEPAGE
  if (large) madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return block;
}

void lg_free_aligned(void *block) { free(block); }

bool lg_has_room(size_t bytes) {
  void *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return block != MAP_FAILED && munmap(block, bytes) == 0;
}

bool lg_is_terminal(void *stream) { return isatty(fileno(stream)); }

int lg_terminal_columns(void) {
  struct winsize size;
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}
