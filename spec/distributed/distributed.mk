test_PACKAGES += libopenmpi-dev openmpi-bin
CUDA_SPECS += spec/distributed/nccl_spec.lua

# The jobs that need 13 GB of memory, or root, and so are not part of `make test`.
.PHONY: test-huge-collectives test-two-hosts
test-huge-collectives: all-cores
	$(LUA) -e 'arg = { [-1] = "$(LUA)" }' \
	  -e 'require("spec.distributed.job").passes(2, "huge.lua", "OMPI_MCA_btl=self,vader")'
test-two-hosts: all-cores
	LUA=$(LUA) spec/distributed/two-hosts
