# The CUDA back end: a library of its own, built if the toolkit's headers are found. It links to
# none of NVIDIA's libraries. `make CUDA_HOME=` leaves it out.
CUDA_HOME ?= $(patsubst %/include/nvrtc.h,%,$(firstword $(wildcard \
  $(addsuffix /include/nvrtc.h,$(CUDA_PATH) /usr/local/cuda /opt/cuda /usr))))
CUDA_VERSION := $(if $(CUDA_HOME),$(shell \
  sed -n 's/^.define CUDA_VERSION *//p' $(CUDA_HOME)/include/cuda.h 2>/dev/null))
HAS_CUDA := $(and $(filter-out 9% 10% 11%,$(CUDA_VERSION)),$(wildcard $(CUDA_HOME)/include/cublas_v2.h))

ifneq ($(HAS_CUDA),)
CUDA_SOURCES := $(wildcard src/backend/cuda/*.c)
CUDA_OBJECTS := $(CUDA_SOURCES:%.c=$(BUILD)/objects/%.o)
CUDA_LIBRARY := $(BUILD)/luagrad/libluagrad_cuda.$(SO)
CUDA_FLAGS := $(if $(filter-out /usr,$(CUDA_HOME)),-isystem $(CUDA_HOME)/include) \
  -DLG_CUDA_HOME='"$(CUDA_HOME)"'

all: $(CUDA_LIBRARY)
$(CUDA_LIBRARY): $(CUDA_OBJECTS) | $(LIBRARY)
	$(CC) $(LINK_SHARED) $(BESIDE_ENGINE) $(LDFLAGS) -o $@ $^ $(LIBRARY) $(SYSTEM_LIBS)
$(CUDA_OBJECTS): ENGINE_FLAGS += $(CUDA_FLAGS)

GENERATED += $(BUILD)/generated/cuda_kernels.def $(BUILD)/generated/cuda_sources.def
$(BUILD)/generated/cuda_kernels.def: $(CUDA_SOURCES)
	@mkdir -p $(@D)
	sed -n 's/^LG_CUDA_KERNEL(\([a-z0-9_]*\)).*/LG_KERNEL(\1)/p' $^ >$@
$(BUILD)/generated/cuda_sources.def: $(wildcard kernels/cuda/*)
	$(EMBED)

TIDY_SOURCES += $(CUDA_SOURCES)
tidy/src/backend/cuda/% tidy/spec/cuda/%: TIDY_FLAGS += $(CUDA_FLAGS)
-include $(CUDA_OBJECTS:.o=.d)
endif
