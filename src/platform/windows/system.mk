SYSTEM_SOURCES := src/platform/shared/openmp.c
SYSTEM_LUA := src/platform/windows/system.lua
INTERRUPT_SOURCE := src/platform/windows/repl/interrupt.c
COMMAND := luagrad.cmd
SO := dll
# GCC spills AVX registers with aligned moves, but aligns this system's stack to only 16 bytes (its
# bug 54412). It checks formats as Microsoft's printf takes them, and MinGW's own is the one in use.
SYSTEM_FLAGS := -D_WIN32_WINNT=0x0A00 -D__USE_MINGW_ANSI_STDIO=1 -D_USE_MATH_DEFINES -fopenmp \
  $(if $(IS_CLANG),,-Wa$(comma)-muse-unaligned-vector-move) -Wno-format -Wno-attributes
ENGINE_LIBS := -fopenmp -pthread -lbcrypt
# The compiler's own libraries go inside, so that a DLL needs only what Windows has.
LINK_SHARED := -shared -static -Wl,--export-all-symbols,--exclude-libs,ALL
LINK_PROGRAM := -static
PROGRAM_ENDING := .exe
MPICC :=
