# Generated code is built with the same options for each instruction set as the library's kernels.
$(BUILD)/objects/src/backend/cpu/targets.o: ENGINE_FLAGS += \
  -DLG_AVX2_FLAGS='"$(ISA_FLAGS_avx2)"' -DLG_AVX512_FLAGS='"$(ISA_FLAGS_avx512)"'
TIDY_FLAGS += -DLG_AVX2_FLAGS='""' -DLG_AVX512_FLAGS='""'
