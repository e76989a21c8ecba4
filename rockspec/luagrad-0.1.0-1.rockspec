rockspec_format = "3.0"
package = "luagrad"
version = "0.1.0-1"
-- `make rocks` packs this archive into the source rock.
source = { url = "file://luagrad-0.1.0.tar.gz" }
description = {
  summary = "Tensors, derivatives of any order and neural networks for LuaJIT, on CPU and CUDA",
  detailed = "Needs LuaJIT and GCC, MinGW-w64 or Clang, with OpenMP except on macOS.",
  license = "MIT",
}
supported_platforms = { "linux", "macosx", "windows" }
dependencies = { "lua == 5.1", "lua-cjson >= 2.1.0" }
build = {
  type = "make",
  variables = { CC = "$(CC)", LUA = "$(LUA)" },
  build_target = "all-cores",
  install_target = "install-lua",
  install_variables = { LUADIR = "$(LUADIR)", LIBDIR = "$(LIBDIR)", BINDIR = "$(BINDIR)" },
  copy_directories = { "docs", "examples" },
}
