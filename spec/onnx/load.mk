CUDA_SPECS += spec/onnx/load_spec.lua
