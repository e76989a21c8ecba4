# The FFT part: a library of its own, built if pocketfft's header and a C++ compiler are found.
# Debian and Ubuntu ship that header in gemmi-dev. `make POCKETFFT=` leaves the part out.
POCKETFFT ?= $(dir $(firstword $(wildcard $(addsuffix /pocketfft_hdronly.h, \
  /opt/homebrew/include /usr/local/include /usr/include /usr/include/gemmi/third_party))))
FFT_OBJECT := $(BUILD)/objects/src/backend/fft/transform.o
FFT_OPTIMISATION ?= -O2
FFT_PACKAGES := g++ gemmi-dev
demo_PACKAGES += $(FFT_PACKAGES)
repl_PACKAGES += $(FFT_PACKAGES)
test_PACKAGES += $(FFT_PACKAGES)

ifneq ($(and $(POCKETFFT),$(shell command -v $(firstword $(CXX)))),)
all: $(BUILD)/luagrad/libluagrad_fft.$(SO)
$(BUILD)/luagrad/libluagrad_fft.$(SO): $(FFT_OBJECT)
	@mkdir -p $(@D)
	$(CXX) $(LINK_SHARED) $(LDFLAGS) -o $@ $^ $(SYSTEM_LIBS)
# Without CFLAGS, so that the sanitizers' build can share it: pocketfft's templates are slow to build.
# GCC for Arm64 warns inside those templates once they are inlined, in spite of -isystem.
$(FFT_OBJECT): src/backend/fft/transform.cpp src/backend/fft/transform.h
	@mkdir -p $(@D)
	$(CXX) $(FFT_OPTIMISATION) -std=c++11 -fPIC -fvisibility=hidden -ffp-contract=off -Isrc -isystem $(POCKETFFT) \
	  $(WARNINGS) $(if $(IS_CLANG),,-Wno-maybe-uninitialized) -c -o $@ $<
endif
