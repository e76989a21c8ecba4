// Nobody can remove a draft while it is open, so one that can be removed was left by a dead
// process. It is renamed through its handle, and so is never closed in between.
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#include "platform/windows/system.h"

struct lg_replacement {
  HANDLE draft;
  bool committed;
  lg_path path;
};

static lg_wide draft_path(const lg_replacement *file, int number) {
  const char *path = file->path.text, *name = strrchr(path, '\\') + 1;
  lg_path draft = lg_draft_name(name, number);
  return lg_wide_path(lg_format_path("%.*s%s", (int)(name - path), path, draft.text).text);
}

static void remove_abandoned_drafts(const lg_replacement *file) {
  lg_wide pattern = draft_path(file, 1);
  pattern.text[wcslen(pattern.text) - 1] = '*';
  WIN32_FIND_DATAW entry;
  HANDLE search = FindFirstFileW(pattern.text, &entry);
  if (search == INVALID_HANDLE_VALUE) return;
  FindClose(search);
  for (int number = 1; number <= LG_MAX_DRAFTS; number++)
    DeleteFileW(draft_path(file, number).text);
}

static bool open_draft(lg_replacement *file, SECURITY_ATTRIBUTES *permissions) {
  remove_abandoned_drafts(file);
  for (int number = 1; number <= LG_MAX_DRAFTS; number++) {
    lg_wide path = draft_path(file, number);
    file->draft = CreateFileW(path.text, GENERIC_WRITE | DELETE, FILE_SHARE_READ, permissions,
                              CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
    if (file->draft != INVALID_HANDLE_VALUE) return true;
    // A name that another save is just removing is denied.
    DWORD code = GetLastError();
    if (code != ERROR_FILE_EXISTS && (code != ERROR_ACCESS_DENIED || number % 8 == 0))
      return lg_fail_with_last_error();
  }
  return lg_fail("%d drafts of it are in the way", LG_MAX_DRAFTS);
}

// A link stays, and the file behind it is replaced by one with the same permissions.
static bool begin(lg_replacement *file, const char *path) {
  file->path = lg_real_path(path);
  bool exists = *file->path.text;
  if (!exists) file->path = lg_to_utf8(lg_wide_path(path).text);
  if (!strchr(file->path.text, '\\')) return lg_fail("%s", strerror(*path ? ENAMETOOLONG : ENOENT));
  lg_wide wide = lg_wide_path(file->path.text);
  DWORD attributes = exists ? GetFileAttributesW(wide.text) : 0, size = 0;
  if (attributes & FILE_ATTRIBUTE_DIRECTORY || !wcsncmp(wide.text, L"\\\\.\\", 4))
    return lg_fail("it is not an ordinary file");
  if (attributes & FILE_ATTRIBUTE_READONLY) return lg_fail("%s", strerror(EACCES));

  if (exists) GetFileSecurityW(wide.text, DACL_SECURITY_INFORMATION, NULL, 0, &size);
  void *old = lg_malloc(size);
  if (!old) return false;
  bool is_known = size && GetFileSecurityW(wide.text, DACL_SECURITY_INFORMATION, old, size, &size);
  SECURITY_ATTRIBUTES permissions = {sizeof permissions, is_known ? old : NULL, FALSE};
  bool is_open = open_draft(file, &permissions);
  free(old);
  return is_open;
}

lg_replacement *lg_replacement_open(const char *path) {
  lg_replacement *file = lg_calloc(1, sizeof *file);
  if (!file || begin(file, path)) return file;
  free(file);
  return NULL;
}

bool lg_replacement_write(lg_replacement *file, const void *data, size_t bytes) {
  return lg_write_all(file->draft, data, bytes);
}

int64_t lg_replacement_seek(lg_replacement *file, int64_t offset, int whence) {
  _Static_assert(SEEK_SET == FILE_BEGIN && SEEK_CUR == FILE_CURRENT && SEEK_END == FILE_END, "");
  LARGE_INTEGER place = {.QuadPart = offset};
  return SetFilePointerEx(file->draft, place, &place, whence) ? place.QuadPart : -1;
}

// POSIX's semantics replace a file that readers have open. FAT and network drives lack them.
static bool rename_draft(const lg_replacement *file) {
  enum { REPLACE_IF_EXISTS = 1, POSIX_SEMANTICS = 2, RENAME_INFO_EX = 22 };
  struct {
    DWORD flags;
    HANDLE root;
    DWORD bytes;
    lg_wide path;
  } request = {REPLACE_IF_EXISTS | POSIX_SEMANTICS, NULL, 0, lg_wide_path(file->path.text)};
  _Static_assert(offsetof(__typeof__(request), path) == offsetof(FILE_RENAME_INFO, FileName), "");
  request.bytes = wcslen(request.path.text) * sizeof(wchar_t);
  if (SetFileInformationByHandle(file->draft, (int)RENAME_INFO_EX, &request, sizeof request))
    return true;
  request.flags = REPLACE_IF_EXISTS;
  return SetFileInformationByHandle(file->draft, FileRenameInfo, &request, sizeof request);
}

bool lg_replacement_commit(lg_replacement *file) {
  if (!FlushFileBuffers(file->draft)) return lg_fail_with_last_error();
  for (int attempt = 0; !rename_draft(file); attempt++) {
    if (lg_is_worth_retrying(attempt)) continue;
    lg_fail_with_last_error();
    bool is_held = errno == EACCES || GetLastError() == ERROR_SHARING_VIOLATION;
    return is_held && lg_fail("%s; a program may have it open", lg_error_message());
  }
  return file->committed = true;
}

void lg_replacement_close(lg_replacement *file) {
  FILE_DISPOSITION_INFO removal = {TRUE};
  if (!file->committed)
    SetFileInformationByHandle(file->draft, FileDispositionInfo, &removal, sizeof removal);
  CloseHandle(file->draft);
  free(file);
}
