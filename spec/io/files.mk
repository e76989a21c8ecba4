test_PACKAGES += libjansson4 libzip-dev libpng-dev libturbojpeg0
CUDA_SPECS += spec/io/safetensors_spec.lua spec/io/t7_spec.lua spec/io/dlpack_spec.lua
