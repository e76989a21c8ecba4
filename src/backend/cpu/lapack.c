#include "backend/cpu/lapack.h"

#include <stdio.h>
#include <string.h>

#include "core/error.h"
#include "platform/locks.h"
#include "platform/platform.h"

enum { OWN_THREADS = 1 };  // from openblas_get_parallel

static lg_lapack routines[2];
// NULL for the OpenMP build, which shares our threads, and would change their number.
static void (*set_threads)(int);
static char problem[300];

static void *find(void *library, const char *name) {
  void *symbol = lg_find_symbol(library, name);
  if (!symbol) (void)snprintf(problem, sizeof problem, "%s", lg_error_message());
  return symbol;
}

static void load(void) {
  static const char *const names[] = {"getrf", "getrs", "trsm",  "potrf",
                                      "geqrf", "orgqr", "gesdd", "syevd"};
  void *library = lg_open_library(lg_library_file("openblas", "0").text, false);
  if (!library) {
    (void)snprintf(problem, sizeof problem, "%s", lg_error_message());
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
  static lg_once once = LG_ONCE_INIT;
  lg_run_once(&once, load);
  if (problem[0]) return LG_FAIL_NULL("needs OpenBLAS (the package libopenblas0): %s", problem);
  if (set_threads) set_threads(alone ? (int)lg_threads() : 1);
  return &routines[dtype == LG_FLOAT64];
}
