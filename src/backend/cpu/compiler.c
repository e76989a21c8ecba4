#include "backend/cpu/compiler.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend/cache.h"
#include "binding.h"
#include "core/error.h"

// The floating-point options are the library's own, so that results agree bit for bit.
static const char OPTIONS[] =
    "-O2 -std=gnu11 -fopenmp-simd -ffp-contract=off -fno-math-errno -fno-trapping-math -w -pipe "
    "-shared -fPIC -nostdlib -s";

enum { MAX_WORDS = 64 };

static const char *setting(const char *name, const char *otherwise) {
  const char *value = secure_getenv(name);
  return value && *value ? value : otherwise;
}

static const char *isa_options(void) {
  const char *isa = lg_cpu_isa();
  return strcmp(isa, "avx512") == 0 ? LG_AVX512_FLAGS
         : strcmp(isa, "avx2") == 0 ? LG_AVX2_FLAGS
                                    : "";
}

static bool write_all(int file, const char *data, size_t size) {
  return file >= 0 && write(file, data, size) == (ssize_t)size;
}

// `name` may have one folder in it.
static bool write_file(int folder, const char *name, const char *text) {
  char parent[NAME_MAX];
  if (sscanf(name, "%200[^/]", parent) == 1 && strchr(name, '/')) mkdirat(folder, parent, 0700);
  int file = openat(folder, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  bool written = write_all(file, text, strlen(text)) ||
                 lg_fail("cannot write a temporary file: %s", strerror(errno));
  if (file >= 0) close(file);
  return written;
}

static bool read_file(int folder, const char *name, lg_text *text) {
  int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
  if (file < 0) return lg_fail("the C compiler wrote nothing");
  char block[1 << 14];
  for (ssize_t count; (count = read(file, block, sizeof block)) > 0;) lg_append(text, block, count);
  close(file);
  return !text->failed;
}

// Runs the words of `command`, with no shell, on kernels.c in the folder at `path`.
static bool run_compiler(char *command, const char *path) {
  char source[PATH_MAX + 16], library[PATH_MAX + 16], *words[MAX_WORDS + 7], *rest;
  snprintf(source, sizeof source, "%s/kernels.c", path);
  snprintf(library, sizeof library, "%s/kernels.so", path);
  int count = 0;
  while (count < MAX_WORDS && (words[count] = strtok_r(count ? NULL : command, " ", &rest))) {
    count++;
  }
  char *last_words[] = {"-I", (char *)path, "-o", library, source, "-lm", NULL};
  memcpy(words + count, last_words, sizeof last_words);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream <= STDERR_FILENO; stream++) {
    posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
  }
  pid_t child;
  int problem = posix_spawnp(&child, words[0], &actions, NULL, words, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem) return lg_fail("cannot run the C compiler %s: %s", words[0], strerror(problem));
  // A host that reaps children itself leaves no status, and then the output decides.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0 || lg_fail("the C compiler %s failed", words[0]);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  remove(path);
  return 0;
}

static bool build(char *command, const char *source, lg_text *library) {
  char path[PATH_MAX];
  const char *root = setting("TMPDIR", "/tmp");
  snprintf(path, sizeof path, "%s/luagrad-XXXXXX", root);
  if (!mkdtemp(path)) return lg_fail("cannot make a folder in %s: %s", root, strerror(errno));
  int folder = open(path, O_DIRECTORY | O_CLOEXEC);
  bool ok = write_file(folder, "kernels.c", source);
  for (const lg_source *header = lg_prelude; ok && header->name; header++) {
    ok = write_file(folder, header->name, header->text);
  }
  ok = ok && run_compiler(command, path) && read_file(folder, "kernels.so", library);
  if (folder >= 0) close(folder);
  nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  return ok;
}

// From memory, so that the bytes that were checked are the bytes that run. dlopen knows a library
// by its path and descriptors are reused, so each path spells a new number in harmless steps.
static void *load(const lg_text *library) {
  static atomic_uint_fast64_t loads;
  int file = memfd_create("luagrad-kernels", MFD_CLOEXEC);
  lg_text path = {0};
  lg_print(&path, "/proc/self/fd/");
  for (uint64_t bits = ++loads; bits; bits /= 2) lg_print(&path, bits % 2 ? "./" : ".//");
  lg_print(&path, "%d", file);
  void *handle = NULL;
  if (!write_all(file, library->data, library->size)) {
    lg_fail("cannot load generated code: %s", strerror(errno));
  } else if (!path.failed && !(handle = dlopen(path.data, RTLD_NOW | RTLD_LOCAL))) {
    lg_fail("cannot load generated code: %s", dlerror());
  }
  if (file >= 0) close(file);
  free(path.data);
  return handle;
}

void *lg_compile_c(const char *source) {
  lg_text command = {0}, library = {0};
  lg_print(&command, "%s %s %s", setting("CC", "cc"), OPTIONS, isa_options());
  if (command.failed) return NULL;
  struct utsname system = {0};
  uname(&system);
  lg_cache_key key = {0};
  lg_key_add(&key, command.data);
  lg_key_add(&key, system.machine);
  lg_key_add(&key, source);
  lg_key_add_sources(&key, lg_prelude);

  void *handle = lg_cache_load(key, &library) ? load(&library) : NULL;
  if (!handle) {
    library.size = 0;
    handle = build(command.data, source, &library) ? load(&library) : NULL;
    if (handle) lg_cache_store(key, &library);
  }
  free(command.data);
  free(library.data);
  return handle;
}
