rockspec_format = "3.0"
package = "luagrad"
version = "scm-1"
source = { url = "git+file://." }
description = {
  summary = "Tensors, derivatives of any order and neural networks for LuaJIT, on CPU and CUDA",
  detailed = "Needs LuaJIT, a C compiler with OpenMP, and OpenBLAS.",
  license = "MIT",
}
supported_platforms = { "linux" }
dependencies = { "lua == 5.1" }
build = {
  type = "make",
  build_target = "all-cores",
  build_variables = { CC = "$(CC)" },
  install_target = "install-lua",
  install_variables = {
    CC = "$(CC)",
    LUADIR = "$(LUADIR)",
    LIBDIR = "$(LIBDIR)",
    BINDIR = "$(BINDIR)",
  },
  copy_directories = { "examples" },
}
