# `make bench ARGS="mlp --sides eager,torch"`. PYTHON is one that has the peers installed.
PYTHON ?= python3
TIDY_SOURCES += bench/limits.c

.PHONY: bench
bench: all-cores $(BUILD)/limits
	LUA=$(LUA) $(PYTHON) bench/run.py --limits $(abspath $(BUILD)/limits) $(ARGS)

$(BUILD)/limits: bench/limits.c
	@mkdir -p $(@D)
	$(CC) -O3 -march=native -fopenmp $(WARNINGS) -o $@ $< -lm
