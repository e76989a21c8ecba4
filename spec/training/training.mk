CUDA_SPECS += spec/training/reference_spec.lua spec/training/resuming_spec.lua \
  spec/ops/peaks_spec.lua spec/ops/tensor_index_spec.lua
