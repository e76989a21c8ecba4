# The program that reads HDF5 files for the engine, beside which it lies.
HDF5_READER := $(BUILD)/luagrad/luagrad-hdf5$(PROGRAM_ENDING)
HDF5_OBJECT := $(BUILD)/objects/src/backend/hdf5/reader.o
TIDY_SOURCES += src/backend/hdf5/reader.c

all: $(HDF5_READER)
$(HDF5_READER): $(HDF5_OBJECT) $(filter $(BUILD)/objects/src/platform/% %/src/core/error.o,$(OBJECTS))
	@mkdir -p $(@D)
	$(CC) $(LINK_PROGRAM) $(LDFLAGS) -o $@ $^ $(ENGINE_LIBS)

.PHONY: install-hdf5
install-lua: install-hdf5
install-hdf5: all
	$(call install_files,$(BUILD)/luagrad,$(notdir $(HDF5_READER)),755,$(LIBDIR)/luagrad)

-include $(HDF5_OBJECT:.o=.d)
