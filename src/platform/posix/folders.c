#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "platform/posix/posix.h"

// 0 for what is left out.
static char kind_of(DIR *listing, const struct dirent *entry) {
  if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) return 0;
  if (entry->d_type == DT_REG) return 'f';
  struct stat status;
  if (fstatat(dirfd(listing), entry->d_name, &status, 0) != 0 || S_ISREG(status.st_mode))
    return 'f';
  return S_ISDIR(status.st_mode) ? 'd' : 0;
}

static bool list_entries(DIR *listing, char **entries, size_t *size) {
  size_t capacity = *size = 0;
  if (!lg_reserve(entries, &capacity, 1, 1)) return false;
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(listing);
    if (!entry) return !errno || lg_fail_with_errno();
    char kind = kind_of(listing, entry);
    size_t bytes = strlen(entry->d_name) + 1;
    if (!kind) continue;
    if (!lg_reserve(entries, &capacity, *size + 1 + bytes, 1)) return false;
    (*entries)[(*size)++] = kind;
    memcpy(*entries + *size, entry->d_name, bytes);
    *size += bytes;
  }
}

char *lg_list_folder(const char *path, size_t *size) {
  DIR *listing = opendir(path);
  if (!listing) return LG_FAIL_NULL("%s", strerror(errno));
  char *entries = NULL;
  bool is_listed = list_entries(listing, &entries, size);
  closedir(listing);
  if (is_listed) return entries;
  free(entries);
  return NULL;
}
