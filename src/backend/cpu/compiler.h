// Builds generated C with the system's compiler, which is $CC or else cc, through the disk cache.
#pragma once

#include "backend/codegen.h"

// A library for lg_find_symbol. The source may include what is in lg_prelude.
void *lg_compile_c(const char *source);

// For `luagrad doctor`: builds and loads a little code with no cache, and gives the compiler's
// version.
const char *lg_try_compiler(void);
