# Builds the engine into $(BUILD)/luagrad. Each part adds its own targets in a *.mk file.
BUILD ?= build
LUA ?= luajit
TARGET := $(shell $(CC) -dumpmachine)
PLATFORM ?= $(if $(findstring mingw,$(TARGET))$(findstring windows,$(TARGET)),windows,$(if \
  $(findstring darwin,$(TARGET))$(findstring macos,$(TARGET)),macos,linux))
CFLAGS ?= -O2 -g
IS_CLANG := $(findstring clang,$(shell $(CC) --version))
# GCC's jump threading copies the paths of exp and erf, and a vector loop then runs every copy.
GCC_ONLY := $(if $(IS_CLANG),,-fno-thread-jumps)
KERNEL_OPTIMISATION ?= -O3 $(GCC_ONLY)
# Kernels join conditions with & and |, to have no branch. A table's row omits fields that are zero.
CLANG_ONLY := $(if $(IS_CLANG),-Wno-bitwise-conditional-parentheses -Wno-missing-field-initializers)
WARNINGS := -Wall -Wextra $(CLANG_ONLY) $(if $(STRICT),-Werror)

CORES = $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
comma := ,

# The system's sources, its options for compiling and linking, and SO, the ending of a library.
include src/platform/$(PLATFORM)/system.mk

# No contraction and no fast maths: fusing kernels must change no result.
ENGINE_FLAGS = -std=c11 $(SYSTEM_FLAGS) \
  -ffp-contract=off -fno-math-errno -fno-trapping-math -Isrc -Ikernels -I$(BUILD)/generated $(WARNINGS)

# One instruction set builds three times as fast, for this machine alone: make ISAS=avx2.
ISAS ?= $(if $(filter aarch64-% arm64-%,$(TARGET)),neon,baseline $(if $(findstring x86_64,$(TARGET)),avx2 avx512))
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512dq -mavx512bw -mavx512vl \
  -mprefer-vector-width=512
# GCC's early scheduling would load all of a tile's factors at once, and spill its sums.
$(BUILD)/objects/neon/kernels/cpu/gemm.o: ISA_FLAGS_neon := $(if $(IS_CLANG),,-fno-schedule-insns)

SOURCES := $(SYSTEM_SOURCES) $(addprefix src/platform/shared/,files.c interrupts.c systems.c threads.c) \
  $(wildcard $(foreach part,platform/$(PLATFORM) core ops ops/* autodiff graph graph/* files tokenizer backend backend/cpu,src/$(part)/*.c))
CPU_KERNELS := $(wildcard kernels/cpu/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/objects/%.o) \
  $(foreach isa,$(ISAS),$(CPU_KERNELS:%.c=$(BUILD)/objects/$(isa)/%.o))
LIBRARY := $(BUILD)/luagrad/libluagrad.$(SO)
GENERATED := $(BUILD)/generated/cpu_kernels.def $(BUILD)/generated/cpu_isas.h

export LUA_PATH := $(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(abspath $(BUILD))/?.lua;$(or $(LUA_PATH),;)
export LUA_CPATH := $(abspath $(BUILD))/?.so;$(or $(LUA_CPATH),;)

.PHONY: all clean FORCE
.DELETE_ON_ERROR:
all: $(LIBRARY)

include $(wildcard rockspec/*.mk src/*/*.mk src/backend/*/*.mk spec/*.mk spec/*/*.mk bench/*.mk .ci/*.mk)

$(LIBRARY) $(TEST_LIBRARIES): $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(LINK_SHARED) $(LDFLAGS) -o $@ $^ $(ENGINE_LIBS)

$(BUILD)/objects/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(ENGINE_FLAGS) -MMD -MP -c -o $@ $<

define ISA_RULE
$$(BUILD)/objects/$(1)/%.o: %.c
	@mkdir -p $$(@D)
	$$(CC) $$(CFLAGS) $$(ENGINE_FLAGS) $$(KERNEL_OPTIMISATION) -DLG_ISA=$(1) $$(ISA_FLAGS_$(1)) -MMD -MP -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call ISA_RULE,$(isa))))

$(BUILD)/generated/cpu_kernels.def: $(CPU_KERNELS)
	@mkdir -p $(@D)
	sed -n 's/^LG_CPU_KERNEL(\([a-z0-9_]*\)).*/LG_KERNEL(\1)/p' $^ /dev/null >$@

# It is rewritten only when ISAS changes.
EACH_ISA := \#define EACH_ISA(X, name) $(foreach isa,$(ISAS),X(name, $(isa)))
ifneq ($(EACH_ISA),$(shell cat $(BUILD)/generated/cpu_isas.h 2>/dev/null))
$(BUILD)/generated/cpu_isas.h: FORCE
endif
$(BUILD)/generated/cpu_isas.h:
	@mkdir -p $(@D)
	echo '$(EACH_ISA)' >$@

clean:
	rm -rf $(BUILD)

# ---- Running. These alone install system packages, unless PACKAGES=installed.

BUILD_PACKAGES := gcc libc6-dev luajit libopenblas0 lua-cjson zlib1g
demo_PACKAGES += $(BUILD_PACKAGES) dataset-fashion-mnist
test_PACKAGES += $(BUILD_PACKAGES) lua-busted

.PHONY: all-cores demo test
%-packages: FORCE
	@$(if $(filter installed,$(PACKAGES)),,.ci/need $($*_PACKAGES))

all-cores:
	@$(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(CORES)) all

demo: demo-packages
	@$(MAKE) --no-print-directory --silent all-cores
	$(LUA) examples/fashion_mnist.lua $(ARGS)

test: test-packages
	@$(MAKE) --no-print-directory --silent all-cores
	@$(MAKE) --no-print-directory --silent $(TEST_LIBRARIES)
	busted --lua=$(LUA) --output=spec/report.lua $(ARGS)

-include $(OBJECTS:.o=.d)
