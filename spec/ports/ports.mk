# Windows and macOS, from Linux. docs/testing.md describes each target.
# A line with cross_make starts with +, to share the jobs of the make that runs it.
cross_make = $(MAKE) --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j$(CORES))
# For a check that has to be quick.
UNOPTIMISED := CFLAGS=-O0 KERNEL_OPTIMISATION= ISAS=baseline POCKETFFT= CUDA_HOME=

# ---- Windows

ports_PACKAGES += $(WINDOWS_PACKAGES) $(macos_PACKAGES) $(ARM_PACKAGES) wine wine64
windows_PACKAGES += $(WINDOWS_ROCK_PACKAGES) wine wine64 lua-busted cmake libz-mingw-w64-dev \
  python3-pip expect dataset-fashion-mnist

# $(call under_wine,folder) starts a command that runs that build, with the tools that are in it.
under_wine = WINDOWS_BUILD=$(abspath $(1)) spec/ports/under-wine

.PHONY: test-windows test-windows-quickly
test-windows: windows-packages
	+@$(cross_make) $(WINDOWS)/tools/libraries $(WINDOWS)/rock
	$(call under_wine,$(WINDOWS)) spec/ports/run.lua $(or $(ARGS),spec/ports)
	+@$(if $(ARGS),,$(cross_make) --keep-going --output-sync=target $(WINE_RUNS))

# Each folder has a process of its own, so that a crash ends no other. spec/ports has set Wine up.
WINE_SPECS = $(filter-out spec/ports,$(shell find spec -name '*_spec.lua' | cut -d/ -f1,2 | sort -u))
WINE_RUNS = $(WINE_SPECS:%=under-wine/%) zip-under-wine
under-wine/%: FORCE
	$(call under_wine,$(WINDOWS)) spec/ports/run.lua $*
zip-under-wine: FORCE
	WINDOWS_BUILD=$(abspath $(WINDOWS)) spec/ports/try-zip

QUICK_WINDOWS := $(BUILD)/windows-quick
test-windows-quickly:
	+@$(cross_make) WINDOWS=$(QUICK_WINDOWS) WINDOWS_SETTINGS="$(UNOPTIMISED)" TOOLS_OPTIMISATION=-O0 \
	  $(QUICK_WINDOWS)/tools/luajit windows
	$(call under_wine,$(QUICK_WINDOWS)) spec/ports/run.lua spec/ports/system_spec.lua

# ---- macOS. zig has Clang, Apple's headers and a linker for its libraries.

macos_PACKAGES += gcc libc6-dev luajit gemmi-dev python3-venv
ZIG_FOLDER ?= $(abspath $(BUILD))/zig
ZIG := $(ZIG_FOLDER)/ziglang/zig
# It is moved into place last, so that an interrupted install is not taken for a whole one.
$(ZIG): | macos-packages
	rm -rf $(ZIG_FOLDER) && python3 -m venv $(ZIG_FOLDER)/python
	$(ZIG_FOLDER)/python/bin/pip install --quiet --disable-pip-version-check --no-compile \
	  --target $(ZIG_FOLDER)/draft ziglang==0.13.0
	mv $(ZIG_FOLDER)/draft/ziglang $(@D)

MACOS_SETTINGS ?=
.PHONY: check-macos
check-macos: check-macos-aarch64 check-macos-x86_64
check-macos-%: FOLDER = $(BUILD)/macos-$*
check-macos-%: ZIG_TARGET = -target $*-macos -fno-sanitize=undefined
check-macos-%: export ZIG_GLOBAL_CACHE_DIR = $(abspath $(FOLDER))/cache
check-macos-%: export ZIG_LOCAL_CACHE_DIR = $(abspath $(FOLDER))/cache
check-macos-%: $(ZIG) FORCE
	@mkdir -p $(FOLDER)
	@$(ZIG) cc $(ZIG_TARGET) -w -c -o $(FOLDER)/apple.o spec/ports/apple.c
	@$(ZIG) ar rcs $(FOLDER)/libiconv.a $(FOLDER)/apple.o
	+@$(cross_make) BUILD=$(FOLDER) PLATFORM=macos TARGET=$*-macos CC="$(ZIG) cc $(ZIG_TARGET)" \
	  CXX="$(ZIG) c++ $(ZIG_TARGET)" LDFLAGS=-L$(FOLDER) $(MACOS_SETTINGS) \
	  $(if $(filter aarch64,$*),ISAS=neon) all
	@echo "macOS on $*: compiled and linked, not run"

.PHONY: test-ports
test-ports: ports-packages
	+@$(cross_make) MACOS_SETTINGS="$(UNOPTIMISED)" test-windows-quickly test-arm-quickly check-macos
