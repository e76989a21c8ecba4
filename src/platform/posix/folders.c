#include <dirent.h>
#include <sys/stat.h>

#include "platform/posix/posix.h"

// 0 for what is left out.
static char kind_of(DIR *folder, const struct dirent *entry) {
  if (entry->d_type == DT_REG) return 'f';
  struct stat status;
  if (fstatat(dirfd(folder), entry->d_name, &status, 0) != 0 || S_ISREG(status.st_mode)) return 'f';
  return S_ISDIR(status.st_mode) ? 'd' : 0;
}

static bool add_all(lg_listing *listing, DIR *folder) {
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(folder);
    if (!entry) return !errno || lg_fail_with_errno();
    char kind = kind_of(folder, entry);
    if (kind && !lg_add_entry(listing, kind, entry->d_name)) return false;
  }
}

bool lg_add_entries(lg_listing *listing, const char *path) {
  DIR *folder = opendir(path);
  if (!folder) return lg_fail_with_errno();
  bool is_listed = add_all(listing, folder);
  closedir(folder);
  return is_listed;
}
