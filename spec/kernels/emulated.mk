# `make test-emulated` runs the AVX-512 kernels, with VNNI and BF16, on a processor that has AVX2.
EMULATED := $(BUILD)/emulated
EMULATED_SPECS ?= --exclude-tags=slow $(addprefix spec/,kernels/cpu nn ops graph/epilogues_spec.lua training/autocast_spec.lua)

.PHONY: test-emulated
test-emulated: test-packages
	@$(MAKE) --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc)) \
	  BUILD=$(EMULATED) ISAS=avx512 HAS_CUDA= MPICC= ISA_FLAGS_avx512="$(ISA_FLAGS_avx2)" \
	  KERNEL_OPTIMISATION="-O1 -Wno-psabi -Ispec/kernels/emulated" \
	  CFLAGS="-O1 '-D__builtin_cpu_supports(feature)=1'" all
	$(call using,$(EMULATED)) busted --lua=$(LUA) --output=spec/report.lua $(or $(ARGS),$(EMULATED_SPECS))
