all: $(BUILD)/luagrad/internal/files_cdef.lua
$(BUILD)/luagrad/internal/files_cdef.lua: src/files/files.h src/generate/cdef.lua
	@mkdir -p $(@D)
	$(LUA) src/generate/cdef.lua <$< >$@
