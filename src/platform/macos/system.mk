include src/platform/posix/system.mk
SYSTEM_FLAGS := -D_DARWIN_C_SOURCE -fopenmp-simd
ENGINE_LIBS := -liconv
# A library with thread-local variables is never unloaded, which the engine's threads rely on.
LINK_SHARED = -dynamiclib -Wl,-install_name,@rpath/$(@F)
# NVIDIA has no driver for macOS, and the MPI part needs to know a process's exit status.
CUDA_HOME :=
MPICC :=
