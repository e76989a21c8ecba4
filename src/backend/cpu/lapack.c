#include "backend/cpu/lapack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "core/error.h"

enum { OWN_THREADS = 1 };  // from openblas_get_parallel

static lg_lapack routines[2];
// NULL for the OpenMP build, which shares our threads, and would change their number.
static void (*set_threads)(int);
static char problem[300];

static void *find(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  if (!symbol) (void)snprintf(problem, sizeof problem, "it has no %s", name);
  return symbol;
}

static void load(void) {
  static const char *const names[] = {"getrf", "getrs", "trsm",  "potrf",
                                      "geqrf", "orgqr", "gesdd", "syevd"};
  void *library = dlopen("libopenblas.so.0", RTLD_NOW);
  if (!library) {
    (void)snprintf(problem, sizeof problem, "%s", dlerror());
    return;
  }
  for (int wide = 0; wide < 2; wide++) {
    void *symbols[LG_COUNT(names)];
    _Static_assert(sizeof symbols == sizeof(lg_lapack), "a name for each routine, in order");
    for (int i = 0; i < LG_COUNT(names); i++) {
      char name[16];
      (void)snprintf(name, sizeof name, "%c%s_", wide ? 'd' : 's', names[i]);
      symbols[i] = find(library, name);
    }
    memcpy(&routines[wide], (const void *)symbols, sizeof symbols);
  }
  int (*threading)(void) = (int (*)(void))find(library, "openblas_get_parallel");
  if (threading && threading() == OWN_THREADS) {
    set_threads = (void (*)(int))find(library, "openblas_set_num_threads");
  }
}

const lg_lapack *lg_find_lapack(lg_dtype dtype, bool alone) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (problem[0]) return LG_FAIL_NULL("needs OpenBLAS (the package libopenblas0): %s", problem);
  if (set_threads) set_threads(alone ? (int)lg_threads() : 1);
  return &routines[dtype == LG_FLOAT64];
}
