# Cross-builds for Arm64, and runs under qemu. docs/testing.md describes each target.
ARM := $(BUILD)/arm
QUICK_ARM := $(BUILD)/arm-quick
ARM_PACKAGES = $(BUILD_PACKAGES) lua-busted gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
arm_PACKAGES = $(ARM_PACKAGES) $(test_PACKAGES) g++-aarch64-linux-gnu
# The models of older releases take every Neoverse for a Cortex-A57.
LLVM ?= 19
arm-loops_PACKAGES = $(ARM_PACKAGES) llvm-$(LLVM)

# The Arm64 packages, which are unpacked and not installed.
ARM_ROOT_PACKAGES := luajit libgomp1 lua-cjson lua-filesystem lua-system lua-term zlib1g
$(ARM)/root/unpacked: ARM_ROOT_PACKAGES += libstdc++6 libopenblas0 libedit2 libzip-dev libpng-dev \
  libturbojpeg0 libonig5 libutf8proc-dev hdf5-tools
$(ARM)/root/unpacked $(QUICK_ARM)/root/unpacked: spec/arm/unpack
	@rm -rf $(@D) && $< $(@D) $(ARM_ROOT_PACKAGES) && touch $@

# $(call for_arm,folder) starts a make that builds there.
for_arm = $(cross_make) BUILD=$(1) CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ CUDA_HOME= MPICC= \
  PROGRAM_ENDING=.arm64
$(ARM)/luagrad/luagrad-hdf5 $(QUICK_ARM)/luagrad/luagrad-hdf5: spec/arm/emulate
	@install -D $< $@

# A processor with the dot-product and BF16 instructions, and one with neither.
NEW_ARM := max,sve=off,sme=off,pauth=off
OLD_ARM := cortex-a72
# $(call on_arm,folder,processor) starts busted there.
on_arm = $(call using,$(1)) PATH="$(CURDIR)/spec/arm/bin:$$PATH" CC= QEMU_CPU=$(2) \
  QEMU_LD_PREFIX=$(abspath $(1))/root luajit $(ROBUST_BUSTED) --output=spec/arm/skips.lua

# Each file runs in a process of its own, so that they share the cores.
specs_in = $(sort $(shell find $(1) -name '*_spec.lua'))
NEW_ARM_SPECS = $(if $(ARGS),$(call specs_in,$(ARGS)),spec/arm/features.lua $(call specs_in,spec))
# Those of the kernels that ask which instructions there are.
OLD_ARM_SPECS = $(filter %/halves_spec.lua %/matmul_spec.lua %/quantize_spec.lua %/autocast_spec.lua,$(NEW_ARM_SPECS))
on-new-arm/%: FORCE
	@$(call on_arm,$(ARM),$(NEW_ARM)) $*
on-old-arm/%: FORCE
	@$(call on_arm,$(ARM),$(OLD_ARM)) $*

.PHONY: test-arm test-arm-quickly arm-loops
test-arm: arm-packages $(ARM)/root/unpacked $(ARM)/luagrad/luagrad-hdf5
	@+$(call for_arm,$(ARM)) all $(TEST_LIBRARIES:$(BUILD)/%=$(ARM)/%)
	@+OMP_WAIT_POLICY=passive $(cross_make) --keep-going --output-sync=target \
	  $(OLD_ARM_SPECS:%=on-old-arm/%) $(NEW_ARM_SPECS:%=on-new-arm/%)

test-arm-quickly: $(QUICK_ARM)/root/unpacked $(QUICK_ARM)/luagrad/luagrad-hdf5
	@+$(call for_arm,$(QUICK_ARM)) CFLAGS=-O0 KERNEL_OPTIMISATION= POCKETFFT= all
	@$(call on_arm,$(QUICK_ARM),$(NEW_ARM)) spec/arm/features.lua spec/ports/system_spec.lua

arm-loops: arm-loops-packages
	@+$(call for_arm,$(ARM)) $(patsubst %,$(ARM)/objects/neon/kernels/cpu/%.o,gemm quantized)
	@$(LUA) spec/arm/loops.lua $(LLVM) $(ARM)/objects/neon/kernels/cpu
