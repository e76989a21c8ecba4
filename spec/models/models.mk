# Checks against Python's libraries, on published models. PYTHON needs torch, transformers, timm,
# safetensors and matplotlib. GPT2 and RESNET name folders to use in place of a download.
PYTHON ?= python3
test_PACKAGES += libpcre2-8-0

.PHONY: test-models
test-models: test-packages
	@$(MAKE) --no-print-directory --silent all-cores
	LUA=$(LUA) GPT2="$(GPT2)" RESNET="$(RESNET)" $(PYTHON) -m unittest discover -v -s spec/models $(ARGS)
