CUDA_SPECS += spec/training/reference_spec.lua
