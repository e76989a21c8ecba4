# Real hosts, each unpacked into the build folder. `make test` needs only nginx, for
# spec/robust/nginx_spec.lua. `make test-hosts` runs examples/hosts in them all.
HOSTS := $(BUILD)/hosts
export LUAGRAD_HOSTS := $(abspath $(HOSTS))
UNPACK_nginx := nginx libnginx-mod-http-lua libnginx-mod-http-ndk lua-resty-core lua-resty-lrucache
UNPACK_love := love
UNPACK_neovim := neovim neovim-runtime
UNPACK_tarantool := tarantool

test_PACKAGES += curl
hosts_PACKAGES = $(BUILD_PACKAGES) lua-busted curl libpng16-16 libturbojpeg0 zip

ifneq ($(PACKAGES),installed)
test: $(HOSTS)/nginx/unpacked
endif
$(HOSTS)/%/unpacked: spec/hosts/unpack | $(if $(filter test-hosts,$(MAKECMDGOALS)),hosts,test)-packages
	$< $(@D) $(UNPACK_$*) && touch $@

.PHONY: test-hosts
test-hosts: hosts-packages $(foreach host,nginx love neovim tarantool,$(HOSTS)/$(host)/unpacked)
	@$(MAKE) --no-print-directory --silent all-cores
	busted --lua=$(LUA) --output=spec/report.lua --pattern=_host $(or $(ARGS),spec/hosts)
