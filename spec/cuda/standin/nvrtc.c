// NVRTC by the host's C++ compiler. A build is kept, under a hash of its source and the files that
// it includes, until the precompiled prelude changes. Sources are left in $STANDIN_HOME/used.
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "standin.h"

// As CUDA 13's. nvrtc_12.inc is the other release.
static const int TARGETS[] = {75, 80, 90};

struct _nvrtcProgram {
  char *source, log[4096], path[4096];
  uint64_t hash;
};

// For specs.
long standin_compiles;

static uint64_t hash_with_includes(uint64_t hash, const char *text, int count,
                                   const char *const *headers, const char *const *names) {
  for (const char *c = text; *c; c++) hash = (hash ^ (unsigned char)*c) * 0x100000001b3U;
  for (int i = 0; i < count; i++) {
    char line[300];
    snprintf(line, sizeof line, "#include \"%s\"", names[i]);
    if (strncmp(names[i], "cuda/", 5) == 0 && strstr(text, line)) {
      hash = hash_with_includes(hash, headers[i], count, headers, names);
    }
  }
  return hash;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int count, const char *const *headers, const char *const *names) {
  (void)name;
  *program = calloc(1, sizeof **program);
  (*program)->source = strdup(source);
  (*program)->hash = hash_with_includes(0, source, count, headers, names);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
  free((*program)->source);
  free(*program);
  return NVRTC_SUCCESS;
}

// The first line of a kept source is its options, for the check by the real NVRTC.
static void keep_source(const char *path, const char *source, int count,
                        const char *const *options) {
  char draft[4200];
  snprintf(draft, sizeof draft, "%s.%d", path, getpid());
  FILE *file = fopen(draft, "w");
  if (!file) standin_abort("cannot write %s", draft);
  fputs("//", file);
  for (int i = 0; i < count; i++) fprintf(file, " %s", options[i]);
  fprintf(file, "\n%s", source);
  fclose(file);
  rename(draft, path);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
  STANDIN_LOCKED;
  const char *home = getenv("STANDIN_HOME");
  if (!home) standin_abort("start programs by spec/cuda/on-standin");
  if (standin_setting("STANDIN_NVRTC_BROKEN", 0)) return NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
  if (standin_is_bookkeeping()) {
    snprintf(program->path, sizeof program->path, "%s", program->source);
    for (char *c = program->path; (c = strpbrk(c, "\n'\\"));) *c = ' ';
    return NVRTC_SUCCESS;
  }
  char text[4096];
  unsigned long hash = program->hash;
  snprintf(text, sizeof text, "%s/used/%016lx.cu", home, hash);
  keep_source(text, program->source, count, options);
  snprintf(program->path, sizeof program->path, "%s/built/%016lx.so", home, hash);
  standin_compiles++;
  if (access(program->path, R_OK) == 0) return NVRTC_SUCCESS;

  snprintf(text, sizeof text,
           "unset LD_PRELOAD; . \"$STANDIN_HOME/compile\" 2>&1; build %016lx 2>&1", hash);
  FILE *compiler = popen(text, "r");
  if (!compiler) standin_abort("cannot start the compiler");
  size_t length = fread(program->log, 1, sizeof program->log - 1, compiler);
  while (length > 0) length = fread(text, 1, sizeof text, compiler);
  return pclose(compiler) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

#define PRODUCT(Name, field)                                             \
  nvrtcResult nvrtcGet##Name##Size(nvrtcProgram program, size_t *size) { \
    *size = strlen(program->field) + 1;                                  \
    return NVRTC_SUCCESS;                                                \
  }                                                                      \
  nvrtcResult nvrtcGet##Name(nvrtcProgram program, char *to) {           \
    memcpy(to, program->field, strlen(program->field) + 1);              \
    return NVRTC_SUCCESS;                                                \
  }
PRODUCT(ProgramLog, log)
PRODUCT(CUBIN, path)
PRODUCT(PTX, path)

// The version keeps bookkeeping's images apart in the cache.
nvrtcResult nvrtcVersion(int *major, int *minor) {
  *major = 0, *minor = standin_is_bookkeeping();
  return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
  return result ? "the host compiler refused" : "no error";
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
  *count = sizeof TARGETS / sizeof *TARGETS;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *targets) {
  memcpy(targets, TARGETS, sizeof TARGETS);
  return NVRTC_SUCCESS;
}
