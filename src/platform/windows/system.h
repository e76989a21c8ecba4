// What the files of this folder share. Windows takes its texts as UTF-16.
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "platform/shared/shared.h"

typedef struct lg_wide {
  wchar_t text[sizeof(lg_path)];
} lg_wide;

// Both give an empty text for one that is too long. What is not UTF-8 is read in the system's code
// page, in which Lua's own library gives arguments and environment variables.
lg_wide lg_to_utf16(const char *text);
lg_path lg_to_utf8(const wchar_t *text);
// An absolute path, in the form that has no limit of 260 characters if it needs that.
lg_wide lg_wide_path(const char *path);

// Reports GetLastError, in POSIX's words if it has some for it, and sets errno.
bool lg_fail_with_last_error(void);

// Others may read, write, replace or remove the file meanwhile.
enum { LG_SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };
// As CreateFile, but a failure gives NULL and a message.
HANDLE lg_open_file(const char *path, DWORD access, DWORD sharing, DWORD creation);
bool lg_write_all(HANDLE file, const void *data, size_t size);
// Whether it is worth trying again what just failed, after a pause that this takes. Virus scanners
// and indexers hold a new file for a moment.
bool lg_is_worth_retrying(int attempt);

// For system.lua. `mode` is fopen's.
HANDLE lg_open_stream(const char *path, const char *mode);
lg_path lg_temporary_path(void);
// The word so many places before the command line's last. NULL if there is none.
const char *lg_argument_from_end(int places);
// A line without its end, which lasts until the next call. NULL at the end of input or Ctrl-C.
const char *lg_read_console_line(bool *was_interrupted);
