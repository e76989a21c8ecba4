all: $(BUILD)/luagrad/internal/files_cdef.lua
$(BUILD)/luagrad/internal/files_cdef.lua: src/files/files.h src/files/decoding.h src/files/messages.h \
  src/files/workers.h src/tokenizer/tokenizer.h src/generate/cdef.lua
	@mkdir -p $(@D)
	cat $(filter %.h,$^) | $(LUA) src/generate/cdef.lua >$@
