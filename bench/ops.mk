# `make bench-ops ARGS="'sort|gather' --worst 20"`
.PHONY: bench-ops
bench-ops: all
	$(LUA) bench/ops/checkpoint.lua
	LUA=$(LUA) PYTHONPATH=$(CURDIR)/bench $(PYTHON) bench/ops/compare.py $(ARGS)
