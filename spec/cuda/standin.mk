# `make standin` builds the host stand-in for NVIDIA's libraries; see docs/cuda.md.
STANDIN := $(abspath $(BUILD))/standin
STANDIN_SOURCES := $(wildcard spec/cuda/standin/*.c)
STANDIN_OBJECTS := $(STANDIN_SOURCES:%.c=$(BUILD)/objects/%.o) $(STANDIN)/builtins.o
SANITIZE := -fsanitize=address,alignment -fsanitize-undefined-trap-on-error
KERNEL_FLAGS := -std=c++17 -fPIC -g1 $(SANITIZE) -ffp-contract=off -fno-strict-aliasing \
  -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-gnu-unique -nostdinc++ --param asan-use-after-return=0 \
  -I$(CURDIR)/kernels -I$(CURDIR)/spec/cuda/standin
# It takes every library's name, so that one which it does not fake counts as missing.
STANDIN_NAMES := libnvrtc.so.13 libcublas.so.12 libcublas.so.13 libcublasLt.so.12 \
  libcublasLt.so.13 libcusolver.so.11 libcusolver.so.12 libcudnn.so.9 libnccl.so.2 \
  libcufft.so.11 libcufft.so.12

ifneq ($(HAS_CUDA),)
.PHONY: standin
standin: all $(STANDIN)/lib/libcuda.so.1 $(STANDIN)/lib/libnvrtc.so.12 $(STANDIN)/compile

$(STANDIN)/lib/libcuda.so.1: $(STANDIN_OBJECTS)
	@mkdir -p $(@D)
	$(CC) -shared $(SANITIZE) -Wl,-soname,$(@F),-z,nodelete -o $@ $^ -lm -ldl -pthread
	for name in $(STANDIN_NAMES); do ln -sf $(@F) $(@D)/$$name; done
	ln -sf "$$($(CC) -print-file-name=libasan.so)" $(@D)/libasan.so
$(STANDIN)/lib/libnvrtc.so.12: spec/cuda/standin/nvrtc_12.inc | $(STANDIN)/lib/libcuda.so.1
	rm -f $@
	$(CC) -shared -fPIC $(CUDA_FLAGS) -o $@ -x c $< -x none -Wl,--no-as-needed $|
$(BUILD)/objects/spec/cuda/%.o: ENGINE_FLAGS += $(CUDA_FLAGS) $(SANITIZE) -fno-strict-aliasing
$(BUILD)/objects/spec/cuda/standin/threads.o: SANITIZE :=

PRECOMPILED := spec/cuda/standin/builtins.cuh spec/cuda/standin/standin.h $(PRELUDE) \
  $(addprefix kernels/cuda/,prelude.cuh elements.cuh teams.cuh shared.h)
$(STANDIN)/builtins.o: $(PRECOMPILED)
	@mkdir -p $(@D)
	$(CXX) $(KERNEL_FLAGS) -O1 -DSTANDIN_PREFIX= -x c++ -c -o $@ $<

# The shell function by which the stand-in's NVRTC builds a kernel.
$(STANDIN)/compile: $(PRECOMPILED) spec/cuda/standin.mk
	@mkdir -p $(@D)
	rm -rf $(@D)/built $(@D)/cache
	$(CXX) $(KERNEL_FLAGS) -x c++-header -o $(@D)/builtins.gch $<
	echo 'build() { to="$$STANDIN_HOME/built/$$1"; \
	  CCACHE_DISABLE=1 $(CXX) $(KERNEL_FLAGS) -pipe -Winvalid-pch -include "$$STANDIN_HOME/builtins" \
	    -x c++ -c -o "$$to.$$$$.o" "$$STANDIN_HOME/used/$$1.cu" && \
	  $(LD) -shared -Bsymbolic --eh-frame-hdr -o "$$to.$$$$" "$$to.$$$$.o" && rm "$$to.$$$$.o" && mv "$$to.$$$$" "$$to.so"; }' >$@

TIDY_SOURCES += $(STANDIN_SOURCES)
-include $(STANDIN_OBJECTS:.o=.d)
endif
