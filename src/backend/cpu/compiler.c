#include "backend/cpu/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cache.h"
#include "core/error.h"
#include "platform/platform.h"

enum { MAX_WORDS = 64, MAX_OUTPUT = 800 };

// Runs the compiler with no shell, on `arguments`, which end with NULL.
static bool run_compiler(const lg_target *target, const char *compiler,
                         const char *const *arguments, char output[MAX_OUTPUT]) {
  lg_text command = lg_compiler_command(target, compiler);
  const char *words[2 * MAX_WORDS] = {0};
  int count = 0, status = 0;
  for (size_t i = 0; !command.failed && i < command.size && count < MAX_WORDS; i++) {
    if (command.data[i] == ' ') command.data[i] = 0;
    if (command.data[i] && (i == 0 || !command.data[i - 1])) words[count++] = command.data + i;
  }
  const char *remedy = *compiler || !lg_is_native(target)
                           ? "install it, or name another with --cc"
                           : "install the packages gcc and libc6-dev, or set CC";
  while (*arguments) words[count++] = *arguments++;
  bool ok = !command.failed && (lg_run_program(words, output, MAX_OUTPUT, &status) ||
                                lg_fail("the C compiler %s cannot be started: %s; %s", words[0],
                                        lg_error_message(), remedy));
  if (ok && status != 0) {
    size_t length = strlen(output);
    while (length > 0 && output[length - 1] == '\n') output[--length] = 0;
    ok = lg_fail("the C compiler %s failed with status %d%s%s", words[0], status,
                 length ? ":\n" : " and no message", output);
  }
  free(command.data);
  return ok;
}

// A failure to allocate keeps its own status, so that the caller tries again.
static bool fail_to(const char *action, const char *path) {
  return lg_error_status() != LG_OUT_OF_MEMORY &&
         lg_fail("%s cannot be %s: %s", path, action, lg_error_message());
}

lg_path lg_path_in(const lg_path *folder, const char *name) {
  lg_path path;
  snprintf(path.text, sizeof path.text, "%.4096s/%.200s", folder->text, name);
  return path;
}

static bool write_source(const lg_path *folder, const char *name, const char *text) {
  lg_path path = lg_path_in(folder, name);
  return lg_write_file(path.text, text, strlen(text)) || fail_to("written", path.text);
}

bool lg_build_c(const lg_target *target, const char *compiler, const char *source,
                lg_text *library) {
  lg_path folder;
  if (!lg_make_temporary_folder(&folder)) return false;
  bool ok = write_source(&folder, "kernels.c", source);
  for (const lg_source *header = lg_prelude; ok && header->name; header++) {
    ok = write_source(&folder, header->name, header->text);
  }
  lg_path input = lg_path_in(&folder, "kernels.c");
  char name[16];
  snprintf(name, sizeof name, "kernels%s", target->system->ending);
  lg_path product = lg_path_in(&folder, name);
  const char *arguments[] = {"-I", folder.text, "-o", product.text, input.text, "-lm", NULL};
  char output[MAX_OUTPUT];
  ok = ok && run_compiler(target, compiler, arguments, output) &&
       ((library->data = lg_read_file(product.text, &library->size)) ||
        fail_to("read", product.text));
  lg_remove_folder(folder.text);
  return ok;
}

static void *load(const lg_text *library) {
  void *handle = lg_open_library_bytes(library->data, library->size);
  return handle ? handle : LG_FAIL_NULL("generated code cannot be loaded: %s", lg_error_message());
}

void *lg_compile_c(const char *source) {
  lg_target own = lg_own_target();
  lg_text command = lg_compiler_command(&own, ""), library = {0};
  char architecture[64];
  lg_architecture(architecture, sizeof architecture);
  lg_cache_key key = {0};
  if (!command.failed) lg_key_add(&key, command.data);
  free(command.data);
  if (command.failed) return NULL;
  lg_key_add(&key, architecture);
  lg_key_add(&key, source);
  lg_key_add_sources(&key, lg_prelude);

  void *handle = lg_cache_load(key, &library) ? load(&library) : NULL;
  if (!handle) {
    free(library.data);
    library = (lg_text){0};
    handle = lg_build_c(&own, "", source, &library) ? load(&library) : NULL;
    if (handle) lg_cache_store(key, &library);
  }
  free(library.data);
  return handle;
}

const char *lg_try_compiler(void) {
  static _Thread_local char version[MAX_OUTPUT];
  lg_text library = {0};
  lg_target own = lg_own_target();
  void *handle = lg_build_c(&own, "", "#include \"scalar.h\"\n", &library) ? load(&library) : NULL;
  free(library.data);
  if (!handle) return NULL;
  lg_close_library(handle);
  if (!run_compiler(&own, "", (const char *[]){"--version", NULL}, version)) return NULL;
  version[strcspn(version, "\n")] = 0;
  return version;
}
