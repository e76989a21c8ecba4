rockspec_format = "3.0"
package = "luagrad"
version = "scm-1"
-- `luarocks make` builds the checkout. For `luarocks build`, put a clone's whole URL here.
source = { url = "git+file://." }
description = {
  summary = "Tensors, derivatives of any order and neural networks for LuaJIT, on CPU and CUDA",
  detailed = "Needs LuaJIT and GCC, MinGW-w64 or Clang, with OpenMP except on macOS.",
  license = "MIT",
}
supported_platforms = { "linux", "macosx", "windows" }
-- A checkout builds with no rocks server, so it leaves Lua CJSON to the system's package.
dependencies = { "lua == 5.1" }
build = {
  type = "make",
  variables = { CC = "$(CC)", LUA = "$(LUA)" },
  build_target = "all-cores",
  install_target = "install-lua",
  install_variables = { LUADIR = "$(LUADIR)", LIBDIR = "$(LIBDIR)", BINDIR = "$(BINDIR)" },
  copy_directories = { "docs", "examples" },
}
