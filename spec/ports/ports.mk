# Windows and macOS, from Linux. docs/testing.md describes each target.
cross_make = $(MAKE) --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j$(CORES))
# For a check that has to be quick.
UNOPTIMISED := CFLAGS=-O0 KERNEL_OPTIMISATION= ISAS=baseline POCKETFFT= CUDA_HOME=

# ---- Windows

ports_PACKAGES += $(WINDOWS_PACKAGES) wine wine64 lua-busted python3-venv
windows_PACKAGES += $(WINDOWS_ROCK_PACKAGES) wine wine64 lua-busted cmake libz-mingw-w64-dev \
  expect dataset-fashion-mnist

# $(call under_wine,folder) starts a command that runs that build, with the tools that are in it.
under_wine = WINDOWS_BUILD=$(abspath $(1)) spec/ports/under-wine

.PHONY: test-windows test-windows-quickly
test-windows: windows-packages
	@$(cross_make) $(WINDOWS)/tools/libraries $(WINDOWS)/rock
	$(call under_wine,$(WINDOWS)) spec/ports/run.lua $(ARGS)
	$(if $(ARGS),,WINDOWS_BUILD=$(abspath $(WINDOWS)) spec/ports/try-zip)

QUICK_WINDOWS := $(BUILD)/windows-quick
test-windows-quickly:
	@$(cross_make) WINDOWS=$(QUICK_WINDOWS) WINDOWS_SETTINGS="$(UNOPTIMISED)" TOOLS_OPTIMISATION=-O0 \
	  $(QUICK_WINDOWS)/tools/luajit windows
	$(call under_wine,$(QUICK_WINDOWS)) spec/ports/run.lua spec/ports/system_spec.lua

# ---- macOS. zig has Clang, Apple's headers and a linker for its libraries.

ZIG_FOLDER ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/luagrad-tools/zig
ZIG := $(ZIG_FOLDER)/ziglang/zig
$(ZIG):
	python3 -m venv $(ZIG_FOLDER)/python
	$(ZIG_FOLDER)/python/bin/pip install --quiet --no-compile --target $(ZIG_FOLDER) ziglang==0.13.0

MACOS_SETTINGS ?=
.PHONY: check-macos
check-macos: check-macos-aarch64 check-macos-x86_64
check-macos-%: FOLDER = $(BUILD)/macos-$*
check-macos-%: ZIG_TARGET = -target $*-macos -fno-sanitize=undefined
check-macos-%: $(ZIG) FORCE
	@mkdir -p $(FOLDER)
	@$(ZIG) cc $(ZIG_TARGET) -w -c -o $(FOLDER)/apple.o spec/ports/apple.c
	@$(ZIG) ar rcs $(FOLDER)/libiconv.a $(FOLDER)/apple.o
	@$(cross_make) BUILD=$(FOLDER) PLATFORM=macos TARGET=$*-macos CC="$(ZIG) cc $(ZIG_TARGET)" \
	  CXX="$(ZIG) c++ $(ZIG_TARGET)" LDFLAGS=-L$(FOLDER) $(MACOS_SETTINGS) all
	@echo "macOS on $*: compiled and linked, not run"

.PHONY: test-ports
test-ports: ports-packages
	@$(cross_make) MACOS_SETTINGS="$(UNOPTIMISED)" test-windows-quickly check-macos
