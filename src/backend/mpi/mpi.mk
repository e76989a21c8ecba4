# The MPI part: a library of its own, built if MPI's compiler is found. `make MPICC=` leaves it out.
MPICC ?= mpicc
HAS_MPI := $(if $(MPICC),$(shell command -v $(MPICC)))

ifneq ($(HAS_MPI),)
MPI_SOURCES := $(wildcard src/backend/mpi/*.c)
MPI_OBJECTS := $(MPI_SOURCES:%.c=$(BUILD)/objects/%.o)
MPI_LIBRARY := $(BUILD)/luagrad/libluagrad_mpi.so

all: $(MPI_LIBRARY)
$(MPI_LIBRARY): $(MPI_OBJECTS) | $(LIBRARY)
	$(MPICC) $(LINK_SHARED) $(BESIDE_ENGINE) $(LDFLAGS) -o $@ $^ $(LIBRARY) $(SYSTEM_LIBS) -lrt
$(MPI_OBJECTS): $(BUILD)/objects/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(MPICC) $(CFLAGS) $(ENGINE_FLAGS) -fvisibility=hidden -MMD -MP -c -o $@ $<

TIDY_SOURCES += $(MPI_SOURCES)
tidy/src/backend/mpi/%: TIDY_FLAGS += $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(MPICC) -show)))
-include $(MPI_OBJECTS:.o=.d)
endif
