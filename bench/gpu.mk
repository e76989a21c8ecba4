# `make bench-gpu ARGS="gpt2 --sides compiled,torch.compile"`; see docs/cuda.md.
.PHONY: bench-gpu
bench-gpu: gpu-present
	LUA=$(LUA) $(PYTHON) bench/gpu.py $(ARGS)
