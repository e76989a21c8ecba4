# Kernel sources are built into the libraries, as the rows of a table of lg_source.
define EMBED
	@mkdir -p $(@D)
	@for file in $^; do \
	  echo "{\"$${file#kernels/}\", \"\""; \
	  od -An -v -tx1 $$file | sed 's/ *$$//; s/  */\\x/g; s/.*/"&"/'; \
	  echo "},"; \
	done >$@
endef

PRELUDE := $(wildcard kernels/*.h kernels/*.def kernels/scalar/*.h)
GENERATED += $(BUILD)/generated/prelude_sources.def
$(BUILD)/generated/prelude_sources.def: $(PRELUDE)
	$(EMBED)
