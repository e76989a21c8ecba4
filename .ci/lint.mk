# `make lint` checks and `make format` rewrites the whole project, or only FILES="a.c some/folder".
FILES ?= .
LISTED = $(wildcard $(shell git ls-files --cached --others --exclude-standard -- $(FILES)))
C_FILES = $(filter %.c %.h %.cu %.cuh %.cpp,$(LISTED))
LUA_FILES = $(filter %.lua,$(LISTED))
PYTHON_FILES = $(filter %.py,$(LISTED))
TIDY_FILES = $(filter $(TIDY_SOURCES) $(SOURCES) $(CPU_KERNELS),$(LISTED))
TIDY_ISA = $(lastword $(ISAS))
TYPE_LOG = $(abspath $(BUILD))/types

# Runs a command on a list of files, unless the list is empty.
on = $(if $(2),@echo $(firstword $(1)); $(1) $(2))

.PHONY: format lint lint-format lint-c lint-lua lint-python lint-types
format:
	$(call on,clang-format -i,$(C_FILES))
	$(call on,stylua,$(LUA_FILES))
	$(call on,ruff format --quiet,$(PYTHON_FILES))

lint: lint-format lint-lua lint-python lint-types lint-c

lint-format:
	$(call on,clang-format --dry-run --Werror,$(C_FILES))
	$(call on,stylua --check,$(LUA_FILES))
	$(call on,ruff format --check,$(PYTHON_FILES))

lint-lua:
	$(call on,luacheck --quiet --no-color,$(LUA_FILES))

lint-python:
	$(call on,ruff check,$(PYTHON_FILES))

# Types cross files, so they are checked only for the whole project.
lint-types: $(if $(filter .,$(FILES)),all)
	$(if $(filter .,$(FILES)),lua-language-server --check=. --checklevel=Warning \
	  --logpath=$(TYPE_LOG) --metapath=$(TYPE_LOG)/meta)

lint-c: $(GENERATED)
	@$(if $(TIDY_FILES),$(MAKE) --no-print-directory $(TIDY_FILES:%=tidy/%))

tidy/kernels/cpu/%: TIDY_FLAGS += -DLG_ISA=$(TIDY_ISA) $(ISA_FLAGS_$(TIDY_ISA))
tidy/%: FORCE
	@echo clang-tidy $*
	@clang-tidy --quiet $* -- $(ENGINE_FLAGS) $(TIDY_FLAGS) -fno-caret-diagnostics -Wno-error \
	  -Wno-unknown-warning-option
