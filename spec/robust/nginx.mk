# nginx_spec.lua runs a real nginx, which is unpacked into the build folder.
test_PACKAGES += curl
NGINX := $(BUILD)/nginx
export LUAGRAD_NGINX := $(abspath $(NGINX))

ifneq ($(PACKAGES),installed)
test: $(NGINX)/unpacked
endif
$(NGINX)/unpacked: spec/robust/nginx/unpack | test-packages
	$< $(@D) && touch $@
