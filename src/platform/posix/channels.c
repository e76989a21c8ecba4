#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/posix/posix.h"

// A socket, since writing to a pipe that nobody reads would raise SIGPIPE in the host.
struct lg_channel {
  int socket;
  pid_t child, owner;
};

static int spawn(pid_t *child, const char *program, int socket) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  // Ctrl-C and job schedulers signal every process, and the host may need this one to finish a
  // step.
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_t options;
  posix_spawnattr_init(&options);
  posix_spawnattr_setsigmask(&options, &all);
  posix_spawnattr_setflags(&options, POSIX_SPAWN_SETSIGMASK);
  char *words[] = {(char *)program, NULL};
  int problem = posix_spawn(child, program, &actions, &options, words, lg_environment());
  posix_spawnattr_destroy(&options);
  posix_spawn_file_actions_destroy(&actions);
  return problem;
}

lg_channel *lg_start_child(const char *name) {
  int ends[2];
  lg_channel *channel = lg_malloc(sizeof *channel);
  if (!channel) return NULL;
  lg_path program = lg_format_path("%s/%s", lg_own_folder(), name);
  int problem = lg_open_socket_pair(ends) == 0 ? 0 : errno;
  if (!problem) {
    *channel = (lg_channel){.socket = ends[0], .owner = getpid()};
    problem = spawn(&channel->child, program.text, ends[1]);
    close(ends[1]);
    if (!problem) return channel;
    close(ends[0]);
  }
  free(channel);
  return LG_FAIL_NULL("%s: %s", program.text, strerror(problem));
}

void lg_end_child(lg_channel *channel) {
  close(channel->socket);
  // If the host has reaped the child, its number may be another process's by now.
  if (channel->owner == getpid() && waitpid(channel->child, NULL, WNOHANG) == 0) {
    kill(channel->child, SIGKILL);
    while (waitpid(channel->child, NULL, 0) < 0 && errno == EINTR) continue;
  }
  free(channel);
}

lg_channel *lg_join_parent(void) {
  enum { USUAL_DESCRIPTORS = 1024 };
  static lg_channel parent = {.socket = STDIN_FILENO};
  // Whoever reads a pipe of the host's would otherwise wait for this process too.
  for (int i = STDERR_FILENO + 1; i < USUAL_DESCRIPTORS; i++) close(i);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  return &parent;
}

// macOS refuses a count of 2 GiB.
static size_t at_once(size_t size) { return size < 1 << 30 ? size : 1 << 30; }

bool lg_send(lg_channel *channel, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count =
        send(channel->socket, (const char *)data + done, at_once(size - done), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

bool lg_receive(lg_channel *channel, void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = recv(channel->socket, (char *)data + done, at_once(size - done), MSG_WAITALL);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += count;
  }
  return true;
}
