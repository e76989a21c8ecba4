# Builds the engine into $(BUILD)/luagrad. Each part adds its own targets in a *.mk file.
BUILD ?= build
LUA ?= luajit
PLATFORM ?= posix
CFLAGS ?= -O2 -g
# GCC's jump threading copies the paths of exp and erf, and a vector loop then runs every copy.
GCC_ONLY := $(if $(findstring clang,$(shell $(CC) --version)),,-fno-thread-jumps)
KERNEL_OPTIMISATION ?= -O3 $(GCC_ONLY)
WARNINGS := -Wall -Wextra $(if $(STRICT),-Werror)

# No contraction and no fast maths: fusing kernels must change no result.
ENGINE_FLAGS = -std=c11 -D_GNU_SOURCE -fPIC -fopenmp -fno-semantic-interposition \
  -ffp-contract=off -fno-math-errno -fno-trapping-math -Isrc -Ikernels -I$(BUILD)/generated $(WARNINGS)
ENGINE_LIBS = -lm -ldl -pthread

# One instruction set builds three times as fast, for this machine alone: make ISAS=avx2.
ISAS ?= baseline $(if $(findstring x86_64,$(shell $(CC) -dumpmachine)),avx2 avx512)
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512dq -mavx512bw -mavx512vl \
  -mprefer-vector-width=512

SOURCES := $(wildcard $(foreach part,platform/$(PLATFORM) core ops ops/* autodiff graph graph/* files tokenizer backend backend/cpu,src/$(part)/*.c))
CPU_KERNELS := $(wildcard kernels/cpu/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/objects/%.o) \
  $(foreach isa,$(ISAS),$(CPU_KERNELS:%.c=$(BUILD)/objects/$(isa)/%.o))
LIBRARY := $(BUILD)/luagrad/libluagrad.so
GENERATED := $(BUILD)/generated/cpu_kernels.def

export LUA_PATH := $(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(abspath $(BUILD))/?.lua;$(or $(LUA_PATH),;)
export LUA_CPATH := $(abspath $(BUILD))/?.so;$(or $(LUA_CPATH),;)

.PHONY: all clean FORCE
.DELETE_ON_ERROR:
all: $(LIBRARY)

include $(wildcard rockspec/*.mk src/*/*.mk src/backend/*/*.mk spec/*.mk spec/*/*.mk bench/*.mk .ci/*.mk)

# Without nodelete, OpenMP's threads crash when the library is unloaded at exit.
$(LIBRARY) $(TEST_LIBRARIES): $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared -fopenmp $(LDFLAGS) -Wl,-soname,$(@F),-z,nodelete,-Bsymbolic -o $@ $^ $(ENGINE_LIBS)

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
	@$(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc)) all

demo: demo-packages
	@$(MAKE) --no-print-directory --silent all-cores
	$(LUA) examples/fashion_mnist.lua $(ARGS)

test: test-packages
	@$(MAKE) --no-print-directory --silent all-cores
	@$(MAKE) --no-print-directory --silent $(TEST_LIBRARIES)
	busted --lua=$(LUA) --output=spec/report.lua $(ARGS)

-include $(OBJECTS:.o=.d)
