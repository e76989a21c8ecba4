#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "platform/posix/posix.h"

lg_path lg_library_file(const char *name, const char *version) {
  lg_path file;
  snprintf(file.text, sizeof file.text, "lib%s.so%s%s", name, version ? "." : "",
           version ? version : "");
  return file;
}

static char own_folder[PATH_MAX];

// At load, since the path may be relative and the host may change its folder later.
__attribute__((constructor)) static void locate_own_folder(void) {
  Dl_info self;
  if (dladdr(own_folder, &self) && realpath(self.dli_fname, own_folder)) {
    *strrchr(own_folder, '/') = 0;
  }
}

lg_path lg_path_of_part(const char *name) {
  lg_path path;
  snprintf(path.text, sizeof path.text, "%s/%.*s", own_folder, NAME_MAX,
           lg_library_file(name, NULL).text);
  return path;
}

void *lg_open_library(const char *file, bool is_global) {
  void *library = dlopen(file, RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
  return library ? library : LG_FAIL_NULL("%s", dlerror());
}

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

void *lg_find_symbol(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  return symbol ? symbol : LG_FAIL_NULL("it has no %s", name);
}

void lg_close_library(void *library) { dlclose(library); }

const char *lg_shared_library_options(void) { return "-shared -fPIC -nostdlib -s"; }
