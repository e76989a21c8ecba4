#include <stdio.h>
#include <stdlib.h>

#include "platform/windows/system.h"

struct lg_channel {
  HANDLE from, to, child;
};

// The child inherits these two handles alone. Those of another child would hide that one's end.
static HANDLE spawn(const char *program, HANDLE ends[2]) {
  STARTUPINFOEXW start = {.StartupInfo = {.cb = sizeof start,
                                          .dwFlags = STARTF_USESTDHANDLES,
                                          .hStdInput = ends[0],
                                          .hStdOutput = ends[1]}};
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(NULL, 1, 0, &size);
  if (!(start.lpAttributeList = lg_malloc(size))) return NULL;
  InitializeProcThreadAttributeList(start.lpAttributeList, 1, 0, &size);
  for (int i = 0; i < 2; i++)
    SetHandleInformation(ends[i], HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  PROCESS_INFORMATION child = {0};
  // With no window it has a console of its own, which Ctrl-C does not reach.
  if (UpdateProcThreadAttribute(start.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, ends,
                                2 * sizeof(HANDLE), NULL, NULL) &&
      CreateProcessW(lg_wide_path(program).text, NULL, NULL, NULL, TRUE,
                     CREATE_NO_WINDOW | EXTENDED_STARTUPINFO_PRESENT, NULL, NULL,
                     &start.StartupInfo, &child))
    CloseHandle(child.hThread);
  else
    lg_fail_with_last_error(), lg_fail_in(program);
  DeleteProcThreadAttributeList(start.lpAttributeList);
  free(start.lpAttributeList);
  return child.hProcess;
}

static void close_if_open(HANDLE handle) {
  if (handle) CloseHandle(handle);
}

lg_channel *lg_start_child(const char *name) {
  enum { PIPE_BYTES = 256 << 10 };
  lg_channel *channel = lg_calloc(1, sizeof *channel);
  if (!channel) return NULL;
  HANDLE ends[2] = {NULL, NULL};
  if (CreatePipe(&ends[0], &channel->to, NULL, 0) &&
      CreatePipe(&channel->from, &ends[1], NULL, PIPE_BYTES))
    channel->child = spawn(lg_format_path("%s\\%s.exe", lg_own_folder(), name).text, ends);
  else
    lg_fail_with_last_error();
  close_if_open(ends[0]);
  close_if_open(ends[1]);
  if (channel->child) return channel;
  lg_end_child(channel);
  return NULL;
}

void lg_end_child(lg_channel *channel) {
  if (channel->child && TerminateProcess(channel->child, 1))
    WaitForSingleObject(channel->child, INFINITE);
  close_if_open(channel->child);
  close_if_open(channel->from);
  close_if_open(channel->to);
  free(channel);
}

lg_channel *lg_join_parent(void) {
  static lg_channel parent;
  parent.from = GetStdHandle(STD_INPUT_HANDLE);
  HANDLE self = GetCurrentProcess();
  DuplicateHandle(self, GetStdHandle(STD_OUTPUT_HANDLE), self, &parent.to, 0, FALSE,
                  DUPLICATE_SAME_ACCESS);
  // What a library prints must stay out of the channel.
  freopen("NUL", "w", stdout);
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  return &parent;
}

bool lg_send(lg_channel *channel, const void *data, size_t size) {
  return lg_write_all(channel->to, data, size);
}

bool lg_receive(lg_channel *channel, void *data, size_t size) {
  DWORD count;
  for (size_t done = 0; done < size; done += count) {
    DWORD wanted = size - done < 1 << 30 ? (DWORD)(size - done) : 1 << 30;
    if (!ReadFile(channel->from, (char *)data + done, wanted, &count, NULL)) return false;
  }
  return true;
}
