CUDA_SPECS += spec/training/reference_spec.lua spec/training/resuming_spec.lua
