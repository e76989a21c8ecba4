#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "platform/posix/posix.h"

const char *lg_setting(const char *name) {
  const char *value = secure_getenv(name);
  return value && *value ? value : NULL;
}

char **lg_environment(void) { return environ; }

int lg_open_pipe(int ends[2]) { return pipe2(ends, O_CLOEXEC); }

int lg_open_socket_pair(int ends[2]) {
  return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
}

int lg_flush_to_disk(int descriptor) { return fsync(descriptor); }

struct timespec lg_time_of_change(const struct stat *status) {
  return status->st_mtim;
}

void lg_architecture(char *name, size_t room) {
  struct utsname system;
  snprintf(name, room, "%s", uname(&system) == 0 ? system.machine : "");
}

void lg_usable_cores(bool *is_usable, int count) {
  cpu_set_t own;
  bool is_known = sched_getaffinity(0, sizeof own, &own) == 0;
  for (int i = 0; i < count; i++) is_usable[i] = !is_known || CPU_ISSET(i, &own);
}

static void call_with_status(int status, void *hook) { ((void (*)(int))hook)(status); }

void lg_on_exit(void (*hook)(int status)) { on_exit(call_with_status, (void *)hook); }
