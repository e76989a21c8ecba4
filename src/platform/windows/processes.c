#include <signal.h>
#include <stdlib.h>

#include "platform/windows/system.h"

// A program splits its own command line, by the rules of CommandLineToArgvW.
static bool join(const char *const *words, lg_path *line) {
  size_t needed = 1;
  for (int i = 0; words[i]; i++) needed += 2 * strlen(words[i]) + 3;
  if (needed > sizeof line->text) return lg_fail("%s", strerror(E2BIG));
  char *end = line->text;
  for (int i = 0; words[i]; i++) {
    *end++ = '"';
    for (const char *at = words[i]; *at; at++) {
      char next = at[strspn(at, "\\")];
      if (*at == '"' || (*at == '\\' && (next == '"' || !next))) *end++ = '\\';
      *end++ = *at;
    }
    *end++ = '"';
    *end++ = words[i + 1] ? ' ' : 0;
  }
  return true;
}

static HANDLE spawn(const char *const *words, HANDLE output) {
  lg_path line;
  if (!join(words, &line)) return NULL;
  lg_wide command = lg_to_utf16(line.text);
  STARTUPINFOW start = {.cb = sizeof start,
                        .dwFlags = STARTF_USESTDHANDLES,
                        .hStdOutput = output,
                        .hStdError = output};
  PROCESS_INFORMATION child;
  // A game has no console, and one would flash up for the compiler.
  if (!CreateProcessW(NULL, command.text, NULL, NULL, TRUE, CREATE_NO_WINDOW, NULL, NULL, &start,
                      &child)) {
    lg_fail_with_last_error();
    return NULL;
  }
  CloseHandle(child.hThread);
  return child.hProcess;
}

// The pipe may outlive the child, in a compiler's server, so it is the child that is waited for.
static int collect(HANDLE child, HANDLE from, char *output, size_t room) {
  enum { WATCH_MILLISECONDS = 10 };
  size_t used = 0;
  for (bool has_ended = false; !has_ended;) {
    has_ended = WaitForSingleObject(child, WATCH_MILLISECONDS) != WAIT_TIMEOUT;
    char block[4096];
    DWORD count;
    while (PeekNamedPipe(from, NULL, 0, NULL, &count, NULL) && count &&
           ReadFile(from, block, sizeof block, &count, NULL)) {
      for (DWORD i = 0; i < count && used + 1 < room; i++)
        if (block[i] != '\r') output[used++] = block[i];
    }
  }
  output[used] = 0;
  DWORD status = 1;
  GetExitCodeProcess(child, &status);
  CloseHandle(child);
  return (int)status;
}

bool lg_run_program(const char *const *words, char *output, size_t room, int *status) {
  HANDLE from, to;
  if (!CreatePipe(&from, &to, NULL, 0)) return lg_fail_with_last_error();
  SetHandleInformation(to, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  HANDLE child = spawn(words, to);
  CloseHandle(to);
  if (child) *status = collect(child, from, output, room);
  CloseHandle(from);
  return child;
}

int64_t lg_process_id(void) { return GetCurrentProcessId(); }

void lg_around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
}

void lg_on_fork(void (*hook)(void)) { (void)hook; }
void lg_on_exit(void (*hook)(int status)) { (void)hook; }

// The C library turns Ctrl-C into SIGINT, on a thread of its own, and forgets a handler at each
// use.
static void (*catcher)(int number), (*displaced)(int number);

static void on_interrupt(int number) {
  signal(SIGINT, on_interrupt);
  catcher(number);
}

void lg_catch_interrupts(void (*handler)(int number)) {
  catcher = handler;
  displaced = signal(SIGINT, on_interrupt);
  if (displaced == SIG_IGN) lg_uncatch_interrupts();
}

void lg_uncatch_interrupts(void) { signal(SIGINT, displaced); }
