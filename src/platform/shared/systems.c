#include "platform/systems.h"

enum { LINUX, WINDOWS, MACOS };

const lg_system lg_systems[] = {
    [LINUX] = {"linux", "__linux__", "%s-linux-gnu-gcc", "-shared -fPIC -nostdlib -s", "", ".so",
               false},
    // windows/system.mk explains the assembler's option.
    [WINDOWS] = {"windows", "_WIN32", "%s-w64-mingw32-gcc", "-shared -s",
                 "-static-libgcc -Wa,-muse-unaligned-vector-move", ".dll", true},
    [MACOS] = {"macos", "__APPLE__", "zig cc -target %s-macos", "-dynamiclib", "", ".dylib", true},
};

const lg_system *lg_own_system(void) {
#if defined(_WIN32)
  return &lg_systems[WINDOWS];
#elif defined(__APPLE__)
  return &lg_systems[MACOS];
#else
  return &lg_systems[LINUX];
#endif
}
