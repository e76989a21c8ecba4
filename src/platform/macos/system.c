#include <crt_externs.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "platform/posix/posix.h"

const char *lg_setting(const char *name) {
  const char *value = issetugid() ? NULL : getenv(name);
  return value && *value ? value : NULL;
}

char **lg_environment(void) { return *_NSGetEnviron(); }

static int keep_from_programs(const int ends[2]) {
  for (int i = 0; i < 2; i++) fcntl(ends[i], F_SETFD, FD_CLOEXEC);
  return 0;
}

int lg_open_pipe(int ends[2]) { return pipe(ends) == 0 ? keep_from_programs(ends) : -1; }

int lg_open_socket_pair(int ends[2]) {
  return socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 ? keep_from_programs(ends) : -1;
}

// fsync stops at the drive's cache, and some network file systems offer nothing more.
int lg_flush_to_disk(int descriptor) {
  return fcntl(descriptor, F_FULLFSYNC) == 0 ? 0 : fsync(descriptor);
}

struct timespec lg_time_of_change(const struct stat *status) {
  return status->st_mtimespec;
}

void lg_architecture(char *name, size_t room) {
#ifdef __aarch64__
  snprintf(name, room, "arm64-macos");
#else
  snprintf(name, room, "x86_64-macos");
#endif
}

void lg_usable_cores(bool *is_usable, int count) { memset(is_usable, true, count); }

enum { MAX_EXIT_HOOKS = 8 };
static void (*exit_hooks[MAX_EXIT_HOOKS])(int status);
static atomic_int exit_hook_count;

static void run_latest_hook(void) { exit_hooks[--exit_hook_count](0); }

void lg_on_exit(void (*hook)(int status)) {
  if (exit_hook_count == MAX_EXIT_HOOKS) return;
  exit_hooks[exit_hook_count++] = hook;
  (void)atexit(run_latest_hook);
}
