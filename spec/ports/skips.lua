-- The output handler under Wine.
local SKIPS = {
  ["NVIDIA's libraries and their stand-in are Linux's"] = { "spec/cuda/" },
  ["lg.distributed needs Linux"] = { "spec/distributed/" },
  ["Windows has no fork"] = {
    "spec/robust/seeds_spec",
    "go on in both processes after a fork",
    "works in a child process",
  },
  ["it sends POSIX signals; try-zip and system_spec.lua try Ctrl-C"] = {
    "after each of 100 kills",
    "let Ctrl-C end a wait for a sample",
  },
  ["it needs a POSIX terminal; try-zip types at a console"] = {
    "spec/repl/terminal_spec",
    "the time left on a terminal",
  },
  ["Wine's own function, which is the reference, is wrong: its exp2(709.7) is infinite"] = {
    " exp2 is within",
    " log2 is within",
    " lgamma is within",
  },
  ["it needs Linux's limits or /proc"] = {
    "spec/robust/arguments_spec",
    "spec/robust/memory_cap_spec",
    "when the disk takes no more",
    "with no copy in memory",
    "and when collected, and leak nothing",
  },
  ["it needs POSIX's links and permissions"] = {
    "follows links to a file that is yet to be made",
    "keeps a link and the permissions",
  },
  ["it expects Linux's names of packages and folders; try-zip and system_spec.lua try the same"] = {
    "has a doctor, who says",
    "names the package of a missing system library",
    "with one warning that has the cause",
  },
  ["it builds or runs a program for Linux"] = {
    "spec/robust/allocation_spec",
    "spec/robust/hosts_spec",
    "spec/robust/nginx_spec",
    "spec/graph/shipping_spec",
    "is built with no PATH",
    "spec/repl/packaging_spec",
    "runs from an odd folder",
    "are Philox's",
  },
}

return require("spec.skipping")(SKIPS)
