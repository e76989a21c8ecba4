# The REPL's signal handler, and the index of what has help.
INTERRUPT_LIBRARY := $(BUILD)/luagrad/libluagrad_repl.$(SO)
TIDY_SOURCES += $(INTERRUPT_SOURCE)

all: $(INTERRUPT_LIBRARY)
$(INTERRUPT_LIBRARY): $(INTERRUPT_SOURCE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(ENGINE_FLAGS) $(LINK_SHARED) $(LDFLAGS) -o $@ $<

repl_PACKAGES += $(BUILD_PACKAGES) libedit2
test_PACKAGES += libedit2

.PHONY: repl
repl: repl-packages
	@$(MAKE) --no-print-directory --silent all-cores
	@LUAGRAD_LUAJIT=$(LUA) bin/luagrad $(ARGS)

HELP_INDEX := $(BUILD)/luagrad/repl/index.lua
ANNOTATED := $(sort $(shell find lua -name '*.lua')) $(BUILD)/luagrad/internal/elementwise.lua

all: $(HELP_INDEX)
$(HELP_INDEX): src/generate/help.lua $(ANNOTATED)
	@mkdir -p $(@D)
	$(LUA) $< $(ANNOTATED) >$@

# `make format` rewrites the reference too, and `make lint` fails if it is out of date.
.PHONY: reference lint-reference
reference: $(HELP_INDEX)
	@rm -rf docs/reference && mkdir docs/reference
	$(LUA) src/generate/reference.lua docs/reference

lint-reference: $(HELP_INDEX)
	@rm -rf $(BUILD)/reference && mkdir $(BUILD)/reference
	@$(LUA) src/generate/reference.lua $(BUILD)/reference
	@diff -r -q docs/reference $(BUILD)/reference || { echo 'run `make reference`' >&2; exit 1; }

ifeq ($(filter-out .,$(FILES)),)
format: reference
lint: lint-reference
endif
