-- The output handler under qemu.
return require("spec.skipping")({
  ["the CUDA and MPI parts are not cross-built"] = { "spec/cuda/", "spec/distributed/" },
  ["it runs a program other than LuaJIT, which qemu would not emulate"] = {
    "spec/robust/nginx_spec",
    "spec/repl/packaging_spec",
    "are Philox's",
    "is built with no PATH",
    "runs from an odd folder",
  },
  ["it needs a cap on memory, which qemu ignores"] = {
    "spec/robust/arguments_spec",
    "spec/robust/memory_cap_spec",
  },
  ["it trains for many minutes under emulation"] = {
    "fashion_cnn lowers",
    "ctc_strips learns",
    "characters trains",
  },
  ["qemu aborts when the child of a fork starts a thread"] = { "workers go on in both processes" },
  ["qemu's posix_spawn does not report a missing program"] = {
    "with one warning that has the cause",
    "when shipping fails",
    "has a doctor, who says",
    "reports a missing child",
  },
})
