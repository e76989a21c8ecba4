#include <inttypes.h>
#include <time.h>
#include <wchar.h>

#include "platform/locks.h"
#include "platform/windows/system.h"

// Each distribution names its DLLs in its own way: first MSYS2, then conda-forge and vcpkg.
lg_path lg_library_choice(const char *name, const char *version, int choice) {
  if (!strcmp(name, "z"))
    return lg_format_path(choice == 0 ? "zlib1.dll" : choice == 1 ? "zlib.dll" : "");
  if (choice == 0) return lg_format_path("lib%s.dll", name);
  if (choice == 1) return lg_format_path("%s.dll", name);
  return choice == 2 && version ? lg_format_path("lib%s-%s.dll", name, version) : (lg_path){""};
}

lg_path lg_library_file(const char *name, const char *version) {
  return lg_library_choice(name, version, 0);
}

// As in cublas64_12.dll, nvrtc64_120_0.dll and, for the version "12.8", nvrtc-builtins64_128.dll.
static lg_path cuda_file(const char *name, const char *version) {
  if (!strcmp(name, "cuda")) return (lg_path){"nvcuda.dll"};
  const char *dot = version + strcspn(version, ".");
  const char *rest = !strcmp(name, "nvrtc") ? "0_0" : *dot ? dot + 1 : "";
  return lg_format_path("%s64_%.*s%s.dll", name, (int)(dot - version), version, rest);
}

lg_path lg_cuda_library_choice(const char *name, const char *version, const char *home,
                               int choice) {
  static const char *const FOLDERS[] = {"bin", "bin\\x64"};  // of CUDA 12 and 13
  lg_path file = cuda_file(name, version);
  if (choice == 0) return file;
  if (!home || choice > LG_COUNT(FOLDERS)) return (lg_path){""};
  return lg_format_path("%s\\%s\\%s", home, FOLDERS[choice - 1], file.text);
}

const char *lg_library_path_variable(void) { return "PATH"; }

static lg_path own_folder;

// The engine is pinned too, since its threads would crash if Lua unloaded it.
__attribute__((constructor)) static void locate_own_folder(void) {
  HMODULE self;
  lg_wide path = {L""};
  DWORD how = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  if (GetModuleHandleExW(how, (const void *)&own_folder, &self))
    GetModuleFileNameW(self, path.text, LG_COUNT(path.text) - 1);
  wchar_t *slash = wcsrchr(path.text, '\\');
  if (slash) *slash = 0;
  own_folder = lg_to_utf8(path.text);
}

const char *lg_own_folder(void) { return own_folder.text; }

lg_path lg_path_of_part(const char *name) {
  return lg_format_path("%s\\lib%s.dll", own_folder.text, name);
}

// A bare name is first looked for beside the engine. A DLL's own needs are looked for beside it.
void *lg_open_library(const char *file, bool is_global) {
  (void)is_global;
  lg_path beside = lg_format_path("%s\\%s", own_folder.text, file);
  const char *path = strpbrk(file, "/\\") ? file : lg_file_exists(beside.text) ? beside.text : NULL;
  DWORD mode;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // or a damaged file opens a dialog
  HMODULE library =
      path ? LoadLibraryExW(lg_wide_path(path).text, NULL, LOAD_WITH_ALTERED_SEARCH_PATH)
           : LoadLibraryW(lg_to_utf16(file).text);
  if (!library) lg_fail_with_last_error(), lg_fail_in(file);
  SetThreadErrorMode(mode, NULL);
  return library;
}

// A DLL can be loaded only from a file, which cannot be removed until the process ends. So each
// process removes those of earlier ones, sparing any that is so new that it may not be loaded yet.
static lg_path loaded_folder;

static void remove_if_old(const lg_file_status *file, void *state) {
  (void)state;
  enum { GRACE_SECONDS = 60 };
  if (file->time < (double)time(NULL) - GRACE_SECONDS)
    DeleteFileW(lg_wide_path(lg_format_path("%s\\%s", loaded_folder.text, file->name).text).text);
}

static void prepare_loaded_folder(void) {
  lg_wide root = {L""};
  GetTempPathW(LG_COUNT(root.text), root.text);
  loaded_folder = lg_format_path("%sluagrad-loaded", lg_to_utf8(root.text).text);
  lg_list_files(loaded_folder.text, remove_if_old, NULL);
}

void *lg_open_library_bytes(const void *data, size_t size) {
  static lg_once once = LG_ONCE_INIT;
  lg_run_once(&once, prepare_loaded_folder);
  lg_path path = lg_format_path("%s\\%016" PRIx64 ".dll", loaded_folder.text, lg_entropy());
  return lg_write_file(path.text, data, size) ? lg_open_library(path.text, false) : NULL;
}

void *lg_open_lapack(void) {
  lg_path file;
  for (int choice = 0; *(file = lg_library_choice("openblas", NULL, choice)).text; choice++) {
    void *library = lg_open_library(file.text, false);
    if (library) return library;
  }
  return LG_FAIL_NULL("needs OpenBLAS; put libopenblas.dll or openblas.dll in %s, or on the PATH",
                      own_folder.text);
}

void *lg_find_lapack_routine(void *library, const char *name) {
  return lg_find_symbol(library, lg_format_path("%s_", name).text);
}

void *lg_find_symbol(void *library, const char *name) {
  void *symbol = (void *)GetProcAddress(library, name);
  return symbol ? symbol : LG_FAIL_NULL("it has no %s", name);
}

lg_path lg_library_holding(const void *function) {
  const DWORD HOW =
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  HMODULE library;
  lg_wide file = {L""};
  if (GetModuleHandleExW(HOW, function, &library))
    GetModuleFileNameW(library, file.text, LG_COUNT(file.text));
  return lg_to_utf8(file.text);
}

void lg_close_library(void *library) { FreeLibrary(library); }

const char *lg_usual_compiler(void) { return "gcc"; }
