// Texts between the engine and the system: paths, errors, settings and numbers.
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#include "platform/locks.h"
#include "platform/windows/system.h"
// After windows.h.
#include <shellapi.h>

lg_wide lg_to_utf16(const char *text) {
  lg_wide wide;
  int room = LG_COUNT(wide.text);
  if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide.text, room) &&
      (GetLastError() != ERROR_NO_UNICODE_TRANSLATION ||
       !MultiByteToWideChar(CP_ACP, 0, text, -1, wide.text, room))) {
    wide.text[0] = 0;
  }
  return wide;
}

lg_path lg_to_utf8(const wchar_t *text) {
  lg_path path;
  if (!WideCharToMultiByte(CP_UTF8, 0, text, -1, path.text, sizeof path.text, NULL, NULL))
    path.text[0] = 0;
  return path;
}

lg_wide lg_wide_path(const char *path) {
  enum { SHORT_PATH = MAX_PATH - 12, PREFIX_ROOM = 8 };  // a folder must leave room for a name
  lg_wide full, marked;
  DWORD room = LG_COUNT(full.text) - PREFIX_ROOM;
  DWORD length = GetFullPathNameW(lg_to_utf16(path).text, room, full.text, NULL);
  if (length == 0 || length >= room) return (lg_wide){L""};
  bool is_shared = !wcsncmp(full.text, L"\\\\", 2);
  if (length < SHORT_PATH || (is_shared && wcschr(L"?.", full.text[2]))) return full;
  wcscpy(marked.text, is_shared ? L"\\\\?\\UNC" : L"\\\\?\\");
  wcscat(marked.text, full.text + is_shared);
  return marked;
}

bool lg_fail_with_last_error(void) {
  DWORD code = GetLastError();
  errno = code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND ? ENOENT
          : code == ERROR_ACCESS_DENIED                                ? EACCES
          : code == ERROR_DISK_FULL || code == ERROR_HANDLE_DISK_FULL  ? ENOSPC
          : code == ERROR_DIRECTORY                                    ? ENOTDIR
                                                                       : EIO;
  wchar_t text[512];
  DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS;
  DWORD length = FormatMessageW(flags, NULL, code, 0, text, LG_COUNT(text), NULL);
  while (length > 0 && wcschr(L". \r\n", text[length - 1])) text[--length] = 0;
  if (errno != EIO) {
    lg_fail_with_errno();
  } else if (length > 0) {
    lg_fail("%s", lg_to_utf8(text).text);
  } else {
    lg_fail("Windows error %lu", code);
  }
  SetLastError(code);
  return false;
}

// Callers keep what they are given, so each distinct text is kept once, for good.
static const char *keep(const char *text) {
  static lg_mutex lock = LG_MUTEX_INIT;
  static struct kept {
    struct kept *next;
    char text[];
  } * all;
  lg_lock(&lock);
  struct kept *found = all;
  while (found && strcmp(found->text, text) != 0) found = found->next;
  if (!found && (found = malloc(sizeof *found + strlen(text) + 1))) {
    strcpy(found->text, text);
    found->next = all, all = found;
  }
  lg_unlock(&lock);
  return found ? found->text : NULL;
}

const char *lg_setting(const char *name) {
  lg_wide value;
  DWORD length = GetEnvironmentVariableW(lg_to_utf16(name).text, value.text, LG_COUNT(value.text));
  if (length == 0 || length >= (DWORD)LG_COUNT(value.text)) return NULL;
  return keep(lg_to_utf8(value.text).text);
}

void lg_default_setting(const char *name, const char *value) {
  if (!lg_setting(name)) _wputenv_s(lg_to_utf16(name).text, lg_to_utf16(value).text);
}

const char *lg_argument_from_end(int places) {
  int count = 0;
  wchar_t **words = CommandLineToArgvW(GetCommandLineW(), &count);
  const char *word = places < count ? keep(lg_to_utf8(words[count - 1 - places]).text) : NULL;
  LocalFree(words);
  return word && *word ? word : NULL;
}

// ---- Numbers. MinGW's conversions are exact, but take no locale, so the point is swapped.

double lg_parse_double(const char *text, char **end) {
  char point = *localeconv()->decimal_point;
  if (point == '.') return strtod(text, end);
  size_t length = strspn(text, " \t\r\n");
  length += strspn(text + length, "+-.0123456789abcdefinptxyABCDEFINPTXY");
  char *copy = lg_calloc(length + 1, 1), *past;
  *end = (char *)text;
  if (!copy) return 0;
  for (size_t i = 0; i < length; i++) copy[i] = text[i] == '.' ? point : text[i];
  double value = strtod(copy, &past);
  *end += past - copy;
  free(copy);
  return value;
}

void lg_format_double(char *text, size_t room, int digits, double value) {
  snprintf(text, room, "%.*g", digits, value);
  char *point = strchr(text, *localeconv()->decimal_point);
  if (point && *point) *point = '.';
}
