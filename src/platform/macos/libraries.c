#include <stdatomic.h>

#include "platform/posix/posix.h"

lg_path lg_library_file(const char *name, const char *version) {
  return lg_format_path("lib%s%s%s.dylib", name, version ? "." : "", version ? version : "");
}

// The system does not search the folders of Homebrew and MacPorts.
lg_path lg_library_choice(const char *name, const char *version, int choice) {
  const char *const folders[] = {lg_own_folder(), "/opt/homebrew/lib", "/usr/local/lib",
                                 "/opt/local/lib"};
  lg_path file = lg_library_file(name, version);
  if (choice == 0) return file;
  if (choice > LG_COUNT(folders)) return (lg_path){""};
  return lg_format_path("%s/%s", folders[choice - 1], file.text);
}

const char *lg_library_path_variable(void) { return "DYLD_LIBRARY_PATH"; }

// A library can be loaded only from a file, and is known by its path, so no path is used twice.
void *lg_open_library_bytes(const void *data, size_t size) {
  static atomic_uint loads;
  lg_path folder;
  if (!lg_make_temporary_folder(&folder)) return NULL;
  lg_path path = lg_format_path("%s/kernels-%u.dylib", folder.text, ++loads);
  void *library = lg_write_file(path.text, data, size) ? lg_open_library(path.text, false) : NULL;
  lg_remove_folder(folder.text);
  return library;
}

void *lg_open_lapack(void) {
  return lg_open_library("/System/Library/Frameworks/Accelerate.framework/Accelerate", false);
}

// Since macOS 13.3, a current LAPACK stands beside that of 2009, which keeps Fortran's names.
void *lg_find_lapack_routine(void *library, const char *name) {
  void *current = lg_find_symbol(library, lg_format_path("%s$NEWLAPACK", name).text);
  return current ? current : lg_find_symbol(library, lg_format_path("%s_", name).text);
}
