// A shipped library is named by its target and a hash of its bytes, so a file that is cut short is
// never loaded, and the system never takes a new library for one that it has loaded. The library
// also holds a stamp of its target and of all that its kernels were built from.
#include "shipping.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cache.h"
#include "backend/cpu/compiler.h"
#include "backend/cpu/fused.h"
#include "backend/cpu/libraries.h"
#include "core/error.h"
#include "platform/platform.h"

// Each kernel's own name is a hash of the rest of its source.
static lg_cache_key stamp_of(const lg_target *target) {
  lg_cache_key key = {0};
  lg_key_add(&key, lg_version());
  lg_key_add(&key, target->name);
  lg_key_add(&key, target->isa->options);
  lg_key_add(&key, lg_fused_preamble);
  lg_key_add_sources(&key, lg_prelude);
  return key;
}

typedef struct short_name {
  char text[96];
} short_name;

static short_name stamp_function(const lg_target *target) {
  short_name name;
  snprintf(name.text, sizeof name.text, "lg_stamp_%s", lg_digits_of(stamp_of(target)).text);
  return name;
}

static short_name file_name(const lg_target *target, const lg_text *library) {
  lg_cache_key key = stamp_of(target);
  lg_key_add_bytes(&key, library->data, library->size);
  short_name name;
  snprintf(name.text, sizeof name.text, "%s-%s%s", target->name, lg_digits_of(key).text,
           target->system->ending);
  return name;
}

static bool is_for(const lg_target *target, const char *file) {
  size_t length = strlen(target->name);
  if (strncmp(file, target->name, length) != 0 || file[length] != '-') return false;
  const char *digits = file + length + 1;
  return lg_starts_with_key(digits) && strcmp(digits + LG_KEY_DIGITS, target->system->ending) == 0;
}

// Calls `visit` with the name of each of the target's files.
static bool each_file(const char *folder, const lg_target *target, void *state,
                      void (*visit)(const lg_path *path, const char *file, void *state)) {
  size_t size;
  char *entries = lg_list_folder(folder, &size);
  if (!entries) return lg_fail_in(folder);
  lg_path whole = lg_real_path(folder);
  for (const char *entry = entries; entry < entries + size; entry += strlen(entry) + 1) {
    if (!is_for(target, entry + 1)) continue;
    lg_path path = lg_path_in(&whole, entry + 1);
    visit(&path, entry + 1, state);
  }
  free(entries);
  return true;
}

// ---- Building

static bool build(const lg_target *target, const char *compiler, lg_text *library) {
  lg_text source = {0};
  lg_print(&source, "#if !defined(%s) || !defined(__%s__)\n#error the compiler is not for %s\n",
           target->system->macro, target->isa->gnu_processor, target->name);
  lg_print(&source, "#endif\nvoid %s(void) {}\n", stamp_function(target).text);
  bool ok = lg_print_collected_kernels(&source) && !source.failed &&
            lg_build_c(target, compiler, source.data, library);
  free(source.data);
  return ok;
}

static bool write_library(const char *folder, const char *file, const lg_text *library) {
  if (!lg_make_folder(folder)) return lg_fail_in(folder);
  lg_path whole = lg_real_path(folder), path = lg_path_in(&whole, file);
  lg_replacement *draft = lg_replacement_open(path.text);
  bool ok = draft && lg_replacement_write(draft, library->data, library->size) &&
            lg_replacement_commit(draft);
  if (!ok) lg_fail_in(path.text);
  if (draft) lg_replacement_close(draft);
  return ok;
}

static void remove_older(const lg_path *path, const char *file, void *newest) {
  if (strcmp(file, newest) != 0) lg_remove(path->text);
}

bool lg_ship_kernels(const char *folder, const char *target_name, const char *compiler) {
  lg_target target;
  lg_text library = {0};
  bool ok = lg_find_target(target_name, &target) && build(&target, compiler, &library);
  if (ok) {
    short_name file = file_name(&target, &library);
    ok = write_library(folder, file.text, &library) &&
         each_file(folder, &target, file.text, remove_older);
  }
  free(library.data);
  return ok;
}

// ---- Loading

typedef struct search {
  lg_target target;
  bool has_seen_file, has_loaded;
} search;

static bool fail_as_foreign(void) {
  return lg_fail("it is damaged, or from another version of luagrad or another target");
}

// Where libraries are signed, the system checks their layout itself as it loads them.
static bool check_bytes(const lg_target *target, const char *path, const char *file) {
  if (target->system->signs_libraries) return true;
  lg_text library = {0};
  bool ok = (library.data = lg_read_file(path, &library.size)) &&
            (strcmp(file_name(target, &library).text, file) == 0 || fail_as_foreign());
  free(library.data);
  return ok;
}

static bool load(const lg_target *target, const char *path, const char *file) {
  void *handle = check_bytes(target, path, file) ? lg_open_library(path, false) : NULL;
  if (!handle) return false;
  if (lg_find_symbol(handle, stamp_function(target).text)) return lg_keep_generated(handle);
  lg_close_library(handle);
  return fail_as_foreign();
}

static void try_file(const lg_path *path, const char *file, void *state) {
  search *s = state;
  s->has_seen_file = true;
  s->has_loaded |= load(&s->target, path->text, file) || lg_fail_in(path->text);
}

bool lg_use_kernels(const char *folder) {
  lg_target own = lg_own_target();
  if (!*own.name) return lg_fail("kernels cannot be shipped for this processor");
  search s = {.target = own};
  do {
    if (!each_file(folder, &s.target, &s, try_file)) return false;
  } while (!s.has_loaded && lg_lower_target(&s.target));
  return s.has_loaded || (!s.has_seen_file && lg_fail("%s has none for %s", folder, own.name));
}
