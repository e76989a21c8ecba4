# Tests of failures. docs/testing.md describes each target.
test_PACKAGES += locales
CUDA_SPECS += spec/robust/edges/refusals_spec.lua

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
  BUILD=$(1) ISAS=$(NATIVE_ISA) HAS_CUDA= FFT_OBJECT=$(FFT_OBJECT) KERNEL_OPTIMISATION= \
  CFLAGS="$(2)" LDFLAGS="$(2)" \
  all $(FAILING:$(BUILD)/%=$(1)/%)
# $(call using,folder) starts a command that loads that build.
using = env LUA_PATH="$(abspath $(1))/?.lua;$$LUA_PATH;$(CURDIR)/?.lua" LUA_CPATH="$(abspath $(1))/?.so;$$LUA_CPATH"
# The leak checker's guess at where a loaded library keeps its thread-locals can crash it.
UNDER_SANITIZERS = $(call using,$(SANITIZED)) SANITIZED_LUA="$$(command -v $(LUA))" \
  SANITIZER_LIBRARY="$$($(CC) -print-file-name=libasan.so)" PATH="$(CURDIR)/spec/robust/sanitized:$$PATH" \
  ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=32:intercept_tls_get_addr=0:malloc_context_size=$(SANITIZE_FRAMES) \
  UBSAN_OPTIONS=print_stacktrace=1
# How much of the stack is noted at each allocation. A leak is found with 2, and placed with more.
SANITIZE_FRAMES ?= 2

# What `make sanitize` runs under the sanitizers, with the JIT off, and with forced collections.
SANITIZE_SPECS ?= --exclude-tags=slow,compiled $(addprefix spec/,backend binding complex data graph io kernels \
  linalg_spec.lua nn ops optim robust tokenizer transforms)
INTERPRET_SPECS ?= --exclude-tags=slow,compiled --exclude-pattern=programs --exclude-pattern=memory \
  $(addprefix spec/,binding data graph/compile_spec.lua io nn/layers_spec.lua ops optim transforms)
COLLECT_SPECS ?= --exclude-tags=slow $(patsubst %,spec/%_spec.lua,binding/modes binding/tensors graph/trace io/dlpack io/t7 \
  ops/tensor_index transforms/reverse)
ROBUST_BUSTED = $(shell command -v busted) --ignore-lua --output=spec/report.lua
COLLECTING = $(UNDER_SANITIZERS) SANITIZED_COLLECT=always luajit

.PHONY: sanitize sanitized sanitize-specs interpreted-specs collected-specs
sanitize: sanitize-specs interpreted-specs collected-specs
sanitized: test-packages
	@+$(call variant,$(SANITIZED),-O1 -g1 $(SANITIZERS) -fno-sanitize-recover=all -fno-omit-frame-pointer)
sanitize-specs: sanitized
	@$(UNDER_SANITIZERS) luajit $(ROBUST_BUSTED) $(SANITIZE_SPECS)
interpreted-specs: sanitized
	@$(UNDER_SANITIZERS) SANITIZED_JIT=off luajit $(ROBUST_BUSTED) $(INTERPRET_SPECS)
collected-specs: sanitized
	@$(COLLECTING) spec/robust/scripts/run_examples.lua
	@$(COLLECTING) $(ROBUST_BUSTED) $(COLLECT_SPECS)

# ---- Long runs.

FUZZ_SECONDS ?= 300
FUZZ_SEED ?= 2
SOAK_SECONDS ?= 1800

.PHONY: fuzz soak test-large
fuzz: sanitized
	@$(UNDER_SANITIZERS) luajit spec/robust/scripts/fuzz.lua $(FUZZ_SECONDS) $(FUZZ_SEED) $(PARSERS)
soak: all-cores
	@cache=$$(mktemp -d) && trap 'rm -r "$$cache"' EXIT && \
	  LUAGRAD_CACHE=$$cache $(LUA) spec/robust/scripts/soak.lua $(SOAK_SECONDS)
test-large: all-cores
	$(LUA) $(ROBUST_BUSTED) spec/robust/large.lua

# ---- Coverage.

COVERED := $(BUILD)/coverage
LINE_HOOK := $(COVERED)/line_hook.so
coverage_PACKAGES = $(test_PACKAGES) libluajit-5.1-dev pkgconf
$(LINE_HOOK): spec/robust/coverage/line_hook.c
	@mkdir -p $(@D)
	$(CC) -O2 -shared -fPIC $(WARNINGS) $$(pkg-config --cflags luajit) -o $@ $<

.PHONY: coverage
coverage: coverage-packages
	@$(MAKE) --no-print-directory --silent $(LINE_HOOK)
	@+$(call variant,$(COVERED),-O1 --coverage)
	@find $(COVERED) -name '*.gcda' -delete -o -name lua_lines -delete
	@-$(call using,$(COVERED)) LUA_INIT='if jit then pcall(require, "line_hook") end' LUAGRAD_LINES=$(abspath $(COVERED))/lua_lines \
	  $(LUA) $(ROBUST_BUSTED) $(ARGS)
	@$(LUA) spec/robust/coverage/report.lua $(COVERED)
