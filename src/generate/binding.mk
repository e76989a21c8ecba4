# The parts of the Lua package that are written from luagrad.h and the elementwise table.
BINDING := $(foreach module,cdef engine elementwise,$(BUILD)/luagrad/internal/$(module).lua)
all: $(BINDING)

$(BUILD)/luagrad/internal/cdef.lua $(BUILD)/luagrad/internal/engine.lua: INPUT := src/luagrad.h
$(BUILD)/luagrad/internal/elementwise.lua: INPUT := kernels/elementwise.def

$(BINDING): $(BUILD)/luagrad/internal/%.lua: src/generate/%.lua src/luagrad.h kernels/elementwise.def
	@mkdir -p $(@D)
	$(LUA) $< <$(INPUT) >$@
