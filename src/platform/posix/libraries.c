#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#include "platform/posix/posix.h"

static char own_folder[PATH_MAX];

// At load, since the path may be relative and the host may change its folder later.
__attribute__((constructor)) static void locate_own_folder(void) {
  Dl_info self;
  if (dladdr(own_folder, &self) && realpath(self.dli_fname, own_folder)) {
    *strrchr(own_folder, '/') = 0;
  }
}

const char *lg_own_folder(void) { return own_folder; }

// Lua's name for a module's library is the same on both systems.
lg_path lg_path_of_part(const char *name) {
  return lg_format_path("%s/lib%s.so", own_folder, name);
}

lg_path lg_cuda_library_choice(const char *name, const char *version, const char *home,
                               int choice) {
  lg_path file = lg_library_file(name, version);
  if (choice == 0) return file;
  return choice == 1 && home ? lg_format_path("%s/lib64/%s", home, file.text) : (lg_path){""};
}

void *lg_open_library(const char *file, bool is_global) {
  void *library = dlopen(file, RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
  return library ? library : LG_FAIL_NULL("%s", dlerror());
}

void *lg_find_symbol(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  return symbol ? symbol : LG_FAIL_NULL("it has no %s", name);
}

lg_path lg_library_holding(const void *function) {
  Dl_info found;
  return lg_format_path("%s", dladdr(function, &found) ? found.dli_fname : "");
}

void lg_close_library(void *library) { dlclose(library); }

const char *lg_usual_compiler(void) { return "cc"; }
