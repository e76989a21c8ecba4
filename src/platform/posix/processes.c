#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/posix/posix.h"

void lg_default_setting(const char *name, const char *value) { setenv(name, value, 0); }

// nginx leaves its workers no PATH, and without one GCC cannot find its own parts.
static const char STANDARD_PATH[] = "PATH=/usr/local/bin:/usr/bin:/bin";

static lg_path find_in_standard_path(const char *program) {
  if (strchr(program, '/')) return lg_format_path("%s", program);
  for (const char *folder = strchr(STANDARD_PATH, '='); folder; folder = strchr(folder, ':')) {
    folder++;
    lg_path path = lg_format_path("%.*s/%s", (int)strcspn(folder, ":"), folder, program);
    if (access(path.text, X_OK) == 0) return path;
  }
  return (lg_path){""};
}

static int spawn_with_standard_path(pid_t *child, const char *const *words,
                                    const posix_spawn_file_actions_t *actions) {
  char *const *own = lg_environment();
  size_t count = 0, kept = 0;
  while (own && own[count]) count++;
  const char **variables = (const char **)calloc(count + 2, sizeof *variables);
  if (!variables) return ENOMEM;
  for (size_t i = 0; i < count; i++) {
    if (strncmp(own[i], "PATH=", strlen("PATH=")) != 0) variables[kept++] = own[i];
  }
  variables[kept] = STANDARD_PATH;
  int problem = posix_spawn(child, find_in_standard_path(words[0]).text, actions, NULL,
                            (char *const *)words, (char *const *)variables);
  free((void *)variables);
  return problem;
}

static int spawn(pid_t *child, const char *const *words, int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  int problem = lg_setting("PATH") ? posix_spawnp(child, words[0], &actions, NULL,
                                                  (char *const *)words, lg_environment())
                                   : spawn_with_standard_path(child, words, &actions);
  posix_spawn_file_actions_destroy(&actions);
  return problem;
}

// The pipe may outlive the child, in a compiler's server or in a fork of the host, so the child is
// watched too. A host that reaps children itself leaves no status, which then counts as 0.
static int collect(pid_t child, int from, char *output, size_t room) {
  enum { WATCH_MILLISECONDS = 100 };
  int status = 0;
  size_t used = 0;
  for (bool has_ended = false;;) {
    if (poll(&(struct pollfd){from, POLLIN, 0}, 1, has_ended ? 0 : WATCH_MILLISECONDS) <= 0) {
      if (has_ended) break;
      has_ended = waitpid(child, &status, WNOHANG) != 0;
      continue;
    }
    char block[4096];
    ssize_t count = read(from, block, sizeof block);
    if (count <= 0) {
      while (!has_ended && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
      break;
    }
    size_t kept = (size_t)count < room - 1 - used ? (size_t)count : room - 1 - used;
    memcpy(output + used, block, kept);
    used += kept;
  }
  output[used] = 0;
  // As a shell gives it.
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

// Through a pipe, since a full disk may be what the program has to report.
bool lg_run_program(const char *const *words, char *output, size_t room, int *status) {
  int ends[2];
  if (lg_open_pipe(ends) != 0) return lg_fail_with_errno();
  pid_t child;
  int problem = spawn(&child, words, ends[1]);
  close(ends[1]);
  if (!problem) *status = collect(child, ends[0], output, room);
  close(ends[0]);
  return !problem || lg_fail("%s", strerror(problem));
}

int64_t lg_process_id(void) { return getpid(); }

void lg_around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  pthread_atfork(before, in_parent, in_child);
}

void lg_on_fork(void (*hook)(void)) { lg_around_fork(NULL, NULL, hook); }
