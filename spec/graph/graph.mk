CUDA_SPECS += spec/graph/control_spec.lua spec/graph/calls_spec.lua
