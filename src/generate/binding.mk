# The parts of the Lua package that are written from the headers and the tables.
HEADERS := src/luagrad.h src/binding.h src/complex_numbers.h src/inspect.h src/hooks.h src/sparse.h \
  src/shipping.h
OTHER_HEADERS := src/platform/platform.h src/backend/hdf5/messages.h
BINDING := $(foreach module,cdef dtypes engine elementwise,$(BUILD)/luagrad/internal/$(module).lua)
all: $(BINDING)

$(BUILD)/luagrad/internal/cdef.lua: $(OTHER_HEADERS)
$(BUILD)/luagrad/internal/cdef.lua: INPUT := $(HEADERS) $(OTHER_HEADERS)
$(BUILD)/luagrad/internal/dtypes.lua: kernels/dtypes.def
$(BUILD)/luagrad/internal/dtypes.lua: INPUT := kernels/dtypes.def
$(BUILD)/luagrad/internal/engine.lua: INPUT := $(HEADERS)
$(BUILD)/luagrad/internal/elementwise.lua: INPUT := kernels/elementwise.def

$(BINDING): $(BUILD)/luagrad/internal/%.lua: src/generate/%.lua $(HEADERS) kernels/elementwise.def
	@mkdir -p $(@D)
	cat $(INPUT) | $(LUA) $< >$@

# The folder is a prerequisite so that a removed file counts as a change.
all: $(BUILD)/luagrad/internal/lazy_ops.lua
$(BUILD)/luagrad/internal/lazy_ops.lua: src/generate/lazy.lua lua/luagrad/ops/lazy \
  $(wildcard lua/luagrad/ops/lazy/*.lua)
	@mkdir -p $(@D)
	$(LUA) $(filter %.lua,$^) >$@
