#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/posix/posix.h"

// The XDG Base Directory Specification's folders.
static lg_path user_folder(const char *variable, const char *below_home) {
  const char *root = lg_setting(variable), *home = lg_setting("HOME");
  lg_path path = {""};
  if (root || home) {
    snprintf(path.text, sizeof path.text, "%s%s/luagrad", root ? root : home,
             root ? "" : below_home);
  }
  return path;
}

lg_path lg_cache_folder(void) { return user_folder("XDG_CACHE_HOME", "/.cache"); }
lg_path lg_state_folder(void) { return user_folder("XDG_STATE_HOME", "/.local/state"); }

bool lg_file_exists(const char *path) { return access(path, F_OK) == 0; }

static void make_parents(const char *path, mode_t mode) {
  for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
    lg_path folder;
    snprintf(folder.text, sizeof folder.text, "%.*s", (int)(slash - path), path);
    mkdir(folder.text, mode);
  }
}

lg_path lg_real_path(const char *path) {
  lg_path real = {""};
  char *found = realpath(path, NULL);
  if (found && strlen(found) < sizeof real.text) snprintf(real.text, sizeof real.text, "%s", found);
  free(found);
  return real;
}

void lg_make_parent_folders(const char *path) { make_parents(path, S_IRWXU); }

bool lg_make_folder(const char *path) {
  make_parents(path, ACCESSPERMS);
  if (mkdir(path, ACCESSPERMS) == 0) return true;
  if (errno != EEXIST) return lg_fail_with_errno();
  struct stat status;
  return (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) || lg_fail("it is not a folder");
}

struct lg_file_lock {
  int file;
};

lg_file_lock *lg_lock_file(const char *path, bool *is_taken) {
  *is_taken = false;
  lg_file_lock *lock = lg_malloc(sizeof *lock);
  if (!lock) return NULL;
  lock->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
  // Any other failure of flock means a file system that has no locks.
  *is_taken = lock->file >= 0 && flock(lock->file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (lock->file >= 0 && !*is_taken) return lock;
  lg_fail_with_errno();
  lg_unlock_file(lock);
  return NULL;
}

void lg_unlock_file(lg_file_lock *lock) {
  if (lock->file >= 0) close(lock->file);
  free(lock);
}

static char *read_all(int file, size_t *size) {
  struct stat status;
  if (fstat(file, &status) != 0) return LG_FAIL_NULL("%s", strerror(errno));
  char *data = lg_malloc(status.st_size + 1);
  if (!data) return NULL;
  ssize_t count = 1;
  for (*size = 0; count != 0; *size += count > 0 ? count : 0) {
    count = read(file, data + *size, status.st_size - *size);
    if (count >= 0 || errno == EINTR) continue;
    lg_fail_with_errno();
    free(data);
    return NULL;
  }
  data[*size] = 0;
  return data;
}

char *lg_read_file(const char *path, size_t *size) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return LG_FAIL_NULL("%s", strerror(errno));
  char *data = read_all(file, size);
  close(file);
  return data;
}

bool lg_write_all(int descriptor, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    enum { MAX_WRITE = 1 << 30 };  // macOS refuses 2 GiB at once
    size_t part = size - done < MAX_WRITE ? size - done : MAX_WRITE;
    ssize_t written = write(descriptor, (const char *)data + done, part);
    if (written < 0 && errno != EINTR) return lg_fail_with_errno();
    if (written > 0) done += written;
  }
  return true;
}

bool lg_write_file(const char *path, const void *data, size_t size) {
  lg_make_parent_folders(path);
  lg_path draft;
  snprintf(draft.text, sizeof draft.text, "%s.XXXXXX", path);
  int file = mkostemp(draft.text, O_CLOEXEC);
  if (file < 0) return lg_fail_with_errno();
  bool written = lg_write_all(file, data, size);
  if (close(file) != 0 && written) written = lg_fail_with_errno();
  if (written && rename(draft.text, path) != 0) written = lg_fail_with_errno();
  if (!written) unlink(draft.text);
  return written;
}

void lg_touch_file(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }

bool lg_remove(const char *path) { return remove(path) == 0 || lg_fail("%s", strerror(errno)); }

void lg_list_files(const char *folder, void (*visit)(const lg_file_status *file, void *state),
                   void *state) {
  DIR *listing = opendir(folder);
  if (!listing) return;
  for (const struct dirent *entry; (entry = readdir(listing));) {
    struct stat status;
    if (fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    struct timespec changed = lg_time_of_change(&status);
    double time = (double)changed.tv_sec + (double)changed.tv_nsec * 1e-9;
    if (S_ISREG(status.st_mode))
      visit(&(lg_file_status){entry->d_name, status.st_size, time}, state);
  }
  closedir(listing);
}

bool lg_make_temporary_folder(lg_path *path) {
  const char *root = lg_setting("TMPDIR");
  if (!root) root = "/tmp";
  snprintf(path->text, sizeof path->text, "%s/luagrad-XXXXXX", root);
  return mkdtemp(path->text) || lg_fail("no folder can be made in %s: %s", root, strerror(errno));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  remove(path);
  return 0;
}

void lg_remove_folder(const char *path) { nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS); }
