# Installing and packing. LuaRocks runs install-lua with its own folders.
VERSION := $(shell sed -n 's/.*return "\(.*\)".*/\1/p' src/core/version.c)
PREFIX ?= /usr/local
LUADIR ?= $(PREFIX)/share/lua/5.1
LIBDIR ?= $(PREFIX)/lib/lua/5.1
BINDIR ?= $(PREFIX)/bin

# $(call install_files,from,pattern,mode,to) keeps the layout below `from`.
install_files = cd $(1) && find . -type f -name '$(2)' -exec sh -ec \
  'for file; do mkdir -p "$$0/$${file%/*}"; install -m $(3) "$$file" "$$0/$$file"; done' \
  "$(call staged,$(4))" {} +
absolute = $(if $(filter /%,$(firstword $(1))),,$(CURDIR)/)$(1)
staged = $(call absolute,$(DESTDIR)$(1))
# pkg-config splits at spaces that are not escaped.
for_pkg_config = $(subst $() ,\ ,$(call absolute,$(1)))

.PHONY: install install-lua rocks linux-rocks test-install
install-lua: all
	$(call install_files,lua,*.lua,644,$(LUADIR))
	$(call install_files,$(BUILD)/luagrad,*.lua,644,$(LUADIR)/luagrad)
	$(call install_files,$(BUILD)/luagrad,*.$(SO),755,$(LIBDIR)/luagrad)
	$(call install_files,bin,$(COMMAND),755,$(BINDIR))

install: install-lua
	$(call install_files,examples,*,644,$(PREFIX)/share/luagrad/examples)
	$(call install_files,src,luagrad.h,644,$(PREFIX)/include)
	install -d "$(call staged,$(PREFIX))/lib/pkgconfig"
	printf '%s\n' 'includedir=$(call for_pkg_config,$(PREFIX))/include' \
	  'libdir=$(call for_pkg_config,$(LIBDIR))/luagrad' '' 'Name: luagrad' \
	  'Description: Tensors and derivatives of any order' 'Version: $(VERSION)' \
	  'Cflags: -I$${includedir}' 'Libs: -L$${libdir} -Wl,-rpath,$${libdir} -lluagrad' \
	  >"$(call staged,$(PREFIX))/lib/pkgconfig/luagrad.pc"

# The last commit as an archive and a source rock, and a binary rock built from that.
ROCKS := $(BUILD)/rocks
rocks: linux-rocks windows-rocks
linux-rocks:
	rm -rf $(ROCKS) && mkdir -p $(ROCKS)
	git archive --prefix=luagrad-$(VERSION)/ --output=$(ROCKS)/luagrad-$(VERSION).tar.gz HEAD
	zip --quiet --junk-paths $(ROCKS)/luagrad-$(VERSION)-1.src.rock $(ROCKS)/*.tar.gz \
	  rockspec/luagrad-$(VERSION)-1.rockspec
	cd $(ROCKS) && MAKEFLAGS= luarocks --lua-version=5.1 build --deps-mode=none --pack-binary-rock *.src.rock

test_PACKAGES += luarocks lua5.1 pkg-config libluajit-5.1-dev graphviz
install_PACKAGES += $(demo_PACKAGES) luarocks git zip
test-install: install-packages
	@MAKEFLAGS= rockspec/try-installs
