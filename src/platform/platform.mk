all: $(BUILD)/luagrad/internal/system.lua
$(BUILD)/luagrad/internal/system.lua: $(SYSTEM_LUA)
	@mkdir -p $(@D)
	cp $< $@

# `make lint-platform` fails if anything outside this folder depends on the operating system.
.PHONY: lint-platform
lint-platform: all
	@CC='$(CC)' src/platform/check $(filter-out $(BUILD)/objects/src/platform/%,$(OBJECTS)) \
	  $(CUDA_OBJECTS) $(MPI_OBJECTS)

ifeq ($(filter-out .,$(FILES)),)
lint: lint-platform
endif
