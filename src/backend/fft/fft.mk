# The FFT part: a library of its own, built if pocketfft's header and a C++ compiler are found.
# Debian and Ubuntu ship that header in gemmi-dev. `make POCKETFFT=` leaves the part out.
POCKETFFT ?= $(dir $(firstword $(wildcard $(addsuffix /pocketfft_hdronly.h, \
  /usr/local/include /usr/include /usr/include/gemmi/third_party))))
FFT_PACKAGES := g++ gemmi-dev
test_PACKAGES += $(FFT_PACKAGES)

ifneq ($(and $(POCKETFFT),$(shell command -v $(CXX))),)
all: $(BUILD)/luagrad/libluagrad_fft.so
$(BUILD)/luagrad/libluagrad_fft.so: $(BUILD)/objects/src/backend/fft/transform.o
	@mkdir -p $(@D)
	$(CXX) -shared $(LDFLAGS) -Wl,-z,nodelete,-Bsymbolic -o $@ $^ -pthread
# Without CFLAGS: debugging or sanitising pocketfft's templates would double the time of the build.
$(BUILD)/objects/src/backend/fft/transform.o: src/backend/fft/transform.cpp src/backend/fft/transform.h
	@mkdir -p $(@D)
	$(CXX) -O2 -std=c++11 -fPIC -fvisibility=hidden -ffp-contract=off -Isrc -isystem $(POCKETFFT) \
	  $(WARNINGS) -c -o $@ $<
endif
