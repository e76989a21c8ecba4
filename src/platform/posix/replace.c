// A draft is locked while it is written, so an unlocked one was left by a dead process, and the
// next save removes it.
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/posix/posix.h"

enum { MAX_LINKS = 40 };

struct lg_replacement {
  int folder, draft;
  bool committed;
  char path[PATH_MAX], draft_name[NAME_MAX + 1];
  const char *name;
};

static bool is_the_draft(const lg_replacement *file, int descriptor) {
  struct stat opened, named;
  return !fstat(descriptor, &opened) &&
         !fstatat(file->folder, file->draft_name, &named, AT_SYMLINK_NOFOLLOW) &&
         opened.st_ino == named.st_ino;
}

static void remove_if_abandoned(const lg_replacement *file) {
  int old = openat(file->folder, file->draft_name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (old < 0) return;
  if (!flock(old, LOCK_EX | LOCK_NB) && is_the_draft(file, old))
    unlinkat(file->folder, file->draft_name, 0);
  close(old);
}

static void name_draft(lg_replacement *file, int number) {
  (void)snprintf(file->draft_name, sizeof file->draft_name, "%.*s", NAME_MAX,
                 lg_draft_name(file->name, number).text);
}

// Listing a small folder is quicker than trying every number. A large one is not listed to its end.
static bool may_have_drafts(lg_replacement *file) {
  int copy = openat(file->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *folder = copy < 0 ? NULL : fdopendir(copy);
  if (!folder && copy >= 0) close(copy);
  if (!folder) return true;
  name_draft(file, 1);
  const struct dirent *entry = readdir(folder);
  for (int seen = 0; entry && seen < LG_MAX_DRAFTS; seen++, entry = readdir(folder))
    if (!strncmp(entry->d_name, file->draft_name, strlen(file->draft_name) - 1)) break;
  bool has_stopped = entry != NULL;
  closedir(folder);
  return has_stopped;
}

static bool open_draft(lg_replacement *file, mode_t mode) {
  for (int number = may_have_drafts(file) ? LG_MAX_DRAFTS : 0; number > 0; number--) {
    name_draft(file, number);
    remove_if_abandoned(file);
  }
  for (int number = 1; number <= LG_MAX_DRAFTS; number++) {
    name_draft(file, number);
    int draft =
        openat(file->folder, file->draft_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (draft < 0 && errno != EEXIST) return lg_fail_with_errno();
    if (draft < 0) continue;
    // Before the lock, another process may take the draft for abandoned. On a file system with no
    // locks, none ever does.
    if ((!flock(draft, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK) && is_the_draft(file, draft)) {
      file->draft = draft;
      return true;
    }
    close(draft);
  }
  return lg_fail("%d drafts of it are in the way, such as %s", LG_MAX_DRAFTS, file->draft_name);
}

static bool put_path(char *path, size_t at, const char *rest) {
  size_t room = PATH_MAX - at;
  return (size_t)snprintf(path + at, room, "%s", rest) < room ||
         lg_fail("%s", strerror(ENAMETOOLONG));
}

// A symbolic link stays, and the file behind it is replaced. That file may not exist yet, which
// rules out realpath.
static bool follow_links(char *path) {
  for (int links = 0; links < MAX_LINKS; links++) {
    char target[PATH_MAX] = {0}, *slash = strrchr(path, '/');
    if (readlink(path, target, PATH_MAX - 1) < 0) return true;
    size_t kept = slash && target[0] != '/' ? slash + 1 - path : 0;
    if (!put_path(path, kept, target)) return false;
  }
  return lg_fail("%s", strerror(ELOOP));
}

static bool begin(lg_replacement *file, const char *path) {
  if (!put_path(file->path, 0, path) || !follow_links(file->path)) return false;
  struct stat old;
  bool exists = !stat(file->path, &old);
  if (exists && !S_ISREG(old.st_mode)) return lg_fail("it is not an ordinary file");
  if (exists && access(file->path, W_OK)) return lg_fail_with_errno();

  char *slash = strrchr(file->path, '/');
  file->name = slash ? slash + 1 : file->path;
  if (slash) *slash = 0;
  const char *folder = !slash ? "." : slash == file->path ? "/" : file->path;
  file->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (file->folder < 0) return lg_fail_with_errno();
  mode_t mode = exists ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
  if (!open_draft(file, mode)) return false;
  if (exists) fchmod(file->draft, mode);
  return true;
}

lg_replacement *lg_replacement_open(const char *path) {
  lg_replacement *file = lg_calloc(1, sizeof *file);
  if (!file) return NULL;
  file->folder = file->draft = -1;
  if (begin(file, path)) return file;
  lg_replacement_close(file);
  return NULL;
}

bool lg_replacement_write(lg_replacement *file, const void *data, size_t bytes) {
  return lg_write_all(file->draft, data, bytes);
}

int64_t lg_replacement_seek(lg_replacement *file, int64_t offset, int whence) {
  return lseek(file->draft, offset, whence);
}

bool lg_replacement_commit(lg_replacement *file) {
  if (lg_flush_to_disk(file->draft) ||
      renameat(file->folder, file->draft_name, file->folder, file->name))
    return lg_fail_with_errno();
  file->committed = true;
  // If this fails, a power cut may bring the old file back, whole.
  fsync(file->folder);
  return true;
}

void lg_replacement_close(lg_replacement *file) {
  if (file->draft >= 0) {
    if (!file->committed) unlinkat(file->folder, file->draft_name, 0);
    close(file->draft);
  }
  if (file->folder >= 0) close(file->folder);
  free(file);
}
