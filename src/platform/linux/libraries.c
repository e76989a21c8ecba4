#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "platform/posix/posix.h"

lg_path lg_library_file(const char *name, const char *version) {
  return lg_format_path("lib%s.so%s%s", name, version ? "." : "", version ? version : "");
}

lg_path lg_library_choice(const char *name, const char *version, int choice) {
  return choice == 0 ? lg_library_file(name, version) : (lg_path){""};
}

const char *lg_library_path_variable(void) { return "LD_LIBRARY_PATH"; }

// dlopen knows a library by its path, and descriptors are reused. So each path spells a new number
// in binary, with "./" for a one and ".//" for a zero.
void *lg_open_library_bytes(const void *data, size_t size) {
  static atomic_uint_fast64_t loads;
  int file = memfd_create("luagrad-kernels", MFD_CLOEXEC);
  if (file < 0) return LG_FAIL_NULL("%s", strerror(errno));
  char path[256], *end = stpcpy(path, "/proc/self/fd/");
  for (uint64_t bits = ++loads; bits; bits /= 2) end = stpcpy(end, bits % 2 ? "./" : ".//");
  sprintf(end, "%d", file);
  void *library = lg_write_all(file, data, size) ? lg_open_library(path, false) : NULL;
  close(file);
  return library;
}

// As it loads, OpenBLAS starts a thread for each further core that it sees.
void *lg_open_lapack(void) {
  cpu_set_t own, one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  bool is_narrowed =
      sched_getaffinity(0, sizeof own, &own) == 0 && sched_setaffinity(0, sizeof one, &one) == 0;
  void *library = lg_open_library(lg_library_file("openblas", "0").text, false);
  if (is_narrowed) sched_setaffinity(0, sizeof own, &own);
  if (!library) lg_fail_in("needs OpenBLAS (the package libopenblas0)");
  return library;
}

void *lg_find_lapack_routine(void *library, const char *name) {
  return lg_find_symbol(library, lg_format_path("%s_", name).text);
}
