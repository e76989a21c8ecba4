#include <inttypes.h>
#include <stdlib.h>
#include <wchar.h>

#include "platform/windows/system.h"

static lg_path user_folder(const char *part) {
  const char *root = lg_setting("LOCALAPPDATA");
  return root ? lg_format_path("%s\\luagrad\\%s", root, part) : (lg_path){""};
}

lg_path lg_cache_folder(void) { return user_folder("cache"); }
lg_path lg_state_folder(void) { return user_folder("state"); }

static DWORD attributes_of(const char *path) { return GetFileAttributesW(lg_wide_path(path).text); }

bool lg_file_exists(const char *path) { return attributes_of(path) != INVALID_FILE_ATTRIBUTES; }

static bool is_folder(const char *path) {
  DWORD attributes = attributes_of(path);
  return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

HANDLE lg_open_file(const char *path, DWORD access, DWORD sharing, DWORD creation) {
  // With no access, a folder opens too.
  DWORD flags = access ? FILE_ATTRIBUTE_NORMAL : FILE_FLAG_BACKUP_SEMANTICS;
  HANDLE file = CreateFileW(lg_wide_path(path).text, access, sharing, NULL, creation, flags, NULL);
  if (file != INVALID_HANDLE_VALUE) return file;
  lg_fail_with_last_error();
  return NULL;
}

HANDLE lg_open_stream(const char *path, const char *mode) {
  DWORD access = strchr(mode, '+') ? GENERIC_READ | GENERIC_WRITE
                 : *mode == 'r'    ? GENERIC_READ
                                   : GENERIC_WRITE;
  DWORD creation = *mode == 'r' ? OPEN_EXISTING : *mode == 'w' ? CREATE_ALWAYS : OPEN_ALWAYS;
  HANDLE file = lg_open_file(path, access, LG_SHARE_ALL, creation);
  return file || !is_folder(path) ? file : LG_FAIL_NULL("%s", strerror(EISDIR));
}

lg_path lg_real_path(const char *path) {
  HANDLE file = lg_open_file(path, 0, LG_SHARE_ALL, OPEN_EXISTING);
  if (!file) return (lg_path){""};
  lg_wide real;
  DWORD length = GetFinalPathNameByHandleW(file, real.text, LG_COUNT(real.text), 0);
  CloseHandle(file);
  // Some drivers, such as those of RAM disks, cannot say. They have no links either.
  if (length == 0 || length >= (DWORD)LG_COUNT(real.text)) real = lg_wide_path(path);
  if (!wcsncmp(real.text, L"\\\\?\\UNC\\", 8))
    return lg_format_path("\\%s", lg_to_utf8(real.text + 7).text);
  return lg_to_utf8(real.text + (wcsncmp(real.text, L"\\\\?\\", 4) ? 0 : 4));
}

// A new folder takes its parent's permissions, and the user's own folders are private.
void lg_make_parent_folders(const char *path) {
  for (const char *slash = strpbrk(path, "/\\"); slash; slash = strpbrk(slash + 1, "/\\"))
    CreateDirectoryW(lg_wide_path(lg_format_path("%.*s", (int)(slash - path), path).text).text,
                     NULL);
}

bool lg_make_folder(const char *path) {
  lg_make_parent_folders(path);
  if (is_folder(path) || CreateDirectoryW(lg_wide_path(path).text, NULL)) return true;
  if (GetLastError() != ERROR_ALREADY_EXISTS) return lg_fail_with_last_error();
  return is_folder(path) || lg_fail("it is not a folder");
}

// The lock is the file's handle, which lets nobody else write.
lg_file_lock *lg_lock_file(const char *path, bool *is_taken) {
  HANDLE file = lg_open_file(path, GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_DELETE, OPEN_ALWAYS);
  *is_taken = !file && GetLastError() == ERROR_SHARING_VIOLATION;
  return file;
}

void lg_unlock_file(lg_file_lock *lock) { CloseHandle(lock); }

// One call moves less than 4 GiB, and over a network far less.
static DWORD part_of(size_t bytes) { return bytes < 1 << 24 ? (DWORD)bytes : 1 << 24; }

static char *read_all(HANDLE file, size_t *size) {
  LARGE_INTEGER whole;
  char *data = GetFileSizeEx(file, &whole) || lg_fail_with_last_error()
                   ? lg_malloc(whole.QuadPart + 1)
                   : NULL;
  *size = 0;
  for (DWORD count = 1; data && count; *size += count) {
    if (ReadFile(file, data + *size, part_of(whole.QuadPart - *size), &count, NULL)) continue;
    lg_fail_with_last_error();
    free(data);
    return NULL;
  }
  if (data) data[*size] = 0;
  return data;
}

char *lg_read_file(const char *path, size_t *size) {
  HANDLE file = lg_open_stream(path, "r");
  if (!file) return NULL;
  char *data = read_all(file, size);
  CloseHandle(file);
  return data;
}

bool lg_write_all(HANDLE file, const void *data, size_t size) {
  DWORD count;
  for (size_t done = 0; done < size; done += count) {
    if (!WriteFile(file, (const char *)data + done, part_of(size - done), &count, NULL))
      return lg_fail_with_last_error();
  }
  return true;
}

bool lg_is_worth_retrying(int attempt) {
  enum { MAX_ATTEMPTS = 11 };  // two seconds in all
  DWORD code = GetLastError();
  if (attempt >= MAX_ATTEMPTS || (code != ERROR_ACCESS_DENIED && code != ERROR_SHARING_VIOLATION))
    return false;
  Sleep(1u << attempt);
  return true;
}

bool lg_write_file(const char *path, const void *data, size_t size) {
  lg_make_parent_folders(path);
  lg_path draft = lg_format_path("%s.%" PRIx64, path, lg_entropy());
  HANDLE file = lg_open_file(draft.text, GENERIC_WRITE, 0, CREATE_NEW);
  if (!file) return false;
  bool written = lg_write_all(file, data, size);
  CloseHandle(file);
  lg_wide from = lg_wide_path(draft.text), to = lg_wide_path(path);
  for (int i = 0; written && !MoveFileExW(from.text, to.text, MOVEFILE_REPLACE_EXISTING); i++)
    written = lg_is_worth_retrying(i) || lg_fail_with_last_error();
  if (!written) DeleteFileW(from.text);
  return written;
}

void lg_touch_file(const char *path) {
  HANDLE file = CreateFileW(lg_wide_path(path).text, FILE_WRITE_ATTRIBUTES, LG_SHARE_ALL, NULL,
                            OPEN_EXISTING, 0, NULL);
  if (file == INVALID_HANDLE_VALUE) return;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  SetFileTime(file, NULL, NULL, &now);
  CloseHandle(file);
}

bool lg_remove(const char *path) {
  lg_wide wide = lg_wide_path(path);
  return (is_folder(path) ? RemoveDirectoryW : DeleteFileW)(wide.text) || lg_fail_with_last_error();
}

// ---- Folders

typedef bool (*visitor)(const char *name, const WIN32_FIND_DATAW *entry, void *state);

// False if `visit` gives false, or with GetLastError set if the folder cannot be read.
static bool walk(const char *folder, visitor visit, void *state) {
  if (!is_folder(folder)) {
    SetLastError(lg_file_exists(folder) ? ERROR_DIRECTORY : ERROR_PATH_NOT_FOUND);
    return false;
  }
  WIN32_FIND_DATAW entry;
  HANDLE search = FindFirstFileW(lg_wide_path(lg_format_path("%s/*", folder).text).text, &entry);
  if (search == INVALID_HANDLE_VALUE) return GetLastError() == ERROR_FILE_NOT_FOUND;
  bool goes_on = true;
  do {
    if (wcscmp(entry.cFileName, L".") != 0 && wcscmp(entry.cFileName, L"..") != 0)
      goes_on = visit(lg_to_utf8(entry.cFileName).text, &entry, state);
  } while (goes_on && FindNextFileW(search, &entry));
  DWORD problem = goes_on ? GetLastError() : ERROR_NOT_ENOUGH_MEMORY;
  FindClose(search);
  SetLastError(problem);
  return problem == ERROR_NO_MORE_FILES;
}

static bool add_entry(const char *name, const WIN32_FIND_DATAW *entry, void *listing) {
  return lg_add_entry(listing, entry->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? 'd' : 'f',
                      name);
}

bool lg_add_entries(lg_listing *listing, const char *folder) {
  return walk(folder, add_entry, listing) || lg_fail_with_last_error();
}

typedef struct file_visitor {
  void (*visit)(const lg_file_status *file, void *state);
  void *state;
} file_visitor;

static bool visit_file(const char *name, const WIN32_FIND_DATAW *entry, void *state) {
  const file_visitor *caller = state;
  const double SECONDS_BEFORE_1970 = 11644473600;
  FILETIME changed = entry->ftLastWriteTime;
  double ticks = changed.dwHighDateTime * 0x1p32 + changed.dwLowDateTime;
  lg_file_status file = {name, (int64_t)entry->nFileSizeHigh << 32 | entry->nFileSizeLow,
                         ticks * 1e-7 - SECONDS_BEFORE_1970};
  if (!(entry->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)) caller->visit(&file, caller->state);
  return true;
}

void lg_list_files(const char *folder, void (*visit)(const lg_file_status *file, void *state),
                   void *state) {
  walk(folder, visit_file, &(file_visitor){visit, state});
}

lg_path lg_temporary_path(void) {
  lg_wide root = {L""};
  GetTempPathW(LG_COUNT(root.text), root.text);
  return lg_format_path("%sluagrad-%016" PRIx64, lg_to_utf8(root.text).text, lg_entropy());
}

bool lg_make_temporary_folder(lg_path *path) {
  *path = lg_temporary_path();
  if (CreateDirectoryW(lg_wide_path(path->text).text, NULL)) return true;
  lg_fail_with_last_error();
  int root = (int)(strrchr(path->text, '\\') ? strrchr(path->text, '\\') - path->text : 0);
  return lg_fail("no folder can be made in %.*s: %s", root, path->text, lg_error_message());
}

// A link to a folder is removed, and not entered.
static bool remove_entry(const char *name, const WIN32_FIND_DATAW *entry, void *folder) {
  lg_path path = lg_format_path("%s\\%s", (const char *)folder, name);
  if (!(entry->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)) {
    DeleteFileW(lg_wide_path(path.text).text);
    return true;
  }
  if (!(entry->dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT))
    walk(path.text, remove_entry, path.text);
  RemoveDirectoryW(lg_wide_path(path.text).text);
  return true;
}

void lg_remove_folder(const char *path) {
  walk(path, remove_entry, (void *)path);
  RemoveDirectoryW(lg_wide_path(path).text);
}
