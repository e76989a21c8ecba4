# Unlike the libraries' own packages, these have the same names in every release.
test_PACKAGES += libzip-dev libpng-dev libturbojpeg0 hdf5-tools
CUDA_SPECS += spec/io/safetensors_spec.lua spec/io/t7_spec.lua spec/io/pytorch_spec.lua spec/io/dlpack_spec.lua
