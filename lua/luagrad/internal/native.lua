-- The engine's shared library, unchecked. Prefer luagrad.internal.engine.
local C = require("luagrad.internal.system").load_part("luagrad.libluagrad")
if not C then
  error("the engine, luagrad.libluagrad, is not on package.cpath; run `make` and set LUA_CPATH", 0)
end
require("ffi").cdef(require("luagrad.internal.cdef"))
return C --[[@as table<string, any>]]
