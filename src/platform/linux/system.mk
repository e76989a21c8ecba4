include src/platform/posix/system.mk
SYSTEM_SOURCES += src/platform/shared/openmp.c
SYSTEM_FLAGS := -D_GNU_SOURCE -fPIC -fopenmp -fno-semantic-interposition
SYSTEM_LIBS := -lm -ldl -pthread
ENGINE_LIBS := -fopenmp $(SYSTEM_LIBS)
# Without nodelete, OpenMP's threads crash when the library is unloaded at exit.
LINK_SHARED = -shared -Wl,-soname,$(@F),-z,nodelete,-Bsymbolic
BESIDE_ENGINE := -Wl,-rpath,'$$ORIGIN'
