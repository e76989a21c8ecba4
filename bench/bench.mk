# `make bench ARGS="mlp --sides eager,torch"`. PYTHON is one that has the peers installed.
PYTHON ?= python3
TIDY_SOURCES += bench/limits.c

.PHONY: bench
bench: all-cores $(BUILD)/limits
	LUA=$(LUA) $(PYTHON) bench/run.py --limits $(abspath $(BUILD)/limits) $(ARGS)
	$(if $(ARGS),,$(LUA) bench/guards.lua)
	$(if $(ARGS),,$(LUA) bench/compiled_model.lua)
	$(if $(ARGS),,$(MAKE) --no-print-directory bench-sizes)
	$(if $(ARGS),,$(MAKE) --no-print-directory bench-loading)

$(BUILD)/limits: bench/limits.c
	@mkdir -p $(@D)
	$(CC) -O3 -march=native -fopenmp $(WARNINGS) -o $@ $< -lm

.PHONY: bench-guards bench-sizes bench-conditions bench-blas bench-csv bench-loading bench-publish
bench-conditions: all-cores
	LUA=$(LUA) $(PYTHON) bench/conditions.py $(ARGS)

bench-guards: all-cores
	$(LUA) bench/guards.lua

bench-sizes: all-cores
	rm -rf $(BUILD)/empty-cache && mkdir $(BUILD)/empty-cache
	LUAGRAD_CACHE=$(abspath $(BUILD))/empty-cache $(LUA) bench/sizes.lua

bench-blas: all-cores
	$(LUA) bench/blas.lua

bench-csv: all-cores
	LUA=$(LUA) $(PYTHON) bench/read_csv.py $(ARGS)

bench-loading: all-cores
	LUA=$(LUA) $(PYTHON) bench/loading.py $(ARGS)

.PHONY: bench-onnx
bench-onnx: all-cores
	LUA=$(LUA) $(PYTHON) bench/onnx_models.py $(ARGS)

# Rewrites the tables and the chart of docs/performance.md.
bench-publish:
	$(MAKE) bench ARGS="--json $(BUILD)/bench.json"
	$(PYTHON) bench/publish.py $(BUILD)/bench.json
