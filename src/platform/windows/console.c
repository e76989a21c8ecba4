#include <stdlib.h>
#include <wchar.h>

#include "platform/locks.h"
#include "platform/windows/system.h"

static UINT earlier_page;

static void restore_page(void) { SetConsoleOutputCP(earlier_page); }

static void write_utf8(void) {
  earlier_page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8)) atexit(restore_page);
}

// A console takes UTF-8 and ANSI sequences once it is asked to.
bool lg_is_terminal(void *stream) {
  static lg_once once = LG_ONCE_INIT;
  DWORD mode;
  CONSOLE_SCREEN_BUFFER_INFO screen;
  if (!GetConsoleMode(stream, &mode)) return false;
  lg_run_once(&once, write_utf8);
  return !GetConsoleScreenBufferInfo(stream, &screen) ||
         SetConsoleMode(stream,
                        mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

int lg_terminal_columns(void) {
  CONSOLE_SCREEN_BUFFER_INFO screen;
  if (!GetConsoleScreenBufferInfo(GetStdHandle(STD_OUTPUT_HANDLE), &screen)) return 0;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

// The C library would read in the console's code page, and take Ctrl-C for the end of input.
const char *lg_read_console_line(bool *was_interrupted) {
  enum { CTRL_D = 4, CTRL_Z = 26, MAX_LINE = 1 << 14 };
  static wchar_t typed[MAX_LINE];
  static char line[3 * MAX_LINE];
  DWORD count = 0;
  SetLastError(0);
  bool is_read = ReadConsoleW(GetStdHandle(STD_INPUT_HANDLE), typed, MAX_LINE - 1, &count, NULL);
  *was_interrupted = count == 0 && (is_read || GetLastError() == ERROR_OPERATION_ABORTED);
  if (count == 0 || typed[0] == CTRL_Z || typed[0] == CTRL_D) return NULL;
  typed[count] = 0;
  typed[wcscspn(typed, L"\r\n")] = 0;
  return WideCharToMultiByte(CP_UTF8, 0, typed, -1, line, sizeof line, NULL, NULL) ? line : NULL;
}
