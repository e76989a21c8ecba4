# `make bench-distributed ARGS="--ranks 4"` needs Open MPI, and a PYTHON that has PyTorch.
.PHONY: bench-distributed
bench-distributed: all-cores
	LUA=$(LUA) $(PYTHON) bench/distributed/compare.py $(ARGS)
