# Building for Windows on Linux, with MinGW-w64.
WINDOWS ?= $(BUILD)/windows
WINDOWS_SETTINGS ?= CFLAGS=-O2
TOOLS_OPTIMISATION ?= -O1
# Only the variant with POSIX threads has the std::mutex that pocketfft needs.
MINGW := CC=x86_64-w64-mingw32-gcc-posix CXX=x86_64-w64-mingw32-g++-posix
WINDOWS_PACKAGES := gcc libc6-dev luajit gcc-mingw-w64-x86-64-posix libz-mingw-w64 xz-utils
WINDOWS_ROCK_PACKAGES := $(WINDOWS_PACKAGES) g++-mingw-w64-x86-64-posix gemmi-dev zip unzip \
  luarocks

.PHONY: windows
windows:
	@$(MAKE) --no-print-directory BUILD=$(WINDOWS) $(MINGW) $(WINDOWS_SETTINGS) all-cores

$(WINDOWS)/tools/luajit $(WINDOWS)/tools/libraries: rockspec/windows-tools
	$< $(@D) $(@F) $(TOOLS_OPTIMISATION) && touch $@
$(WINDOWS)/tools/libraries: | $(WINDOWS)/tools/luajit

# One folder of modules and DLLs, with what a checkpoint needs, for a program to carry.
$(WINDOWS)/luagrad.zip: CARRIED = $(abspath $(WINDOWS))/carried
$(WINDOWS)/luagrad.zip: windows $(WINDOWS)/tools/luajit
	@rm -rf $@ $(CARRIED)
	cp $(WINDOWS)/tools/bin/cjson.dll $(WINDOWS)/tools/bin/zlib1.dll $(WINDOWS)/luagrad
	@$(MAKE) --no-print-directory --silent BUILD=$(WINDOWS) $(MINGW) $(WINDOWS_SETTINGS) install-lua \
	  LUADIR=$(CARRIED) LIBDIR=$(CARRIED) BINDIR=$(CARRIED)/bin
	cp -r LICENSE $(WINDOWS)/tools/licences $(CARRIED)/luagrad
	cd $(CARRIED) && zip --quiet --recurse-paths $(abspath $@) luagrad bin

# LuaRocks finds the build finished, and takes it for its own system's. It needs a tree of its own,
# since its `make --pack-binary-rock` would install into the system's.
windows_luarocks = env MAKEFLAGS= LUAROCKS_CONFIG=$(abspath $(WINDOWS))/luarocks.lua \
  BUILD=$(WINDOWS) $(MINGW) luarocks --lua-version=5.1 --tree $(abspath $(WINDOWS))/tree
$(WINDOWS)/rock: $(WINDOWS)/luagrad.zip
	@rm -rf $@ $(WINDOWS)/tree && mkdir $@
	echo 'arch, lib_extension = "mingw32-x86_64", "dll"' >$(WINDOWS)/luarocks.lua
	$(windows_luarocks) make --deps-mode=none rockspec/luagrad-$(VERSION)-1.rockspec $(MINGW) >/dev/null
	cd $@ && $(windows_luarocks) pack luagrad
	test -f $@/luagrad-$(VERSION)-1.mingw32-x86_64.rock

# From the archive of the last commit, as the other rocks are.
.PHONY: windows-rocks
windows-rocks_PACKAGES += $(WINDOWS_ROCK_PACKAGES)
windows-rocks: UNPACKED = $(ROCKS)/luagrad-$(VERSION)
windows-rocks: windows-rocks-packages linux-rocks
	tar -xf $(UNPACKED).tar.gz -C $(ROCKS)
	$(MAKE) --no-print-directory -C $(UNPACKED) WINDOWS=build/windows build/windows/rock
	mv $(UNPACKED)/build/windows/rock/*.rock $(ROCKS)
	mv $(UNPACKED)/build/windows/luagrad.zip $(UNPACKED)-windows.zip
	rm -rf $(UNPACKED)
