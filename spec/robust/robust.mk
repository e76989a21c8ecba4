# Tests of failures. docs/testing.md describes each target.
test_PACKAGES += locales

# The engine again, with allocations that a test can make fail.
FAILING := $(BUILD)/failing/luagrad/libluagrad.so
TEST_LIBRARIES += $(FAILING)
TIDY_SOURCES += spec/robust/failing_memory.c
$(FAILING): $(BUILD)/objects/spec/robust/failing_memory.o
$(FAILING): ENGINE_LIBS += $(foreach name,malloc realloc free lg_allocate lg_deallocate,-Xlinker --wrap=$(name))

# ---- Sanitizers. One instruction set is built, since they share their source.

SANITIZED := $(BUILD)/sanitize
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow
HAS_FLAG = $(shell grep -qw $(1) /proc/cpuinfo && echo yes)
NATIVE_ISA = $(if $(call HAS_FLAG,avx512vl),avx512,$(if $(call HAS_FLAG,avx2),avx2,baseline))
# $(call variant,folder,flags) builds the engine and its test copy there.
variant = $(MAKE) --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc)) \
  BUILD=$(1) ISAS=$(NATIVE_ISA) HAS_CUDA= KERNEL_OPTIMISATION= CFLAGS="$(2)" LDFLAGS="$(2)" \
  all $(FAILING:$(BUILD)/%=$(1)/%)
# $(call using,folder) starts a command that loads that build.
using = env LUA_PATH="$(abspath $(1))/?.lua;$$LUA_PATH;$(CURDIR)/?.lua" LUA_CPATH="$(abspath $(1))/?.so;$$LUA_CPATH"
UNDER_SANITIZERS = $(call using,$(SANITIZED)) SANITIZED_LUA="$$(command -v $(LUA))" \
  SANITIZER_LIBRARY="$$($(CC) -print-file-name=libasan.so)" PATH="$(CURDIR)/spec/robust/sanitized:$$PATH" \
  ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=32:malloc_context_size=$(SANITIZE_FRAMES) \
  UBSAN_OPTIONS=print_stacktrace=1
# How much of the stack is noted at each allocation. A leak is found with 2, and placed with more.
SANITIZE_FRAMES ?= 2

.PHONY: sanitized
sanitized: test-packages
	@$(call variant,$(SANITIZED),-O1 -g1 $(SANITIZERS) -fno-sanitize-recover=all -fno-omit-frame-pointer)

sanitized-run:
	$(UNDER_SANITIZERS) $(CMD)
