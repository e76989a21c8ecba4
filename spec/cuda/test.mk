# `make test-kernels` needs no GPU, and `make test-gpu` needs one. Both run CUDA_SPECS on "cuda".
CUDA_SPECS += spec/cuda spec/nn/layout_spec.lua spec/nn/masks_spec.lua spec/robust/edges/range_spec.lua
CUDA_SPECS += spec/nn/attention_spec.lua spec/nn/quantize_spec.lua
# Of each kernel file's builds, how many the real NVRTC compiles. Empty for all.
NVRTC_BUILDS ?= 12
CUDA_BUSTED = busted --lua=$(LUA) --output=spec/report.lua
ON_STANDIN = STANDIN_HOME=$(STANDIN) spec/cuda/on-standin
export CUDA_HOST_CHECK := $(abspath $(BUILD))/cuda_host_check

.PHONY: test-kernels test-gpu gpu-present standin-fresh standin-forwards standin-backwards standin-desktop standin-ops nvrtc-check
ifeq ($(HAS_CUDA),)
test-kernels:
	@echo "SKIPPED $@: no CUDA 12 or 13 toolkit was found. Set CUDA_HOME to use one."
test-gpu:
	@echo "$@ needs a CUDA 12 or 13 toolkit. Set CUDA_HOME to its folder." >&2; exit 1
else
ifeq ($(findstring x86_64,$(shell $(CC) -dumpmachine)),)
test-kernels:
	@echo "SKIPPED $@: the stand-in switches stacks in x86-64 assembly."
else
kernels_PACKAGES = $(test_PACKAGES) g++
test-kernels: kernels-packages
	@$(MAKE) --no-print-directory --silent --output-sync=target --keep-going \
	  $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc)) nvrtc-check
endif

# A GPU host may have only the build, and no packages to install.
test-gpu: gpu-present
	@$(MAKE) --no-print-directory --silent $(CUDA_HOST_CHECK)
	@LUA=$(LUA) BUILD=$(BUILD) PATH="$$PATH:$(CUDA_HOME)/bin" spec/cuda/test-gpu $(CUDA_SPECS)
endif

gpu-present: all-cores
	@$(LUA) -e 'found, why = pcall(require("luagrad").cuda.synchronize)' \
	  -e 'if not found then io.stderr:write("A GPU is needed: ", why:match("synchronize: (.*)") or why, "\n") os.exit(1) end'

standin-fresh: standin $(CUDA_HOST_CHECK)
	rm -rf $(STANDIN)/used $(STANDIN)/cache
standin-forwards: standin-fresh
	$(ON_STANDIN) $(CUDA_BUSTED) $(CUDA_SPECS)
# Without the memory cache, AddressSanitizer sees each tensor's exact bounds.
standin-backwards: standin-forwards
	STANDIN_BACKWARDS=1 STANDIN_CUDNN=1 LUAGRAD_CUDA_NO_CACHING=1 $(ON_STANDIN) $(CUDA_BUSTED) --exclude-tags=once $(CUDA_SPECS)
standin-ops: standin-fresh
	LUAGRAD_CUDA_NO_CACHING=1 $(ON_STANDIN) $(CUDA_BUSTED) --tags=device spec/ops
# The paths for a card with less shared memory, and slow float64.
standin-desktop: standin-fresh
	STANDIN_CARD=small-desktop $(ON_STANDIN) $(CUDA_BUSTED) --tags=desktop spec/cuda
# It comes last, since it reads the sources that every run leaves.
nvrtc-check: standin-ops standin-backwards standin-desktop
	LD_LIBRARY_PATH="$(CUDA_HOME)/lib64:$$LD_LIBRARY_PATH" \
	  $(LUA) spec/cuda/nvrtc_check.lua nvrtc $(STANDIN)/used $(NVRTC_BUILDS)

TIDY_SOURCES += spec/cuda/host_check.c
$(CUDA_HOST_CHECK): spec/cuda/host_check.c $(LIBRARY)
	$(CC) $(CFLAGS) $(ENGINE_FLAGS) -o $@ $^ -Wl,-rpath,'$$ORIGIN/luagrad'
