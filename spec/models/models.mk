# Checks against the Python libraries that own the formats, on published models. PYTHON must have
# requirements.txt; without it, they are installed under $(BUILD). GPT2, RESNET and SMOLLM name
# folders to use in place of a download.
MODELS_VENV := $(BUILD)/models-python
MODELS_PYTHON = $(if $(filter command% environment%,$(origin PYTHON)),$(PYTHON),$(MODELS_VENV)/bin/python)
models_PACKAGES = $(test_PACKAGES) python3-venv libonnx-testdata

$(MODELS_VENV)/requirements.txt: spec/models/requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	cp $< $@

.PHONY: test-models
test-models: models-packages
	@$(MAKE) --no-print-directory --silent all-cores
	@$(if $(filter $(MODELS_VENV)/%,$(MODELS_PYTHON)),$(MAKE) --no-print-directory $(MODELS_VENV)/requirements.txt)
	LUA=$(LUA) GPT2="$(GPT2)" RESNET="$(RESNET)" SMOLLM="$(SMOLLM)" \
	  $(MODELS_PYTHON) -m unittest discover -v -s spec/models $(ARGS)
