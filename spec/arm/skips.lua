-- The output handler under qemu.
return require("spec.skipping")({
  ["the CUDA and MPI parts are not cross-built"] = { "spec/cuda/", "spec/distributed/" },
  ["it runs a program other than LuaJIT, which qemu would not emulate"] = {
    "spec/robust/nginx_spec",
    "spec/repl/packaging_spec",
    "are Philox's",
  },
})
