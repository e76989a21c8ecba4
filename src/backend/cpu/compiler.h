// Builds generated C with the system's compiler, which is $CC or else cc, through the disk cache.
#pragma once

#include "backend/cpu/targets.h"
#include "platform/platform.h"

// A library for lg_find_symbol. The source may include what is in lg_prelude.
void *lg_compile_c(const char *source);

// Fills the empty `library` with the bytes of one for any target, with no cache. `compiler` is as
// for lg_compiler_command.
bool lg_build_c(const lg_target *target, const char *compiler, const char *source,
                lg_text *library);
lg_path lg_path_in(const lg_path *folder, const char *name);

// For `luagrad doctor`: builds and loads a little code with no cache, and gives the compiler's
// version.
const char *lg_try_compiler(void);
